"""Who may see and change a study."""

from tests.webapp.studies.helpers import RATE, STEPS
from triga.webapp.accounts.models import Role


def test_others_cannot_see_a_study_and_viewers_cannot_change_it(runner, person):
    sweep, pipeline = runner.launch(search=RATE, name="<b>x"), runner.launch(is_sweep=False, steps=STEPS, name="<b>x")
    stranger, viewer = person("s", "elsewhere", Role.ADMIN).browser, person("v", "default", Role.VIEWER).browser
    for study in (sweep, pipeline):
        page, route = study.get_absolute_url(), f"/api/v1{study.get_absolute_url()[:-1]}"
        assert [client.get(address).status_code for client in (stranger, viewer) for address in (page, route)] == [
            404,
            404,
            200,
            200,
        ]
        assert [
            client.post(address).status_code
            for client in (stranger, viewer)
            for address in (f"/studies/{study.pk}/stop/", f"{route}/stop")
        ] == [404, 404, 403, 403]
        assert b"<b>x" not in viewer.get(page).content
    assert [client.get("/studies/").content.count(b"&lt;b&gt;x") for client in (stranger, viewer)] == [0, 2]
    listed = [
        [item["name"] for item in client.get(f"/api/v1/{kind}").json()["items"]]
        for client in (stranger, viewer)
        for kind in ("sweeps", "pipelines")
    ]
    assert listed == [[], [], ["<b>x · tune", "<b>x"], ["<b>x"]]
