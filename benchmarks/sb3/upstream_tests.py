"""Runs the tests of Stable-Baselines3 and sb3-contrib on Triga's classes, from the installed versions' archives."""

import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

from benchmarks import common
from benchmarks.compiler import versions
from tests import harness

SUBJECTS = {
    "stable_baselines3": (
        "callbacks",
        "spaces",
        "predict",
        "save_load",
        "vec_normalize",
        "dict_env",
        "run",
        "identity",
    ),
    "sb3_contrib": ("lstm",),
}
TARGET = 0.9


def run() -> bool:
    verdicts = [_run_tests(package) for package in SUBJECTS]
    return all(verdicts)


def _run_tests(package: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        _download_tests(package, Path(folder))
        command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "benchmarks.sb3.substitution", "--junitxml=report"]
        command += [f"tests/test_{subject}.py" for subject in SUBJECTS[package]]
        subprocess.run(command, cwd=folder, env=harness.clean_environment(**versions.variables(versions.CHECKOUT)))
        cases = list(ElementTree.parse(Path(folder, "report")).iter("testcase"))
    ran = [case for case in cases if case.find("skipped") is None]
    passed = [case for case in ran if case.find("failure") is None and case.find("error") is None]
    claim = f"{len(passed)} of the {len(ran)} tests of {package} that ran pass; the target is {TARGET:.0%}"
    return common.verdict(len(passed) >= TARGET * len(ran) > 0, claim)


def _download_tests(package: str, folder: Path) -> None:
    requirement = f"{package}=={metadata.version(package)}"
    options = ["-q", "--no-deps", "--no-binary", ":all:", "--no-build-isolation", "--dest", str(folder)]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, requirement], check=True)
    (archive,) = folder.glob("*.tar.gz")
    shutil.unpack_archive(archive, folder / "source", filter="data")
    (tests,) = folder.glob("source/*/tests")
    tests.rename(folder / "tests")
