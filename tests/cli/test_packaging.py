"""The ways in other than a checkout: a wheel, and a git URL."""

import subprocess
import sys
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement

from tests import harness
from tests.harness import ROOT
from triga.core.code_snapshots import files_in


def output(*command):
    result = subprocess.run(command, capture_output=True, text=True, env=harness.clean_environment())
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def link_declared_dependencies(folder):
    """What a user's install brings, without the test tools and whatever came with them."""
    folder.mkdir()
    wanted = [("triga", "")]
    for name, extra in wanted:
        for needed in map(Requirement, distribution(name).requires or []):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                wanted += [(needed.name, each) for each in ("", *needed.extras) if (needed.name, each) not in wanted]
    for installed in (distribution(name) for name, _ in wanted[1:]):
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(installed.locate_file(top))


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_an_installed_triga_trains_from_another_folder_and_leaves_torch_alone(cpu, tmp_path, source):
    if source == "wheel":
        output(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)  # by way of the sdist
        (target,) = tmp_path.glob("*.whl")
        assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(target).namelist()} == {"triga"}
    elif (ROOT / ".git").exists():
        target = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")

    # An environment that already has torch and the rest, by way of this one's.
    venv.create(tmp_path / "env", with_pip=False)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    link_declared_dependencies(tmp_path / "existing")
    (packages / "existing.pth").write_text(str(tmp_path / "existing"))
    output(sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install", target)
    assert {path.name.split("-")[0] for path in packages.iterdir()} == {"existing.pth", "triga"}

    output(tmp_path / "env/bin/triga", "example", "--out", tmp_path / "examples")
    assert [path.relative_to(tmp_path) for path in files_in(tmp_path / "examples")] == [
        path.relative_to(ROOT) for path in files_in(ROOT / "examples")
    ]

    (tmp_path / "workers.py").write_text("raise SystemExit('a file of the user was imported')")
    with harness.Pool(tmp_path, command=[tmp_path / "env/bin/triga"]) as pool:
        assert Path(pool.service("web").cmdline()[0]).is_relative_to(tmp_path)
        assert "Make the admin account" in httpx.get(pool.link).text
        assert httpx.get(f"{pool.url}/static/vendor/uplot/uPlot.iife.min.js").status_code == 200
        for asked, used in (("auto", "opencl"), ("torch", "torch")):
            run = pool.wait_until_ended(pool.launch(backend=asked, steps=300))
            assert (run["status"], run["backend"]) == ("finished", used)
