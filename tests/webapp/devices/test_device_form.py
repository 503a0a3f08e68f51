"""The form that labels and disables a device."""


def test_a_device_is_labelled_and_disabled_and_a_bad_label_stays_typed(browser, host):
    device = host.record.devices.get()
    browser.post(f"/devices/{device.pk}/", {"labels": "fast, room:2 fast"})
    browser.post(f"/devices/{device.pk}/", {"action": "disable"})
    refused = browser.post(f"/devices/{device.pk}/", {"labels": "ok <b>"})
    assert 'value="ok, &lt;b&gt;" aria-invalid="true"' in refused.text
    listed = browser.get(f"/api/v1/devices/{device.pk}").json()
    assert (listed["name"], listed["labels"], listed["enabled"]) == ("lab1/cpu", ["fast", "room:2"], False)
    assert browser.patch(f"/api/v1/devices/{device.pk}", {"enabled": True}, "application/json").json()["enabled"]
