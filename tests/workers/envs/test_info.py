"""The numbers in `info` become curves. Many environments put is_success there only when it is true."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from triga.workers.envs.info_metrics import MAX_KEYS
from triga.workers.envs.vec_env import Episode
from triga.workers.training.progress import Progress

on_torch = pytest.mark.parametrize("backend", ["torch"])


def test_numbers_in_info_and_success_become_curves(train, scripted):
    reused = {}

    def report(env, values):
        reused.update(time=env.time, parts={"half": torch.tensor([0.5])}, is_success=len(env.actions) % 10 == 0)
        values["info"] = reused

    outcome = train(scripted(edit=report), spec={"log_every": 100})
    assert outcome.curve("info/time") == {100: 3, 200: 3}
    assert outcome.curve("info/parts/half") == {100: 0.5, 200: 0.5}
    assert outcome.curve("rollout/success_rate") == {100: 0.5, 200: 0.5}
    assert "info/is_success" not in outcome.curves()


def test_info_with_ever_new_keys_is_capped_with_a_warning(train, scripted):
    outcome = train(scripted(edit=lambda env, values: values.update(info={f"key{len(env.actions)}": 1})))
    assert sum(name.startswith("info/") for name in outcome.curves()) == MAX_KEYS
    assert "Only the first 64" in outcome.warnings[0]


def winning(scripted, wins, info=None):
    def report(env, values):
        if wins(len(env.actions)):
            values["info"] = info or {"is_success": True}

    return scripted(length=1, edit=report)


@on_torch
@pytest.mark.parametrize("info", [None, {"final_info": {"is_success": True}}])
def test_an_episode_that_does_not_report_success_is_a_failure(train, scripted, info):
    env = winning(scripted, lambda episode: episode % 4 == 0, info)
    run = train(env, 40, "a2c", spec={"log_every": 20, "evaluation": {"every": 0, "episodes": 8}})
    assert run.curve("rollout/success_rate") == {20: 0.25, 40: 0.25}
    assert run.curve("eval/success_rate") == {40: 0.25}


@on_torch
def test_an_evaluation_without_a_success_is_a_point_at_zero(train, scripted):
    run = train(winning(scripted, lambda episode: episode == 1), 20, "a2c", spec={"evaluation": {"every": 10}})
    assert run.curve("eval/success_rate") == {10: 0.1, 20: 0}


@given(st.lists(st.lists(st.sampled_from([None, 0.0, 1.0]), max_size=5), max_size=8), st.integers(1, 10))
def test_the_rate_is_the_share_of_successes_in_the_window(batches, window):
    progress = Progress()
    for batch in batches:
        progress.record_episodes([Episode(0, 1, success) for success in batch], window)
    flags = [success for batch in batches for success in batch]
    expected = flags[-window:].count(1) / len(flags[-window:]) if set(flags) - {None} else None
    assert progress.rollout_means().get("rollout/success_rate") == pytest.approx(expected)
