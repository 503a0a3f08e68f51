from dataclasses import replace

import pytest
import torch

from tests.kernels import cases
from tests.kernels.gradients import ExpectedGradients
from triga.kernels.config import OnPolicyConfig
from triga.workers.backends.pytorch import create_torch_agent


@pytest.fixture
def cuda(address_for):
    address = address_for("torch")
    if not address.startswith("cuda"):
        pytest.skip("this is for CUDA and ROCm")
    return address


@pytest.mark.parametrize("config", cases.GRAPH_CONFIGS, ids=lambda config: type(config).__name__)
def test_updates_match_eager_updates_on_the_cpu(address_for, config):
    cases.check_against_eager_updates(create_torch_agent(config, address_for("torch")), config, tolerance=2e-3)


@pytest.mark.parametrize("config", cases.GRAPH_CONFIGS, ids=lambda config: type(config).__name__)
def test_an_update_is_a_graph_and_waits_for_nothing(cuda, config):
    if isinstance(config, OnPolicyConfig):  # estimating a rollout needs its values, so that comes before the check
        config = replace(config, epochs=40)
    agent = create_torch_agent(
        replace(config, priorities=None) if getattr(config, "priorities", None) else config, cuda
    )
    cases.play(agent, config, config.capacity // config.envs)
    agent.learn(24, 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        agent.learn(12, 0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (agent.updates, agent.remarks[0]) == (36, "Each update is replayed as one graph.")


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_lower_precision_is_used_only_when_asked_for(cuda, precision):
    config = cases.image_config("dqn", batch_size=64, actor_layers=(256, 256))
    batch = cases.batch(config)
    exact = ExpectedGradients(create_torch_agent(config, "cpu"), 0, batch, 0)

    def compute_gradients(precision):
        gradients = create_torch_agent(replace(config, precision=precision), cuda).gradients(0, batch, 0)
        return {name: gradient.cpu() for name, gradient in gradients.items()}

    rough = compute_gradients(precision)
    cases.assert_close(rough, exact.arrays, tolerance=0.3)
    exact.check(compute_gradients("float32"), tolerance=2e-5)
    if precision == "bfloat16" or torch.cuda.get_device_capability(cuda) >= (8, 0):
        with pytest.raises(AssertionError):
            exact.check(rough, tolerance=2e-5)


@pytest.mark.parametrize("backend", ["torch"])
def test_a_full_card_is_a_named_failure(cuda, train):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4, cuda)
    try:
        ended = train("CartPole-v1", 200, net_arch=[4096, 4096]).ended
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, cuda)
    assert (ended.state, ended.cause) == ("failed", "gpu_memory")
