"""Plug-ins that were written without knowledge of the compiler run in a kernel, and match torch."""

from functools import partial

import pytest
from gymnasium import spaces

from tests.kernels import cases
from tests.kernels.compiler import agents
from tests.kernels.compiler.agents import BOX, config_for
from tests.kernels.compiler.papers import extractors
from tests.kernels.compiler.papers.awr import AwrSettings
from tests.kernels.compiler.papers.c51 import C51Settings
from tests.kernels.compiler.papers.munchausen_iqn import MunchausenIqnSettings
from tests.kernels.compiler.papers.truncated_quantiles import TruncatedQuantilesSettings
from tests.kernels.compiler.papers.vmpo import VmpoSettings
from tests.marks import long
from triga.kernels.algorithms.dqn.settings import DqnSettings
from triga.kernels.algorithms.ppo.settings import PpoSettings
from triga.kernels.algorithms.sac.settings import SacSettings
from triga.kernels.compiler.check import check_kernel
from triga.kernels.compiler.operations.random_draws import CounterBasedDraws, update_call
from triga.kernels.random_numbers import Stream
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.backends.selection import choose_backend

REPLAY = {"batch_size": 21, "buffer_size": 40}
PRIORITIZED = {**REPLAY, "prioritized_replay": True}
DICT = spaces.Dict(grid=spaces.Box(0, 1, (2, 3)), room=spaces.Discrete(4), speed=spaces.Box(-1, 1, (2,)))

CONFIGS = {
    "c51": lambda: config_for(C51Settings(**PRIORITIZED, width=19)),
    "munchausen_iqn": lambda: config_for(MunchausenIqnSettings(**PRIORITIZED, width=19, n_cosines=9, temperature=0.3)),
    "truncated_quantiles": lambda: config_for(TruncatedQuantilesSettings(**PRIORITIZED, width=19, n_quantiles=7), BOX),
    "awr": lambda: config_for(AwrSettings(n_steps=7, n_envs=3, ent_coef=0.1, net_arch=[19]), BOX),
    "combined_extractor": lambda: config_for(
        PpoSettings(n_steps=42, batch_size=21, n_epochs=1),
        observation_space=DICT,
        extractor=extractors.CombinedExtractor,
    ),
    "residual_extractor": lambda: config_for(
        SacSettings(**REPLAY, net_arch=[19]), BOX, extractor=partial(extractors.ResidualExtractor, width=9)
    ),
    "regularised_extractor": lambda: config_for(DqnSettings(**REPLAY), extractor=extractors.RegularisedExtractor),
    "small_cnn": lambda: config_for(
        DqnSettings(**REPLAY), observation_space=spaces.Box(0, 1, (2, 8, 6)), extractor=extractors.SmallCnn
    ),
}
QUICK = ("c51", "avx512")
CASES = [
    (name, device) if (name, device) == QUICK else long(name, device)
    for name in CONFIGS
    for device in ("avx512", "wide")
]


@pytest.mark.parametrize(("name", "device"), CASES)
def test_a_plugin_compiles_unchanged_and_matches_torch(cpu, name, device):
    config = CONFIGS[name]()
    kernel, reference = agents.kernel_on(device, config, cpu), create_torch_agent(config, "cpu")
    batch = cases.batch(config)
    for phase in range(len(reference.optimisers)):
        with CounterBasedDraws(config.seed, Stream.TORCH_UPDATE, update_call(0, 2 * phase)):
            expected = reference.gradients(phase, batch, 0.5)
        agents.assert_same_gradients(kernel.gradients(phase, batch, 0.5), expected)
    agents.assert_same_statistics(kernel, reference)
    check_kernel(kernel, config)


def test_ranking_the_batch_stays_on_torch_and_auto_says_why(cpu):
    choice = choose_backend("auto", config_for(VmpoSettings(n_steps=20)), cpu)
    assert choice.backend.name == "torch"
    assert "topk orders the samples of the batch" in choice.reason
    assert "papers/vmpo.py:40: advantages, best = torch.topk(" in choice.reason
