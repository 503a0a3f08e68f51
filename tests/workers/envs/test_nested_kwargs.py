"""Wherever an environment's arguments are laid over others, nested mappings merge."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.environments import Scripted
from triga.core import merging
from triga.core.protocol import ProbeRequest
from triga.core.spec import parse_spec
from triga.webapp.studies import spec_paths
from triga.webapp.studies.pipelines import pipeline_file
from triga.workers.daemon.runners import probing

TRAINING = {"config": {"lead_time": 5, "shaping": 0.5}}
UNSHAPED = {"config": {"shaping": 0}}


def inventory(config):
    """One step, whose reward is the sum of both settings."""
    reward = config["lead_time"] + config["shaping"]
    return Scripted(length=1, edit=lambda env, values: values.update(reward=reward))


@pytest.mark.parametrize("backend", ["torch"])
@pytest.mark.parametrize("is_registered", [False, True])
def test_evaluation_keeps_the_nested_settings_that_it_does_not_name(train, register, score, is_registered):
    env = register(inventory, kwargs=TRAINING if is_registered else {})
    spec = {"env_kwargs": {} if is_registered else TRAINING, "evaluation": {"every": 5, "env_kwargs": UNSHAPED}}
    probed = parse_spec({"env": env, "algorithm": "a2c", "steps": 10, **spec})
    assert probing.probe(ProbeRequest(spec=probed), []).problems == []
    run = train(env, 10, "a2c", spec=spec)
    assert (run.curve("rollout/ep_rew_mean")[10], run.curve("eval/mean_reward")) == (5.5, {5: 5, 10: 5})
    assert score(run).returns[0] == 5
    assert score(run, config={"lead_time": 7}).returns[0] == 7


def test_a_studys_steps_and_trials_keep_them_too():
    source = {"env_kwargs": TRAINING, "evaluation": {"env_kwargs": TRAINING}}
    expected = {"config": {"lead_time": 5, "shaping": 0}}
    evaluated = pipeline_file.derive_spec(pipeline_file.EvaluateOptions(do="evaluate", env_kwargs=UNSHAPED), source)
    assert evaluated["evaluation"]["env_kwargs"] == expected
    changes = {"env_kwargs": UNSHAPED, "evaluation": {"env_kwargs": UNSHAPED}}
    trained = pipeline_file.derive_spec(pipeline_file.TrainStepOptions(do="train", set=changes), source)
    assert trained == {"env_kwargs": expected, "evaluation": {"env_kwargs": expected}}
    assert spec_paths.with_settings(source, {"env_kwargs.config": {"shaping": 0}})["env_kwargs"] == expected


KEYS = st.sampled_from(["a", "b"])
LEAVES = st.sampled_from([None, 1, [2], [3], {}])
VALUES = LEAVES | st.dictionaries(KEYS, LEAVES | st.dictionaries(KEYS, LEAVES))


def leaves(mapping, path=()):
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES))
def test_a_merge_has_every_override_and_every_other_value(base, overrides):
    before = copy.deepcopy((base, overrides))
    new = dict(leaves(overrides))
    kept = {
        path: value
        for path, value in leaves(base)
        if not any(path[: len(other)] == other[: len(path)] for other in new)
    }
    assert dict(leaves(merging.merged(base, overrides))) == kept | new
    assert (base, overrides) == before
