"""The spec's `stop` and `curriculum` sections."""

import pytest

from triga.core import spec_review
from triga.core.errors import BadInput
from triga.core.spec import Spec, parse_spec

SPEC = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 1000}
CURRICULUM = {"attribute": "length", "values": [0.2, 0.3, 0.5], "steps": 100}


def with_curriculum(**changes):
    return {"curriculum": CURRICULUM | changes}


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"stop": {"time": "soon"}}, "stop.time: Must be a time with its unit"),
        ({"stop": {"time": 0}}, "stop.time: Must be greater than or equal to 1"),
        ({"stop": {"time": True}}, "stop.time: Must be a number"),
        ({"stop": {"reward_treshold": 1}}, "stop.reward_treshold: Unknown key. Did you mean 'reward_threshold'"),
        ({"stop": 5}, "stop: Must be a mapping"),
        ({"reward_threshold": 5}, "It belongs under stop"),
        (
            {"stop": {"reward_threshold": 0}, "evaluation": {"every": 0}},
            "stop.reward_threshold: This needs evaluations",
        ),
        ({"stop": {"min_evals": 3}}, "stop.min_evals: This has no effect"),
        (with_curriculum(attribute="_max_episode_steps"), "curriculum.attribute: Must be one public name"),
        (with_curriculum(attribute="unwrapped.length"), "curriculum.attribute: Must be one public name"),
        (with_curriculum(method="set_length"), "curriculum: Must have one of attribute and method"),
        (with_curriculum(steps=None), "curriculum: Must have one of steps and reward_threshold"),
        (with_curriculum(values=[1]), "curriculum.values: Must have at least 2"),
        (with_curriculum(values=[1] * 101), "curriculum.values: Must have at most 100"),
        (with_curriculum(steps=[0, 100, 200]), "curriculum.steps: Must be the steps of each level"),
        (with_curriculum(steps=[200, 100]), "curriculum.steps: Must rise"),
        (with_curriculum(steps=[100]), "steps must list 2, one for each move between 3 values, and lists 1"),
        (with_curriculum(steps=None, reward_threshold=[1, True]), "curriculum.reward_threshold: Must be a return"),
        (with_curriculum(episodes=5), "curriculum.episodes: This has no effect"),
        (with_curriculum() | {"native_env": True}, "native_env: A compiled environment cannot follow a curriculum"),
        (with_curriculum() | {"together": True, "seeds": [1, 2]}, "together: .* cannot follow a curriculum"),
    ],
)
def test_a_bad_section_is_refused_at_its_field(fields, error):
    with pytest.raises(BadInput, match=error):
        spec_review.refuse_ineffective_settings(parse_spec(SPEC | fields))


def test_a_resolved_spec_reads_back_as_itself():
    spec = parse_spec(SPEC | with_curriculum(steps=[1e2, "300"]) | {"stop": {"time": "1h30m"}})
    assert (spec.stop.time, spec.curriculum.steps) == (5400, [100, 300])
    assert Spec.model_validate_json(spec.model_dump_json()) == parse_spec(spec.model_dump()) == spec
    assert [spec.curriculum.scheduled_level(step) for step in (0, 99, 100, 299, 300, 10**9)] == [0, 0, 1, 1, 2, 2]
    assert not spec.should_batch_runs(100, "gpu", 1)


def test_a_rule_or_a_level_that_the_run_is_too_short_for_gives_a_warning():
    def warnings(**fields):
        return " ".join(spec_review.warnings(parse_spec(SPEC | fields)))

    assert "it needs 10 evaluations, and the run has 9" in warnings(stop={"max_no_improvement_evals": 8})
    assert "max_no_improvement_evals" not in warnings(stop={"max_no_improvement_evals": 7})
    assert "last level, which begins at step 1,000" in warnings(**with_curriculum(steps=500))
    assert "curriculum" not in warnings(**with_curriculum())
