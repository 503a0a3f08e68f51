import contextlib

import numpy as np
import pytest
import torch

from triga.core.protocol import PrimitiveTimes, ProfileRequest
from triga.core.spec import parse_spec
from triga.workers.backends.selection import BACKENDS
from triga.workers.daemon.profiling import operation_timings, profiler


@pytest.mark.parametrize(
    ("env", "algorithm", "settings"),
    [
        ("Doors-v0", "ppo", {"n_envs": 3, "n_steps": 7, "batch_size": 10, "normalize": True}),
        ("Echo-v0", "dqn", {"prioritized_replay": True, "buffer_size": 50}),
    ],
)
def test_every_primitive_is_measured_on_each_back_end_alone_and_shared(cpu, monkeypatch, env, algorithm, settings):
    monkeypatch.setattr(operation_timings, "MEASURE_SECONDS", 0.02)
    spec = parse_spec({"env": env, "algorithm": algorithm, "steps": 1000, "hyperparameters": settings})
    profile = profiler.profile(ProfileRequest(spec=spec, device=cpu))
    assert (profile.problem, set(profile.costs)) == ("", {"opencl", "torch"})
    absent = {"native_step", *(("insert", "sample", "priority_update") if algorithm == "ppo" else ())}
    for costs in profile.costs.values():
        for times in (costs.alone, costs.shared):
            assert {name for name, seconds in times if not seconds} - {"env_busy"} == absent


def test_an_environment_keeps_its_part_of_a_step_when_the_core_is_shared():
    alone = PrimitiveTimes(inference=2, env_step=5, env_busy=1)
    shared = profiler._apportion_step(alone, PrimitiveTimes(inference=6, env_step=30, env_busy=0))
    assert (shared.inference, shared.env_busy, shared.env_step) == (4, 2, 6)


def test_the_gain_from_threads_is_not_swayed_by_drift_or_by_one_stall(cpu, monkeypatch):
    seconds_per_update = iter([1, 1, 3, 30, 5, 5])
    monkeypatch.setattr(
        operation_timings, "time_update_with_replay", lambda *_: next(seconds_per_update) / torch.get_num_threads()
    )
    spec = parse_spec({"env": "Echo-v0", "algorithm": "dqn", "steps": 1000})
    with contextlib.ExitStack() as cleanup:
        measuring = profiler._Profiler(ProfileRequest(spec=spec, device=cpu, threads=2), cleanup)
        single = BACKENDS["torch"].create_agent(measuring._config, "cpu")
        transitions = np.zeros(1, measuring._config.transition_dtype)
        assert measuring._measure_speedups(BACKENDS["torch"], "cpu", single, transitions) == {2: 2}
    assert torch.get_num_threads() == 1
