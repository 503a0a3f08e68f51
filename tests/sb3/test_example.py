"""examples/sb3_ppo.py, with Triga's import and with the one that it replaces."""

import re
import subprocess
import sys

import pytest

from tests import harness

SOURCE = (harness.ROOT / "examples/sb3_ppo.py").read_text()


@pytest.mark.long
@pytest.mark.parametrize(("package", "backend"), [("triga.sb3", "opencl"), ("stable_baselines3", None)])
def test_the_example_learns_with_either_import(package, backend, cpu, tmp_path):
    script = SOURCE.replace("from triga.sb3 import", f"from {package} import")
    (tmp_path / "script.py").write_text(f"{script}\nprint(getattr(model, 'backend', None))")
    variables = harness.clean_environment(OMP_NUM_THREADS="1")  # torch's threads spin when the cores are shared.
    ended = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert float(re.search(r"loaded model's return is (\S+)", ended.stdout)[1]) > 7  # The best policy averages 8.
    assert ended.stdout.splitlines()[-1] == str(backend)
    assert {path.name for path in (tmp_path / "corridor").iterdir()} == {"best_model.zip", "final_model.zip"}
