"""The notation of schedules: what a spec resolves it to, what is refused, warnings, sweeps and the Zoo's files."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triga.core import spec_review
from triga.core.documents import with_overrides
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.interop.zoo.converting import convert_entry
from triga.webapp.studies.sweeps import search_space

RATE = "hyperparameters.learning_rate"


def spec_with(algorithm="ppo", **texts):
    document = {"env": "Pendulum-v1", "algorithm": algorithm, "steps": 4096}
    return parse_spec(with_overrides(document, [f"hyperparameters.{name}={text}" for name, text in texts.items()]))


@pytest.mark.parametrize(
    ("text", "resolved"),
    [
        ("lin_1e-3", "lin_0.001"),
        ("Cosine_1E-3", "cos_0.001"),
        ("exp_1e-3_to_1e-5", "exp_0.001_1e-05"),
        ("lin_0_1", "lin_0.0_1.0"),
        ("lin_0.000_25", "lin_0.00025"),
        ("lin_1_000", "lin_1000.0"),
        ("lin_10_to_100", "lin_10.0_100.0"),
        ("{start: 1e-3, schedule: cos, warmup: 1e3}", {"schedule": "cosine", "start": 0.001, "warmup": 1000}),
        ("[[0, 1], [0.5, 0]]", {"schedule": "piecewise", "points": [[0, 1], [0.5, 0]]}),
        ("{schedule: step, points: {'100': 2, '0': 1}}", {"schedule": "step", "points": [[0, 1], [100, 2]]}),
    ],
)
@pytest.mark.parametrize(("algorithm", "name"), [("ppo", "clip_range_vf"), ("a3c", "ent_coef"), ("sac", "ent_coef")])
def test_a_schedule_resolves_to_one_form_that_reads_back(text, resolved, algorithm, name):
    spec = spec_with(algorithm, **{name: text})
    assert spec.hyperparameters[name] == resolved
    assert parse_spec(json.loads(spec.model_dump_json())).hyperparameters == spec.hyperparameters


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "Must be a number such as 1e-3, or a schedule") for text in ("cos", "cos_nan", "sin_1", "lin_1_2_3")),
        *((text, "Must be greater than 0") for text in ("cos_0", "cos_1_-1", "lin_1e39", "[[0, 0], [1, 0]]")),
        ("exp_0.001_1", "0.001_1 could be one number or two"),
        ("exp_0.001_0", "An exponential schedule cannot reach 0"),
        ("{type: cosine, start: 1}", "Must have the key schedule, which is linear, cosine,"),
        ("{schedule: cosine}", "The cosine schedule needs the key start"),
        ("{schedule: cosine, start: 1, warm_up: 0.1}", "The cosine schedule has no key 'warm_up'. Its keys are start"),
        ("{schedule: step, start: 1}", "The step schedule has no key 'start'. Its keys are points"),
        ("{schedule: linear, start: true}", "start must be a number"),
        ("{schedule: linear, start: 1, warmup: 0.5, until: 0.5}", "until must be above warmup"),
        ("{schedule: linear, start: 1, warmup: 100, until: 0.5}", "warmup and until must be either fractions"),
        ("{schedule: linear, start: 1, until: -1}", "until must be from 0 to 1"),
        ("[1e-3, 1e-4]", "Must be 2 to 32 points"),
        (str([[step, 1] for step in range(33)]), "Must be 2 to 32 points"),
        ("[[0.5, 1], [1, 0]]", "The first point must be at 0"),
        ("[[0, 1], [0.5, 2], [0.5, 1]]", "The points' positions must rise"),
        ("[[0, 1], [0.5, 2], [500, 1]]", "The points' positions must be either fractions"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_schedule_is_refused_with_its_cause(text, message):
    with pytest.raises(BadInput) as refusal:
        spec_with(learning_rate=text)
    assert str(refusal.value).startswith(f"{RATE}: {message}")


WORDS = st.sampled_from(["schedule", "start", "end", "warmup", "until", "points", "step", "exp", "cos_1", "1e400"])
ANYTHING = st.recursive(
    WORDS | st.none() | st.booleans() | st.floats(-1, 3) | st.sampled_from([0, 1, 10**400]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(ANYTHING | st.fixed_dictionaries({"schedule": WORDS}, optional=dict.fromkeys(("start", "points"), ANYTHING)))
def test_any_value_is_a_schedule_or_is_refused_by_name(value):
    try:
        spec = parse_spec({"env": "A-v0", "algorithm": "dqn", "steps": 9, "hyperparameters": {"learning_rate": value}})
    except BadInput as refusal:
        spec, fields = None, [problem.field for problem in refusal.problems]
    assert 0 <= spec.settings.scheduled_metrics(0.5, 9)["train/learning_rate"] <= 3 if spec else fields == [RATE]


def test_each_ent_coef_has_its_own_range():
    assert spec_with(ent_coef="lin_0.01_-0.01").settings.scheduled_metrics(1, 4096)["train/ent_coef"] == -0.01
    with pytest.raises(BadInput, match="ent_coef: Must be a number from 0, auto"):
        spec_with("sac", ent_coef="lin_0.01_-0.01")
    with pytest.raises(BadInput, match="target_entropy: This has no effect without ent_coef: auto"):
        spec_with("sac", ent_coef="lin_0.2", target_entropy=-3)


@pytest.mark.parametrize(
    ("algorithm", "texts", "warning"),
    [
        ("ppo", {"n_steps": 4096, "learning_rate": "cos_1e-3"}, "learning_rate has fallen to zero"),
        ("ppo", {"n_steps": 4096, "learning_rate": "exp_1e-3"}, None),
        ("ppo", {"n_steps": 4096, "learning_rate": "lin_1e-3_1e-4"}, None),
        ("ppo", {"learning_rate": "cos_1e-3"}, None),
        ("ppo", {"learning_rate": "{schedule: linear, start: 1, until: 0.5}"}, "round of updates, at step 2,048"),
        ("sac", {"learning_rate": "[[0, 1], [50, 0]]"}, "learning_rate has fallen to zero"),
        ("sac", {"learning_rate": "[[0, 0], [0.5, 0], [0.6, 1], [1, 0]]"}, None),
        ("sac", {"learning_rate": "{schedule: step, points: [[0, 0], [5000, 1]]}"}, "learning_rate is zero at"),
        ("a3c", {"ent_coef": "[[0, 1], [5000, 0]]"}, "ent_coef will not finish its schedule: that lasts until step 5,"),
    ],
)
def test_a_run_is_warned_of_a_rate_of_zero_and_of_an_unfinished_schedule(algorithm, texts, warning):
    warnings = " ".join(spec_review.warnings(spec_with(algorithm, **texts)))
    assert warning in warnings if warning else not warnings


@pytest.mark.parametrize(
    ("text", "path", "choice", "expected"),
    [
        ("1e-3", RATE, 0.5, "0.5"),
        ("cos_1e-3_1e-5", RATE, 0.5, "cos_0.5_1e-5"),
        ("cos_1e-3", RATE, "exp_0.5", "exp_0.5"),
        ("{schedule: exp, start: 1, until: 0.5}", RATE, 0.5, "{schedule: exp, start: 0.5, until: 0.5}"),
        ("{schedule: exp, start: 1}", f"{RATE}.warmup", 0.5, "{schedule: exp, start: 1, warmup: 0.5}"),
        ("{schedule: exp, start: 1}", RATE, {"schedule": "piecewise", "points": [[0, 1], [9, 2]]}, "[[0, 1], [9, 2]]"),
        ("[[0, 0.1], [0.5, 0.3], [1, 0]]", RATE, 0.6, "[[0, 0.2], [0.5, 0.6], [1, 0]]"),
    ],
)
def test_a_sweeps_number_keeps_the_schedule_and_a_whole_schedule_replaces_it(text, path, choice, expected):
    trial = search_space.apply_params({path: [choice]}, {path: 0}, spec_with(learning_rate=text).model_dump())
    assert parse_spec(trial).hyperparameters == spec_with(learning_rate=expected).hyperparameters


def test_a_zoo_entry_keeps_the_schedules_that_the_zoo_would_train_with():
    text = "CartPole-v1: {n_timesteps: 1e5, learning_rate: cos_1e-3, clip_range: lin_0.2, ent_coef: lin_0.01}"
    spec, notes = convert_entry(text, "CartPole-v1", "ppo")
    assert spec["hyperparameters"] == {"learning_rate": "lin_1e-3", "clip_range": "lin_0.2", "ent_coef": "lin_0.01"}
    assert [note.partition(",")[0] for note in notes] == [
        "The Zoo trains learning_rate: 'cos_1e-3' as a linear schedule"
    ]
