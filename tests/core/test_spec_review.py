"""A new experiment is refused for a setting that would do nothing, and warned if it is too short for a setting."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import ROOT
from tests.marks import long
from tests.workers.conftest import make_train_function
from triga.core import spec_review
from triga.core.documents import read_yaml
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.workers.training.plans import build_plan

ALPHA = "prioritized_replay_alpha: 0.6"
# The algorithm, the settings that switch another off, that other setting, and a change that gives it its effect.
RULES = [
    ("dqn", "gamma: 0", "n_steps: 3", "gamma: 0.5"),
    ("dqn", "gamma: 0", "double_q: true", "gamma: 0.5"),
    ("dqn", "gamma: 0", "target_update_interval: 7", "gamma: 0.5"),
    ("sac", "gamma: 0", "tau: 0.5", "gamma: 0.5"),
    ("td3", "gamma: 0", "target_policy_noise: 0.7", "gamma: 0.5"),
    ("dqn", "tau: 0", "target_update_interval: 7", "tau: 0.5"),
    ("sac", "tau: 0", "target_update_interval: 7", "tau: 0.5"),
    ("dqn", "target_update_interval: 4", "double_q: true", "target_update_interval: 40"),
    ("dqn", "prioritized_replay: true, prioritized_replay_alpha: 0", "prioritized_replay_beta0: 1", ALPHA),
    ("dqn", "prioritized_replay: true, prioritized_replay_alpha: 0", "prioritized_replay_eps: 1", ALPHA),
    ("dqn", "exploration_initial_eps: 0.05", "exploration_fraction: 0.9", "exploration_initial_eps: 1"),
    ("dqn", "exploration_fraction: 0", "exploration_initial_eps: 0.1", "exploration_fraction: 0.9"),
    ("dqn", "net_arch: []", "activation_fn: tanh", "net_arch: [8]"),
    ("sac", "net_arch: {pi: [], qf: []}", "activation_fn: tanh", "net_arch: {pi: [], qf: [8]}"),
    ("ppo", "net_arch: []", "activation_fn: relu", "net_arch: [8]"),
    ("sac", "net_arch: {pi: [8], qf: []}", "layer_norm: true", "net_arch: [8]"),
    ("ppo", "net_arch: {pi: [8], vf: []}", "dropout_rate: 0.5", "net_arch: [8]"),
    ("dqn", "net_arch: []", "dropout_rate: 0.5", "net_arch: [8]"),
    ("a2c", "optimizer_class: sgd", "use_rms_prop: false", "optimizer_class: auto"),
    ("a2c", "optimizer_kwargs: {eps: 0.1}", "rms_prop_eps: 0.5", "optimizer_kwargs: {}"),
    ("td3", "net_arch: [], cnn: none", "precision: bfloat16", "net_arch: [8]"),
    ("td3", "target_policy_noise: 0", "target_noise_clip: 0.01", "target_policy_noise: 0.2"),
    ("td3", "target_noise_clip: 0", "target_policy_noise: 0.7", "target_noise_clip: 0.5"),
    ("sac", "use_sde: true, learning_starts: 0", "use_sde_at_warmup: true", "learning_starts: 9"),
    ("sac", "use_sde: true", "sde_sample_freq: 4", "train_freq: 8"),
    ("a2c", "use_sde: true", "sde_sample_freq: 6", "n_steps: 12"),
    ("a2c", "n_steps: 1", "gae_lambda: 0.5", "n_steps: 2"),
    ("a3c", "gamma: 0, n_envs: 2", "gae_lambda: 0.5", "gamma: 0.9"),
    ("a2c", "n_steps: 1", "normalize_advantage: true", "n_envs: 2"),
    ("ppo", "batch_size: 1, n_epochs: 1", "normalize_advantage: false", "batch_size: 4"),
    ("ppo", "n_epochs: 1", "clip_range: 0.001", "n_epochs: 3"),
    ("ppo", "n_epochs: 1", "clip_range_vf: 0.001", "n_epochs: 3"),
    ("ppo", "n_epochs: 1", "target_kl: 1e-7", "n_epochs: 3"),
    ("ppo", "vf_coef: 0", "clip_range_vf: 0.001", "vf_coef: 1"),
]
SMALL = {"net_arch": [8], "learning_rate": 0.01}
OFF_POLICY = SMALL | {"learning_starts": 8, "batch_size": 8}
BASES = dict.fromkeys(("dqn", "ddpg", "td3", "sac"), OFF_POLICY) | {"a2c": SMALL, "a3c": SMALL}
BASES["ppo"] = SMALL | {"n_steps": 16, "batch_size": 16}


def read_settings(algorithm, *texts):
    settings = dict(BASES[algorithm])
    for text in texts:
        settings |= read_yaml(f"{{{text}}}")
    return settings


def make_spec(algorithm, settings=(), steps=1000, /, **fields):
    document = {"env": "CartPole-v1", "algorithm": algorithm, "steps": steps, "hyperparameters": dict(settings)}
    return parse_spec(document | fields)


@pytest.mark.parametrize(("algorithm", "cause", "setting", "fix"), RULES)
def test_a_setting_without_effect_is_refused_with_the_way_to_get_it(algorithm, cause, setting, fix):
    name = setting.partition(":")[0]
    with pytest.raises(BadInput, match=rf"^hyperparameters\.{name}: .*no effect.*\. (Raise|Give|Let) [^\n]*$"):
        spec_review.refuse_ineffective_settings(make_spec(algorithm, read_settings(algorithm, cause, setting)))
    spec_review.refuse_ineffective_settings(make_spec(algorithm, read_settings(algorithm, cause)))
    fixed = read_settings(algorithm, cause, setting, fix)
    spec_review.refuse_ineffective_settings(make_spec(algorithm, fixed))


@pytest.mark.parametrize("rule", [RULES[0], *map(long, RULES[1:])], ids=str)
def test_a_stored_spec_with_such_a_setting_trains_and_it_changes_no_weight_until_fixed(cpu, tmp_path, rule):
    algorithm, cause, setting, fix = rule
    train, env = make_train_function(cpu, "torch", tmp_path), "Acrobot-v1" if algorithm == "dqn" else "Pendulum-v1"

    def weights(*texts):
        fields = {"env_kwargs": {"max_episode_steps": 20}}
        outcome = train(
            env, 160 if algorithm == "dqn" else 48, algorithm, spec=fields, **read_settings(algorithm, *texts)
        )
        assert outcome.ended.state == "finished", outcome.ended
        return np.concatenate([array.ravel() for name, array in outcome.checkpoint.arrays.items() if "online." in name])

    assert np.array_equal(weights(cause, setting), weights(cause))
    assert not np.array_equal(weights(cause, fix, setting), weights(cause, fix))


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"evaluation": {"every": 0, "videos": 5}}, "evaluation.videos"),
        ({"together": True}, "together"),
        (
            {"algorithm": "ddpg", "hyperparameters": {"noise_type": "normal", "noise_std": 0}},
            "hyperparameters.noise_type",
        ),
        ({"backend": "torch", "placement": {"fused": {"backend": "opencl"}}}, "backend"),
        ({"backend": "torch", "placement": {role: {"backend": "opencl"} for role in ("actor", "learner")}}, "backend"),
        ({"backend": "torch", "placement": {"actor": {"backend": "opencl"}}}, None),
        ({"evaluation": {"every": 0, "videos": 0}}, None),
        ({"together": True, "seeds": [1, 2]}, None),
        ({"hyperparameters": {"net_arch": [], "activation_fn": "tanh"}, "init_from": 3}, None),
    ],
)
def test_other_fields_without_effect_are_named(fields, field):
    problems = spec_review.ineffective_settings(make_spec("dqn", **fields))
    assert [problem.field for problem in problems] == ([field] if field else [])


def test_a_rollout_that_is_longer_than_the_run_gives_a_warning():
    assert spec_review.warnings(make_spec("ppo", {"n_envs": 1024})) == [
        "Each run will take 2,097,152 steps, not 1,000. It ends with a whole rollout, and n_steps times n_envs is "
        "2,097,152. Lower one of those, to end sooner."
    ]


@pytest.mark.parametrize(
    ("algorithm", "settings", "fields", "message"),
    [
        ("a3c", {"n_envs": 256}, {}, "will take 1,024 steps, not 1,000. All n_envs copies step together."),
        ("sac", {"learning_starts": 1000}, {}, "no update comes before step 1,001."),
        ("dqn", {"train_freq": 2000}, {}, "no update comes before step 2,000."),
        ("ddpg", {"train_freq": [1, "episode"], "learning_starts": 5000}, {}, "will make no update"),
        ("sac", {"gradient_steps": 0}, {}, "gradient_steps is 0."),
        ("ppo", {"n_steps": 1000, "learning_rate": "lin_1e-3"}, {}, "learning_rate has fallen to zero"),
        ("sac", {"train_freq": 1000, "learning_rate": "lin_1e-3"}, {}, "learning_rate has fallen to zero"),
        ("dqn", {"learning_starts": 10}, {}, "The target network will never be updated"),
        ("dqn", {"target_update_interval": 50}, {}, "ε has fallen by step 100, and play is random until step 100."),
        ("td3", {"policy_delay": 901}, {}, "The actor will never be updated"),
        ("sac", {"target_update_interval": 901}, {}, "The target networks will never be updated"),
        ("ppo", {"n_steps": 10}, {}, "batch_size will be 10, not 64"),
        ("sac", {"n_envs": 4, "buffer_size": 2}, {}, "buffer_size will be 4, not 2"),
        ("sac", {}, {"evaluation": {"every": 5000}}, "evaluation.every will have no effect"),
        ("sac", {}, {"log_every": 5000}, "log_every will have no effect"),
        ("a2c", {"log_std_init": -1}, {"init_from": 3}, "log_std_init will not set the first weights"),
        ("sac", {"ent_coef": "auto_0.1"}, {"init_from": 3}, "ent_coef will not set the first weights"),
    ],
)
def test_what_a_run_will_not_do_gives_a_warning_and_no_error(algorithm, settings, fields, message):
    spec = make_spec(algorithm, settings, **fields)
    (warning,) = spec_review.warnings(spec)
    assert message in warning
    spec_review.refuse_ineffective_settings(spec)
    for names, text in spec.settings.warnings(spec.steps):
        assert set(names) == {name for name in spec.hyperparameters if name in text}


@given(
    steps=st.integers(1, 300),
    settings=st.fixed_dictionaries(
        {
            "n_envs": st.integers(1, 7),
            "train_freq": st.integers(1, 40),
            "learning_starts": st.integers(0, 300),
            "gradient_steps": st.integers(-1, 2),
            "target_update_interval": st.integers(1, 400),
        }
    ),
)
def test_the_warnings_agree_with_the_plan_that_a_run_follows(steps, settings):
    spec = make_spec("dqn", settings, steps)
    plan, warnings = build_plan(spec, 0, spec.total_steps), " ".join(spec_review.warnings(spec))
    updates = plan["updates"].sum()
    assert spec.settings.updates_in(steps) == updates
    assert ("will make no update" in warnings) == (updates == 0)
    assert ("will never be updated" in warnings) == (updates > 0 and not plan["should_update_target"].any())


def shipped_specs():
    for path in (*ROOT.glob("examples/*.yaml"), *ROOT.glob("benchmarks/workloads/*.yaml")):
        yield read_yaml(path.read_bytes())
    for path in ROOT.glob("benchmarks/*pairs.yaml"):
        yield from read_yaml(path.read_bytes())
    for path in ROOT.glob("webapp/experiments/launching/preset_specs/*.yaml"):
        for algorithm, document in read_yaml(path.read_bytes())["specs"].items():
            yield {"env": path.stem, "algorithm": algorithm, **document}
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for block in re.findall(r"```yaml\n(.*?)```", path.read_text(), re.DOTALL):
            if re.search(r"^algorithm: (dqn|ddpg|td3|sac|ppo|a2c|a3c)$", block, re.MULTILINE):
                yield read_yaml(block)


def test_no_preset_example_or_spec_in_the_docs_is_refused():
    documents = list(shipped_specs())
    assert len(documents) > 40
    for document in documents:
        spec_review.refuse_ineffective_settings(parse_spec(document))
