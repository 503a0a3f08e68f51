"""`triga export` on files, and the commands that take a Stable-Baselines3 model."""

import json

import av
import gymnasium
import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import triga
from tests import harness
from tests.interop.sb3.policies import model_file, samples
from triga.cli.main import app
from triga.core.errors import BadInput

OBSERVATIONS = samples(gymnasium.spaces.Box(-5, 5, (4,)))


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def actions_of(path):
    return triga.load(path).predict(np.array(OBSERVATIONS)).tolist()


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.zip").write_bytes(model_file(normalize=True))


def test_a_file_exports_in_each_format(tmp_path):
    (tmp_path / "out").mkdir()
    command("export", "model.zip", "--format", "safetensors")
    for file_format in ("sb3", "onnx", "c"):
        command("export", "model.safetensors", "--format", file_format, "--out", "out")
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"model.zip", "model_vecnormalize.pkl", "model.onnx", "model.h"}
    session = onnxruntime.InferenceSession("out/model.onnx", providers=["CPUExecutionProvider"])
    [from_onnx] = session.run(None, {"observation": np.array(OBSERVATIONS)})
    assert actions_of("model.zip") == actions_of("model.safetensors") == actions_of("out/model.zip") == list(from_onnx)
    assert "void triga_act(" in (tmp_path / "out/model.h").read_text()


def test_nothing_is_written_if_either_file_exists(tmp_path):
    (tmp_path / "new_vecnormalize.pkl").touch()
    with pytest.raises(BadInput, match=r"new_vecnormalize\.pkl: File exists"):
        command("export", "model.zip", "--format", "sb3", "--out", "new.zip")
    assert not (tmp_path / "new.zip").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "model.zip"], "--format: .*safetensors, onnx, sb3, c"),
        (["export", "absent", "--format", "c"], "SOURCE: There is no policy"),
        (["export", "12", "--format", "c", "--vec-normalize", "none"], "--vec-normalize: "),
        (["evaluate", "model.zip"], "--env: "),
        (["evaluate", "model.zip", "--env", "Acrobot-v1"], "POLICY: The model takes"),
        (["evaluate", "model.zip", "--env", "CartPole-v1", "--wrappers", "5"], "wrappers: Must be a list"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(BadInput, match=message):
        command(*arguments)


def test_a_model_is_evaluated_and_filmed():
    result = command("evaluate", "model", "--env", "CartPole-v1", "--episodes", "2", "--video", "a.webm", "--json")
    first, _ = json.loads(result.stdout.splitlines()[-1])["returns"]
    with av.open("a.webm") as file:
        assert len(list(file.decode(video=0))) == first + 1


@pytest.mark.long
def test_triga_train_keeps_a_converted_copy_of_the_model(tmp_path):
    settings = "{net_arch: [7, 5], normalize: true, learning_rate: 1e-9}"
    spec = f"env: CartPole-v1\nalgorithm: a2c\nsteps: 5\ninit_from: model.zip\nhyperparameters: {settings}\n"
    (tmp_path / "spec.yaml").write_text(spec)
    assert harness.triga("train", "spec.yaml", "--set", "backend=torch", "--out", "run", cwd=tmp_path).returncode == 0
    assert actions_of("run/starting-weights/all.safetensors") == actions_of("model.zip")
    command("export", "run", "--format", "sb3")
    assert actions_of("policy.zip") == actions_of("run")
