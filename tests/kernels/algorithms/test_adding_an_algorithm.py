"""Follows the steps in docs/algorithms.md, on a copy of the registry."""

import json
import re
import subprocess
import sys
import textwrap

import pytest

from tests.harness import ROOT

# The copy comes first on the package's path, so Python finds the changed registry and the new folder there.
SCRIPT = """
import json, pathlib, sys
import triga.kernels.algorithms
folder = pathlib.Path(sys.argv[1])
triga.kernels.algorithms.__path__.insert(0, str(folder))

import django
django.setup()
from tests.workers.conftest import make_train_function
from triga.core.spaces import Spaces
from triga.core.spec import parse_spec
from triga.kernels.algorithms import registry
from triga.webapp.dashboard import launch_form
from triga.workers.daemon.devices.discovery import find_devices

def train(backend):
    return make_train_function(find_devices()[0], backend, folder / backend)("CartPole-v1", 100, "awr", temperature=0.5)

trained = train("auto")
spec = parse_spec({"env": "CartPole-v1", "algorithm": "awr", "steps": 1})
spaces = Spaces(**trained.checkpoint.metadata["spaces"])
print(json.dumps({
    "state": trained.ended.state,
    "updates": trained.ended.updates,
    "backend": trained.started.backend,
    "action": int(triga.load(trained.folder).predict([0, 0, 0, 0])),
    "refusal": registry.missing_implementation(spec.settings.config(spaces, 1, seed=1), "fpga"),
    "needs_torch": spec.needs_torch,
    "form": launch_form._built_in_schemas()["awr"]["properties"],
}))
"""


@pytest.mark.long
def test_an_algorithm_is_one_folder_and_one_line_in_the_registry(tmp_path, monkeypatch, cpu):
    manual = (ROOT / "docs/algorithms.md").read_text()
    (tmp_path / "awr").mkdir()
    for name, source in re.findall(r"```python\n +# kernels/algorithms/(\S+)\n(.*?) *```", manual, re.DOTALL):
        (tmp_path / name).write_text(textwrap.dedent(source))
    registry = (ROOT / "kernels/algorithms/registry.py").read_text()
    (tmp_path / "registry.py").write_text(registry.replace("_FOLDERS = (", '_FOLDERS = ("awr", '))

    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "triga.webapp.settings")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path], cwd=ROOT, text=True)
    result = json.loads(output.splitlines()[-1])

    assert (result["state"], result["updates"], result["backend"]) == ("finished", 20, "opencl")
    assert result["action"] in (0, 1)
    assert result["refusal"] == "AWR has no implementation for fpga."
    assert not result["needs_torch"]
    assert result["form"]["temperature"]["default"] == 1
