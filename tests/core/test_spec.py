import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import ROOT
from triga.core import documents
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS

BASE = "env: CartPole-v1\nalgorithm: dqn\nsteps: 50000\n"


def read_spec(text, *overrides):
    return parse_spec(documents.with_overrides(documents.read_yaml(text), overrides))


def refusal(text, *overrides):
    with pytest.raises(BadInput) as caught:
        read_spec(text, *overrides)
    return str(caught.value)


REPLAY = {"buffer_size": 10**6, "learning_starts": 100, "gradient_steps": 1, "n_steps": 1, "activation_fn": "relu"}
CRITICS = {**REPLAY, "batch_size": 256, "tau": 0.005, "train_freq": 1, "noise_type": "none", "n_critics": 2}
DDPG = {**CRITICS, "learning_rate": 1e-3, "net_arch": [400, 300]}
ROLLOUT = {"ent_coef": 0, "vf_coef": 0.5, "max_grad_norm": 0.5, "net_arch": [64, 64], "activation_fn": "tanh"}
ROLLOUT |= {"ortho_init": True, "log_std_init": 0}
DEFAULTS = {
    "dqn": REPLAY
    | {"learning_rate": 1e-4, "net_arch": [64, 64], "batch_size": 32, "train_freq": 4, "tau": 1, "max_grad_norm": 10}
    | {"exploration_fraction": 0.1, "exploration_initial_eps": 1, "exploration_final_eps": 0.05}
    | {"target_update_interval": 10_000},
    "ddpg": DDPG | {"n_critics": 1},
    "td3": DDPG | {"policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5},
    "sac": CRITICS
    | {"learning_rate": 3e-4, "net_arch": [256, 256], "ent_coef": "auto", "target_entropy": "auto"}
    | {"target_update_interval": 1},
    "ppo": ROLLOUT
    | {"learning_rate": 3e-4, "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "gae_lambda": 0.95}
    | {"clip_range": 0.2, "clip_range_vf": None, "target_kl": None, "normalize_advantage": True},
    "a2c": ROLLOUT
    | {"learning_rate": 7e-4, "n_steps": 5, "gae_lambda": 1, "normalize_advantage": False}
    | {"use_rms_prop": True, "rms_prop_eps": 1e-5},
}


@pytest.mark.parametrize("algorithm", DEFAULTS)
def test_defaults_are_stable_baselines3s(algorithm):
    expected = DEFAULTS[algorithm] | {"gamma": 0.99, "n_envs": 1, "normalize": None, "stats_window_size": 100}
    settings = read_spec(BASE, f"algorithm={algorithm}").hyperparameters
    assert {name: settings[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("ppo", "tau: 1", "tau: Unknown key. It is a setting of dqn, ddpg, td3, sac, tqc, not of ppo."),
        (
            "td3",
            "use_sde: true",
            "use_sde: Unknown key. It is a setting of sac, tqc, crossq, ppo, ppo_lstm, a2c, a3c, not of td3.",
        ),
        ("ppo", "policy: MlpLstmPolicy", "For memory, use ppo_lstm."),
        ("ppo", "sde_sample_freq: 4", "sde_sample_freq: This has no effect without use_sde: true."),
        ("sac", "use_sde: true, train_freq: [1, episode]", "sde_sample_freq: Where train_freq counts episodes"),
        ("ppo", "net_arch: {pi: [8], qf: [8]}", "{pi: [64], vf: [256, 256]}"),
        ("ppo", "net_arch: [8], policy_kwargs: {net_arch: [9]}", "net_arch: This is also given in policy_kwargs"),
        ("ppo", "normalize: {norm_ob: true}", "normalize.norm_ob: Unknown key. Did you mean 'norm_obs'?"),
        ("ppo", "normalize: {norm_obs: false, clip_obs: 3}", "clip_obs: This has no effect without norm_obs"),
        ("ppo", "n_steps: 1e6, n_envs: 100", "n_steps: n_steps times n_envs must be at most"),
        ("sac", "ent_coef: auto_0", "ent_coef: Must be a number from 0, auto"),
        ("sac", "ent_coef: 0.1, target_entropy: -1", "target_entropy: This has no effect without ent_coef: auto"),
        ("td3", "noise_std: 0.5", "noise_std: This has no effect without a noise_type"),
        ("td3", "train_freq: [1, episode], n_envs: 2", "train_freq: Counting episodes needs n_envs: 1"),
        ("td3", "train_freq: [1, epoch]", "a pair such as [1, episode]"),
        ("dqn", "prioritized_replay_alpha: 1", "This has no effect without prioritized_replay: true"),
    ],
)
def test_no_setting_is_ignored(algorithm, settings, message):
    assert message in refusal(BASE, f"algorithm={algorithm}", f"hyperparameters={{{settings}}}")


@pytest.mark.parametrize(
    "text",
    [
        *(
            BASE.replace("50000", steps)
            for steps in ("5e4", "5E+4", "50_000", "050000", "50000.0", "'5e4'", "!!float 5e4")
        ),
        BASE.replace("dqn", "DQN"),
        BASE.replace("\n", "\r\n").encode("utf-8-sig"),
        "\ufeff" + BASE,
        BASE.encode("utf-16"),
        f"---\n# a comment\n{BASE}hyperparameters:\nenv_kwargs:\nevaluation:\nseeds:\n",
        BASE + "backend: Auto\nplacement: AUTO\nnative_env: Auto\n",
        BASE + "hyperparameters: {learning_rate: 1e-4, activation_fn: ReLU, buffer_size: 1e6, double_q: no}",
        BASE + "hyperparameters: {policy: MlpPolicy, policy_kwargs: {net_arch: [64, 64]}, train_freq: [4, step]}",
        BASE + "hyperparameters: {normalize: false, use_sde: false}",
        '{"env": "CartPole-v1", "algorithm": "dqn", "steps": 5e4}',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert read_spec(text) == read_spec(BASE)


def test_free_form_values_read_as_meant():
    kwargs = read_spec(
        BASE + "env_kwargs: {a: 1e-3, b: 010, c: 1:30, d: 2024-01-01, e: no, f: '1e-3', g: .5}"
    ).env_kwargs
    assert kwargs == {"a": 0.001, "b": 10, "c": "1:30", "d": "2024-01-01", "e": False, "f": "1e-3", "g": 0.5}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stpes=5", "stpes: Unknown key. Did you mean 'steps'?"),
        ("hyperparameters.learning_rat=1", "hyperparameters.learning_rat: Unknown key. Did you mean 'learning_rate'?"),
        ("evaluation.episods=1", "evaluation.episods: Unknown key. Did you mean 'episodes'?"),
        ("gamma=0.9", "gamma: Unknown key. It belongs under hyperparameters."),
        ("hyperparameters.gamma=1.5", "hyperparameters.gamma: Must be less than or equal to 1. It is 1.5."),
        ("hyperparameters.gamma=0,99", "hyperparameters.gamma: Must be a number, without commas"),
        ("hyperparameters.gamma=.nan", "hyperparameters.gamma: Must be a finite number"),
        ("hyperparameters.gamma=nan", "hyperparameters.gamma: Must be a finite number"),
        ("hyperparameters.learning_rate=lin_fast", "hyperparameters.learning_rate: Must be a number such as"),
        ("hyperparameters.learning_rate=0", "hyperparameters.learning_rate: Must be greater than 0"),
        ("hyperparameters.net_arch=64", "hyperparameters.net_arch: Must be a valid list"),
        ("hyperparameters.net_arch=[64, 0]", "hyperparameters.net_arch: Must be greater than or equal to 1"),
        ("hyperparameters=[1]", "hyperparameters: Must be a mapping"),
        ("steps=true", "steps: Must be a number"),
        ("steps=1.5", "steps: Must be a valid integer"),
        ("steps=", "steps: This is required."),
        ("seeds=3", "seeds: Must be a valid list"),
        ("seeds=[1, 1]", "seeds: Must not repeat"),
        (
            "algorithm=ppo2",
            "algorithm: Must be one of dqn, ddpg, td3, sac, tqc, crossq, ppo, ppo_lstm, a2c, a3c. "
            "It is 'ppo2'. Did you mean 'ppo'?",
        ),
        ("backend=cuda", "backend: Must be 'auto', 'opencl', 'torch' or 'fpga'"),
        ("env_processes=2", "env_processes: Must be at most n_envs, which is 1."),
        ("wrappers=[{a: 1}]", "wrappers: Must be a list of names"),
        ("init_from=true", "init_from: Must be a run's number"),
        ("placement={lerner: a/cpu}", "Did you mean 'learner'"),
        ("version=2", "version: Must be 1"),
        ("env_kwargs={1: a}", "env_kwargs: The key 1 must be text"),
        ("env_kwargs.a=!!binary aGk=", "env_kwargs.a: Must be a number, text"),
        ("env=!!python/object/apply:os.getcwd []", "env: This is not valid YAML"),
        ('name="a\\0b"', "name: 'a\\x00b' holds a NUL"),
        ("steps.every=1", "Cannot be set inside 50000"),
        ("steps", "--set: 'steps' must look like"),
    ],
)
def test_bad_input_names_the_field_and_the_cause(override, message):
    assert message in refusal(BASE, override)


def test_every_problem_is_reported_at_once():
    assert len(refusal(BASE, "steps=0", "hyperparameters.tau=2", "nmae=x").splitlines()) == 3


def test_a_repeated_key_is_refused_with_both_lines():
    assert refusal(BASE + "steps: 5\n") == "steps: This key is given twice, on lines 3 and 4. Keep one."
    assert "lines 5 and 7" in refusal(BASE + "hyperparameters:\n  tau: 1\n  gamma: 1\n  'tau': 0\n")
    with pytest.raises(BadInput, match="steps: This key is given twice"):
        documents.read_json(b'{"steps": 1, "steps": 2}')


def test_overriding_a_merge_stays_valid():
    spec = read_spec(BASE + "env_kwargs: &usual {gamma: 0.5, tau: 0.5}\nhyperparameters: {<<: *usual, gamma: 0.9}")
    assert (spec.settings.gamma, spec.settings.tau) == (0.9, 0.5)


def test_an_override_leaves_the_other_uses_of_an_alias_alone():
    spec = read_spec(BASE + "env_kwargs: &usual {gamma: 0.5}\nhyperparameters: *usual", "hyperparameters.gamma=0.9")
    assert (spec.env_kwargs, spec.settings.gamma) == ({"gamma": 0.5}, 0.9)


def alias_bomb(form):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {form % ', '.join([f'*a{n - 1}'] * 9)}\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "#" * 70_000, "larger than 64 KB"),
        ("[" * 30_000, "nested more than 16"),
        ("".join(f"{' ' * depth}a:\n" for depth in range(200)), "nested more than 16"),
        ("a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 50)), "nested more than 16"),
        (alias_bomb("[%s]"), "more than 10,000 values"),
        (alias_bomb("{<<: [%s]}"), "more than 10,000 values"),
        ("a: &a [*a]", "more than 10,000 values"),
        (BASE + "evaluation:\n\tevery: 5", "Indent with spaces"),
        (BASE.replace(": ", ":\xa0", 1).encode(), "no-break space"),
        (BASE.encode() + "name: é".encode("latin-1"), "not UTF-8"),
        ("steps: " + "9" * 5000, "not valid YAML"),
        ("", "A spec is a mapping"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_yaml_past_the_limits_is_refused(text, message):
    assert message in refusal(text)


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["1e3", "010", "no", "lin_1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
# Each field, with an algorithm that has it.
PATHS = dict.fromkeys([*read_spec(BASE).model_dump(), "evaluation.every", "hyperparameters.policy_kwargs"], "dqn") | {
    f"hyperparameters.{name}": algorithm
    for algorithm, entry in BUILT_IN_ALGORITHMS.items()
    for name in entry.settings.model_fields
}


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=40)
@given(value=VALUES)
def test_any_value_is_refused_or_survives_storage_and_the_yaml_view(path, value):
    try:
        spec = parse_spec(documents.with_value({**documents.read_yaml(BASE), "algorithm": PATHS[path]}, path, value))
    except BadInput:
        return
    assert parse_spec(json.loads(json.dumps(spec.model_dump()))) == spec
    assert read_spec(documents.write_yaml(spec.model_dump())) == spec


@pytest.mark.parametrize(
    "path", [*ROOT.glob("examples/*.yaml"), *ROOT.glob("benchmarks/workloads/*.yaml")], ids=lambda path: path.name
)
def test_the_shipped_specs_are_valid(path):
    assert read_spec(path.read_bytes()).algorithm in BUILT_IN_ALGORITHMS


@pytest.mark.parametrize(("videos", "kept"), [(0, []), (1, []), (3, [5000, 25_000])])
def test_policies_are_kept_only_for_the_videos_that_are_asked_for(videos, kept):
    spec = read_spec(BASE, f"evaluation.videos={videos}")
    assert [step for step in range(5000, 50_001, 5000) if spec.keeps_policy(step)] == kept
