import importlib
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest

from tests.kernels import cases
from triga.core.errors import BadInput
from triga.core.spaces import Spaces
from triga.kernels.algorithms import registry
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.algorithms.sac.settings import SacConfig, SacSettings
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.kernels.config import OnPolicyConfig
from triga.kernels.fpga.design import BitstreamRequirement
from triga.workers.backends.selection import BACKENDS, choose_backend

DISCRETE = Spaces(observations="", features=4, actions="", action_kind="Discrete", choices=(2,))
BOX = Spaces(observations="", features=3, actions="", action_kind="Box", dimensions=1)


@dataclass(frozen=True, kw_only=True)
class ChangedSacConfig(SacConfig):
    pass


@pytest.fixture
def changed_sac():
    return ChangedSacConfig(**vars(cases.random_case("sac", 0).config))


@pytest.mark.parametrize("name", BUILT_IN_ALGORITHMS)
def test_an_entry_agrees_with_its_settings_and_names_code_that_exists(name):
    algorithm = BUILT_IN_ALGORITHMS[name]
    config = algorithm.settings().config(BOX if "Box" in algorithm.settings.action_kinds else DISCRETE, 100, seed=0)
    assert registry.algorithm_of(config) is algorithm
    assert algorithm.traits.is_on_policy == isinstance(config, OnPolicyConfig)
    assert ("fpga" in algorithm.implementations) == (algorithm.fpga_service is not None)
    assert "torch" in algorithm.implementations
    for backend in algorithm.implementations:
        assert registry.load_implementation(config, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_subclass_of_a_config_does_not_get_its_parents_implementation(changed_sac, backend):
    assert registry.missing_implementation(changed_sac, backend)
    with pytest.raises(BadInput, match="No registered algorithm has the config class ChangedSacConfig"):
        registry.load_implementation(changed_sac, backend)


def test_every_back_end_refuses_a_subclass_of_a_config(changed_sac, cpu):
    for backend in ("opencl", "torch"):
        with pytest.raises(BadInput, match=f"{backend} cannot run this on cpu. No registered algorithm"):
            choose_backend(backend, changed_sac, cpu)
        with pytest.raises(BadInput, match="No registered algorithm"):
            BACKENDS[backend].create_agent(changed_sac, cpu.addresses[backend])
    assert not BitstreamRequirement.for_config(changed_sac).services


def test_a_plugin_with_a_built_in_config_class_runs_its_own_agent_and_not_on_an_fpga():
    config = replace(cases.random_case("sac", 0).config, plugin=lambda config, device: "its own agent")
    assert [backend for backend in BACKENDS if registry.missing_implementation(config, backend)] == ["fpga"]
    assert registry.load_implementation(config, "torch") is config.plugin


def test_two_built_in_algorithms_cannot_share_a_config_class(monkeypatch):
    class ChangedSacSettings(SacSettings):
        pass

    folder = importlib.import_module("triga.kernels.algorithms.ppo")
    monkeypatch.setattr(folder, "ALGORITHM", replace(folder.ALGORITHM, settings=ChangedSacSettings))
    with pytest.raises(TypeError, match="ppo has the config class of sac"):
        registry._load_built_ins()


def test_weights_are_compatible_within_a_family():
    for source, target in (("ddpg", "td3"), ("td3", "ddpg"), ("a3c", "ppo"), ("ppo", "a2c"), ("qrdqn", "qrdqn")):
        registry.require_compatible_weights(source, target)
    for source, target in (("td3", "sac"), ("dqn", "qrdqn"), ("ppo", "dqn")):
        with pytest.raises(BadInput, match=f"weights of {source}, which {target} cannot use"):
            registry.require_compatible_weights(source, target)


def test_spaces_and_shapes_keep_their_stored_keys():
    stored_spaces = DISCRETE.model_dump() | {"picture": (4, 84, 84)}
    spaces = Spaces(**stored_spaces)
    assert (spaces.image_shape, spaces.model_dump()) == ((4, 84, 84), stored_spaces)

    settings = BUILT_IN_ALGORITHMS["dqn"].settings()
    shapes = AlgorithmShapes.of(settings, settings.config(spaces, 100, seed=0))
    assert {"row_bytes", "seeing_flops", "need"} <= shapes.model_dump().keys()
    assert AlgorithmShapes.model_validate_json(shapes.model_dump_json()) == shapes


def test_parsing_a_spec_loads_no_back_end_and_nothing_of_the_workers():
    script = """
import sys
from triga.core.spec import parse_spec
parse_spec({"env": "CartPole-v1", "algorithm": "sac", "steps": 1}).settings
parse_spec({"env": "CartPole-v1", "algorithm": "qrdqn", "steps": 1}, ["qrdqn"])
print(*sorted({"torch", "pyopencl", "gymnasium", "triga.workers"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split() == []
