"""Schedules against independent formulas: on the host, as traced tensors, in a kernel, and in a plug-in."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels import cases
from tests.kernels.compiler import agents
from tests.kernels.compiler.papers import extractors
from triga import extend
from triga.kernels import networks, selftest
from triga.kernels.algorithms.common.schedule_fields import to_schedule
from triga.kernels.algorithms.ppo.settings import PpoSettings
from triga.kernels.algorithms.sac.settings import SacSettings
from triga.kernels.compiler.cache import cache_path, compile_agent
from triga.kernels.compiler.check import check_kernel
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.schedules import MAX_POINTS
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.backends.selection import BACKENDS

STEPS = 1000
QUICKLY = settings(max_examples=40, derandomize=True, deadline=None)
VALUES = st.floats(1e-6, 1)
FRACTIONS = st.integers(0, STEPS).map(lambda step: step / STEPS)
FORMULAS = {
    "linear": lambda start, end, t: (1 - t) * start + t * end,
    "cosine": lambda start, end, t: end + (start - end) * (1 + math.cos(math.pi * t)) / 2,
    "exponential": lambda start, end, t: start ** (1 - t) * end**t,
}
EACH_KIND = [
    0.3,
    "lin_0.3",
    "cos_0.3",
    "exp_0.3_1e-9",
    {"schedule": "cosine", "start": 0.3, "end": 0.1, "warmup": 0.2, "until": 0.7},
    [[number / (MAX_POINTS - 1), number % 3 / 10] for number in range(MAX_POINTS)],
    {"schedule": "step", "points": [[0, 0.3], [300, 0.2], [700, 0.1]]},
]


def schedule_of(setting):
    return to_schedule(PpoSettings(learning_rate=setting).learning_rate, STEPS)


@QUICKLY
@given(st.sampled_from(list(FORMULAS)), VALUES, VALUES, FRACTIONS)
def test_a_text_follows_its_formula(kind, start, end, progress):
    expected = FORMULAS[kind](start, end, progress)
    assert schedule_of(f"{kind[:3]}_{start}_{end}").at(progress) == pytest.approx(expected, rel=1e-8)
    default_end = start / 100 if kind == "exponential" else 0
    expected = FORMULAS[kind](start, default_end, progress)
    assert schedule_of(f"{kind}_{start}").at(progress) == pytest.approx(expected, rel=1e-8)


@QUICKLY
@given(st.sampled_from(list(FORMULAS)), VALUES, VALUES, st.integers(2, 400), st.integers(401, 1500), FRACTIONS)
def test_a_curve_warms_up_and_then_keeps_its_end(kind, start, end, warmup, until, progress):
    step = progress * STEPS
    if step < warmup:
        expected = start * step / warmup
    else:
        expected = FORMULAS[kind](start, end, min(1, (step - warmup) / (until - warmup)))
    curve = {"schedule": kind, "start": start, "end": end}
    assert schedule_of(curve | {"warmup": warmup, "until": until}).at(progress) == pytest.approx(expected, rel=1e-8)
    if until <= STEPS:
        in_fractions = curve | {"warmup": warmup / STEPS, "until": until / STEPS}
        assert schedule_of(in_fractions).at(progress) == pytest.approx(expected, rel=1e-8)


@QUICKLY
@given(st.dictionaries(st.integers(2, 1200), VALUES, min_size=1, max_size=8), VALUES, st.integers(0, STEPS))
def test_points_are_joined_by_lines_or_by_steps(later_points, first, step):
    points = sorted({0: first, **later_points}.items())
    positions, values = np.transpose(points)
    assert schedule_of(points).at(step / STEPS) == pytest.approx(np.interp(step, positions, values), rel=1e-8)
    steps = schedule_of({"schedule": "step", "points": points})
    assert steps.at(step / STEPS) == values[positions <= step][-1]
    for position, value in points:  # A step plan has its progress in float32.
        assert steps.at(float(np.float32(position / STEPS))) == steps.at(position / STEPS) == value


@pytest.mark.parametrize("setting", EACH_KIND, ids=lambda setting: str(setting)[:24])
def test_a_traced_progress_and_the_kernel_give_the_hosts_values(setting, cpu):
    """One step of SGD on a gradient of ones, from weights of zero, leaves minus the rate in every weight."""
    schedule = schedule_of(setting)
    config = replace(selftest.CONFIG, learning_rate=schedule, optimiser=OptimiserConfig("sgd"), max_grad_norm=math.inf)
    kernel = BACKENDS["opencl"].create_agent(config, cpu.addresses["opencl"])
    zeros = {name: np.zeros_like(array) for name, array in kernel.state().items()}
    ones = {name: array + 1 for name, array in networks.under_prefix(networks.ONLINE, zeros).items()}
    for progress in (0, 0.013, 0.2, 0.299, 0.3, 0.5, 0.7, 0.9, 0.99, 1):
        kernel.load_state(zeros)
        kernel.apply(0, ones, progress)
        expected = pytest.approx(schedule.at(progress), rel=2e-5, abs=1e-15)
        assert -kernel.policy()["actor.0.bias"][0] == expected
        assert float(schedule.at(torch.tensor(progress, dtype=torch.float32))) == expected


def test_the_host_may_write_a_constant_and_a_multiplier_of_the_rate(cpu):
    config = replace(selftest.CONFIG, optimiser=OptimiserConfig("sgd"), max_grad_norm=math.inf)
    kernel = BACKENDS["opencl"].create_agent(config, cpu.addresses["opencl"])
    before = kernel.policy()
    kernel._memory["settings"] = list((kernel._settings | {"learning_rate": 0.5}).values())
    kernel._memory["optimisers"] = config.optimiser.kernel_values(rate_multiplier=4)
    kernel.apply(0, {name: np.ones_like(array) for name, array in before.items()}, 0.5)
    cases.assert_close(kernel.policy(), {name: array - 2 for name, array in before.items()})


def test_no_schedule_needs_another_kernel():
    def paths(settings_class, *names):
        configs = (agents.config_for(settings_class(**dict.fromkeys(names, kind)), agents.BOX) for kind in EACH_KIND)
        return set(map(cache_path, configs))

    assert len(paths(PpoSettings, "learning_rate", "clip_range", "clip_range_vf", "ent_coef")) == 1
    assert len(paths(SacSettings, "learning_rate", "ent_coef")) == 1


class Reader(extend.OnPolicyAgent):
    """Reads its settings in the ways that a plug-in for 0.1.0 could."""

    def __init__(self, config, device):
        super().__init__(config, device)
        self.first_ent_coef = config.ent_coef

    def loss(self, phase, batch, progress):
        evaluation = self.judge(batch.observations, batch.actions)
        self.record(in_loss=self.config.ent_coef, rate=self.config.learning_rate.at(progress))
        return evaluation.values.square().mean() - self.config.ent_coef * evaluation.entropies.mean()

    def stepped(self, phase):
        self.record(in_stepped=self.config.ent_coef)


class ReaderSettings(extend.OnPolicySettings):
    def agent(self, config, device):
        return Reader(config, device)


def reader_config(ent_coef, learning_rate="cos_1e-3"):
    return agents.config_for(ReaderSettings(ent_coef=ent_coef, learning_rate=learning_rate, net_arch=[], n_steps=9))


@pytest.mark.parametrize("backend", ["torch", pytest.param("opencl", marks=pytest.mark.long)])
def test_a_plugin_reads_the_current_values(backend, cpu):
    config = reader_config("lin_0.4", {"schedule": "cosine", "start": 1e-3, "warmup": 0.5})
    agent = create_torch_agent(config, "cpu") if backend == "torch" else agents.kernel_on("avx512", config, cpu)
    for progress, ent_coef, rate in ((0.1, 0.36, 2e-4), (0.75, 0.1, 5e-4)):
        agent.apply(0, agent.gradients(0, cases.batch(config), progress), progress)
        statistics = agent.take_statistics()
        actual = [statistics[name] for name in ("in_loss", "in_stepped", "rate")]
        assert actual == pytest.approx([ent_coef, ent_coef, rate], rel=1e-5)
    if backend == "opencl":
        check_kernel(agent, config)


def test_a_plugin_that_keeps_the_first_value_is_told_instead_of_getting_a_stale_one():
    assert create_torch_agent(reader_config(0.4), "cpu").first_ent_coef * 2 == 0.8
    kept = create_torch_agent(reader_config("lin_0.4"), "cpu").first_ent_coef
    for use in (lambda: kept * torch.ones(2), lambda: torch.ones(2) * kept, lambda: kept > 0, lambda: float(kept)):
        with pytest.raises(TypeError, match=r"read self\.config\.ent_coef inside loss"):
            use()


@pytest.mark.long
def test_a_users_code_has_one_source_for_all_schedules():
    assert len({compile_agent(reader_config(kind)).source for kind in EACH_KIND[1:4]}) == 1
    sources = set()
    for kind in EACH_KIND[::3]:
        ppo = PpoSettings(n_steps=8, batch_size=4, net_arch=[], learning_rate=kind, clip_range=kind, ent_coef=kind)
        sources.add(compile_agent(agents.config_for(ppo, extractor=extractors.RegularisedExtractor)).source)
    assert len(sources) == 1
