import os

import yaml

from tests import harness
from tests.workers.plugins.installing import install_test_plugins


def kernel(folder, *arguments, **document):
    (folder / "spec.yaml").write_text(yaml.safe_dump({"env": "CartPole-v1", "steps": 1000} | document))
    without_opencl = {"OCL_ICD_VENDORS": str(folder / "no-drivers")}
    return harness.triga(
        "kernel",
        folder / "spec.yaml",
        *arguments,
        PYTHONPATH=os.pathsep.join([str(folder), str(harness.ROOT)]),
        **without_opencl,
    )


def test_it_prints_only_the_source_with_the_lines_of_torch(tmp_path):
    module = harness.ROOT / "tests/environments.py"
    overrides = ("--set", "env=Echo-v0", "--set", "env_kwargs={says: hello}")
    result = kernel(tmp_path, *overrides, "--env-module", module, algorithm="dqn")
    assert result.returncode == 0, result.stderr
    assert "agent.py:" in result.stdout
    assert "hello" not in result.stdout


def test_it_gives_the_reason_where_there_is_no_kernel(tmp_path):
    result = kernel(install_test_plugins(tmp_path), algorithm="awkward", hyperparameters={"quirk": "singular_values"})
    assert (result.returncode, result.stdout) == (2, "")
    assert "svd" in result.stderr
    assert "awkward_algorithms.py" in result.stderr
    result = kernel(tmp_path, algorithm="dqn", hyperparameters={"precision": "bfloat16"})
    assert (result.returncode, result.stderr[:26]) == (2, "hyperparameters.precision:")
