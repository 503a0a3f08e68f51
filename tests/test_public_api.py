import subprocess
import sys

import pytest

import triga


def test_every_public_name_exists_and_bad_input_is_caught_by_its_public_name(tmp_path):
    assert all(hasattr(triga, name) for name in triga.__all__)
    assert not hasattr(triga, "Clients")
    with pytest.raises(triga.BadInput) as refusal:
        triga.load(tmp_path)
    assert [problem.field for problem in refusal.value.problems] == ["path"]


def test_importing_the_package_loads_no_submodule():
    script = "import sys, triga; print(*[name for name in sys.modules if name.startswith('triga')])"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "triga\n"
