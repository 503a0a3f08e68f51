"""RAPL, on files laid out as Linux lays them out."""

import pytest

from triga.workers.daemon.devices.power import Rapl


def test_watts_are_those_of_the_packages_across_a_wrap_and_none_where_unreadable(tmp_path):
    def write(zone, name, microjoules):
        folder = tmp_path / f"intel-rapl:{zone}"
        folder.mkdir(exist_ok=True)
        for file, value in (("name", name), ("energy_uj", microjoules), ("max_energy_range_uj", 100_000_000)):
            (folder / file).write_text(f"{value}\n")

    zones = [("0", "package-0"), ("1", "package-1"), ("0:0", "core"), ("2", "psys")]
    times = iter([0, 2, 3, 3, 4, 5, 6])
    for zone in zones:
        write(*zone, 90_000_000)
    rapl = Rapl(tmp_path, lambda: next(times))
    for zone, now in zip(zones, (98_000_000, 30_000_000, 0, 0), strict=True):
        write(*zone, now)
    assert rapl.watts() == pytest.approx((8 + 40) / 2)
    (tmp_path / "intel-rapl:0/energy_uj").unlink()
    assert rapl.watts() is None
    assert Rapl(tmp_path / "absent", lambda: next(times)).watts() is None
