"""Makes policies with random weights, and runs their exports beside `Policy.predict`."""

import ctypes
import itertools
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

from triga.core.checkpoints import Checkpoint
from triga.core.spaces import Spaces
from triga.interop.c_export import to_c
from triga.interop.onnx_export import to_onnx
from triga.kernels.normaliser import Normaliser
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.envs.encoding import actions, critic_only, images, observations, space_json
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.policies.policy import Policy, build_config

WARNINGS = ("-Wall", "-Wextra", "-Wpedantic", "-Wdouble-promotion", "-Wconversion", "-Wshadow", "-Werror")
VECTOR = spaces.Box(-3, 3, (4,))
_numbers = itertools.count()


class RandomPolicy:
    """`file` is what its file would hold, and `loaded` is what `triga.load` would make of that."""

    def __init__(self, algorithm, observation_space, action_space, *, spec=(), described=(), **hyperparameters):
        document = {"env": "Any-v0", "algorithm": algorithm, "steps": 1000, "hyperparameters": hyperparameters}
        spec = parse_local_spec(document | dict(spec))
        fields = observations.describe(observation_space) | actions.describe(action_space) | dict(described)
        described = Spaces(
            observations="",
            actions="",
            **images.describe(observation_space),
            **critic_only.describe(observation_space),
            **fields,
        )
        self.config = config = build_config(spec, described, observation_space, seed=1)
        arrays = _random_arrays(config, spec.has_plugin_network)
        metadata = {"spec": spec.model_dump(), "spaces": described.model_dump(), "seed": 1, "step": 1000}
        metadata |= {"observation_space": space_json.to_json(observation_space), "critic_only": config.critic_only}
        self.file = Checkpoint(arrays, metadata | {"action_space": space_json.to_json(action_space)})
        self.loaded = Policy(config, arrays, observation_space, action_space, described.preprocessing)

    def samples(self, count=60):
        """Returns observations, and a mask or None for each."""
        space, generator = self.loaded.observation_space, np.random.default_rng(0)
        space.seed(0)
        return [(space.sample(), self._mask(generator)) for _ in range(count)]

    def predict(self, samples):
        return np.array([self.loaded.predict(observation, mask) for observation, mask in samples])

    def _mask(self, generator):
        if not self.config.masked:
            return None
        return np.concatenate([generator.permutation(n) < generator.integers(1, n + 1) for n in self.config.choices])


def _random_arrays(config, needs_torch):
    """A layer's outputs are about as large as its inputs, so that no action saturates."""
    generator = np.random.default_rng(0)
    state = create_torch_agent(config, "cpu").state() if needs_torch else config.initial_state()
    arrays = {name: array for name, array in state.items() if name.startswith("online.")}
    for name, array in arrays.items():
        if array.ndim > 1:
            arrays[name] = np.float32(generator.normal(0, 1.2 / np.sqrt(array[0].size), array.shape))
        elif array.dtype == np.float32:
            arrays[name] = np.asarray(array + generator.uniform(-0.1, 0.1, array.shape), np.float32)
    normaliser = Normaliser(config)
    normaliser.observation_moments[1:] = generator.uniform(0.2, 1.5, (2, config.vector_size))
    return arrays | normaliser.state()


def named_parts(value, name="observation"):
    """Flattens a nested observation into the ONNX model's named inputs."""
    if not isinstance(value, dict | tuple):
        return {name: value}
    inputs = {}
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        inputs |= named_parts(part, f"{name}.{key}")
    return inputs


def _inputs(observation, mask):
    return named_parts(observation) | ({} if mask is None else {"action_mask": mask})


def c_inputs(samples, dtype=np.float32):
    return np.array([np.concatenate([np.ravel(x) for x in _inputs(*sample).values()]) for sample in samples], dtype)


def onnx_session(file):
    model = to_onnx(file)
    onnx.checker.check_model(onnx.load_from_string(model), full_check=True)
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def onnx_actions(file, samples):
    feed = {name: np.array([_inputs(*sample)[name] for sample in samples]) for name in _inputs(*samples[0])}
    return onnx_session(file).run(None, feed)[0]


def run_tool(name, *arguments, cwd, may_warn=False):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed. docs/exporting.md lists the packages.")
    result = subprocess.run([name, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr[:3000]
    assert may_warn or not result.stderr
    return result.stdout


def c_library(file, folder, optimisation="-O0", compiler="cc"):
    """Compiles the header as a shared library, in which any warning is an error."""
    (folder / "policy.h").write_bytes(to_c(file))
    library = folder / f"policy{next(_numbers)}.so"
    flags = ("-std=c99", *WARNINGS, optimisation, "-shared", "-fPIC", "-DTRIGA_API=")
    run_tool(compiler, *flags, "-x", "c", "policy.h", "-lm", "-o", library, cwd=folder)
    return ctypes.CDLL(str(library))


def c_actions(file, samples, folder, function="triga_act", dtype=np.float32, optimisation="-O0", compiler="cc"):
    act = getattr(c_library(file, folder, optimisation, compiler), function)
    space = space_json.from_json(file.metadata["action_space"])
    parts = named_parts(space.sample()).values()
    shape = (sum(map(np.size, parts)),) if space.shape is None else space.shape
    results = np.full((len(samples), *shape, 1), np.nan, np.float32)
    for observation, action in zip(c_inputs(samples, dtype), results, strict=True):
        act(ctypes.c_void_p(observation.ctypes.data), ctypes.c_void_p(action.ctypes.data))
    return results[..., 0]


def assert_same_actions(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
    assert len(np.unique(expected, axis=0)) > 1
