"""Observations such as a clock's, whose changes are lost in float32."""

import numpy as np
import pytest
from gymnasium import spaces, wrappers

import triga
from tests.interop.test_onnx_export import session_of
from tests.workers.envs import custom_envs
from tests.workers.envs.wrapper_stack.test_normalize_wrappers import LEARNS, OBSERVATIONS, play
from triga.workers.envs import check
from triga.workers.envs.user_code import imports

on_torch = pytest.mark.parametrize("backend", ["torch"])
CLOCK = {"top": 1.7e9 + 30, "dtype": "float64"}


@on_torch
def test_it_learns_with_normalize_and_the_saved_policy_keeps_the_digits(train, score):
    run = train("Drain-v0", 1200, "a2c", spec={"env_kwargs": CLOCK}, normalize=True, **LEARNS)
    assert (run.ended.eval_mean, score(run).returns) == (20, [20] * 3)
    assert not any("Digits" in line for line in run.warnings)
    assert play(custom_envs.Drain(**CLOCK), triga.load(run.folder).predict) == 20
    session = session_of(run)
    assert play(custom_envs.Drain(**CLOCK), lambda value: session.run(None, {"observation": value[None]})[0][0]) == 20


@on_torch
@pytest.mark.parametrize(
    ("env", "algorithm", "arguments"),
    [
        ("NormalizedDrain-v0", "a2c", {}),
        ("Drain-v0", "a2c", {"normalize": True, "roles": "actor actor evaluator"}),
        ("Drain-v0", "a3c", {"normalize": True, "roles": "actor actor"}),
        pytest.param("Drain-v0", "a2c", {"normalize": True, "env_processes": 1}, marks=pytest.mark.long),
    ],
)
def test_every_role_and_every_later_run_subtracts_what_the_first_did(train, monkeypatch, env, algorithm, arguments):
    """The clock has moved on by 1,000 when the run goes on."""
    monkeypatch.setattr(imports, "subprocess_arguments", lambda: ([custom_envs.__file__], None))
    arguments = {"n_envs": 2, **arguments}
    later = {"env_kwargs": CLOCK | {"top": CLOCK["top"] + 1000}, "env_processes": arguments.pop("env_processes", 0)}
    first = train(env, 80, algorithm, spec={"env_kwargs": CLOCK}, **arguments)
    assert first.checkpoint.arrays[OBSERVATIONS][1, 0] == pytest.approx(-19.5, abs=3)
    from_weights = train(env, 80, algorithm, spec=later | {"init_from": str(first.folder)}, **arguments)
    resumed = train(env, 160, algorithm, spec=later, folder=first.folder, **arguments)
    for run in (from_weights, resumed):
        assert run.checkpoint.arrays[OBSERVATIONS][1, 0] == pytest.approx(480, abs=40)


@on_torch
def test_normalize_observation_keeps_the_digits_of_one_that_returns_more_than_it_declares(train, register):
    def make():
        env = custom_envs.Drain(**CLOCK)
        env.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        return wrappers.NormalizeObservation(env)

    assert train(register(make), 80, "a2c").checkpoint.arrays[OBSERVATIONS][1, 0] == pytest.approx(-19.5, abs=3)


@on_torch
@pytest.mark.parametrize("roles", ["", "actor evaluator"])
def test_without_normalize_the_run_names_the_observation(train, roles):
    (warning,) = train("Drain-v0", 40, "a2c", spec={"env_kwargs": CLOCK}, roles=roles).warnings
    assert warning.startswith("Digits are lost from observation[0]: values that differ near 1.7e+09")
    assert "normalize: true" in warning


@pytest.mark.parametrize(
    ("value", "dtype", "is_lost"),
    [
        (lambda step: 1_700_000_000 + step, np.int64, True),
        (lambda step: 1.7e9 + step, np.float32, True),  # it returns more than it declares
        (lambda step: 1 + step * 1e-9, np.float64, True),
        (lambda step: 1.7e9, np.float64, False),
        (lambda step: 1.7e9 + 1e6 * step, np.float64, False),
        (lambda step: 5 + step * 1e-15, np.float64, False),
        (lambda step: step // 2 + step * 1e-9, np.float64, False),
    ],
)
def test_check_names_only_a_feature_that_loses_what_matters(scripted, value, dtype, is_lost):
    space = spaces.Dict(kind=spaces.Discrete(3), times=spaces.Box(0, 2**40, (2, 2), dtype))
    env = scripted(observation_space=space, observe=lambda step: {"kind": 0, "times": [[0, 0], [value(step), 0]]})
    named = [warning.split(":")[0] for warning in check.check_env(env, {}).warnings]
    assert named == (["Digits are lost from observation['times'][1, 0]"] if is_lost else [])
