"""Tests how an RL Zoo entry's settings and wrappers become a spec."""

import os
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml

from tests.workers.conftest import scripted  # noqa: F401
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.interop.zoo import converting
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.workers.envs.adapter import EnvAdapter, EnvConfig

FILE = """\
Pendulum-v1: &usual
  n_timesteps: !!float 2e4
  policy: 'MlpPolicy'
  learning_rate: lin_7e-4
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  policy_kwargs: "dict(log_std_init=-2, activation_fn=nn.ReLU,
                       net_arch=dict(pi=[32], vf=[64, 64]),
                       )"
Wrapped-v0:
  <<: *usual
  frame_stack: 3
  env_wrapper:
    - gymnasium.wrappers.time_limit.TimeLimit: {max_episode_steps: 50}
    - rl_zoo3.wrappers.HistoryWrapper
Unsupported-v0:
  <<: *usual
  policy: CnnLstmPolicy
  env_wrapper: ae.wrapper.AutoencoderWrapper
  policy_kwargs: dict(activation_fn=nn.PReLU, optimizer_class=th.optim.Adagrad, optimizer_kwargs=dict(eps=1e-5))
  spin: 3
"""


def spec_of(*arguments):
    return converting.convert_entry(*arguments).spec


@pytest.mark.parametrize("text", [FILE, FILE.replace("\n", "\r\n").encode("utf-8-sig"), FILE.encode("utf-16")])
def test_an_entry_becomes_a_spec_with_only_its_own_settings(text):
    assert spec_of(text, "Pendulum-v1", "PPO") == {
        "env": "Pendulum-v1",
        "algorithm": "ppo",
        "steps": 20_000,
        "hyperparameters": {
            "learning_rate": "lin_7e-4",
            "normalize": {"norm_obs": True, "norm_reward": False},
            "log_std_init": -2,
            "activation_fn": "relu",
            "net_arch": {"pi": [32], "vf": [64, 64]},
        },
    }


def test_wrappers_keep_their_order_and_frames_are_stacked_last_over_zeros():
    assert spec_of(FILE, "Wrapped-v0", "ppo")["wrappers"] == [
        {"TimeLimit": {"max_episode_steps": 50}},
        "HistoryWrapper",
        {"FrameStackObservation": {"stack_size": 3, "padding_type": "zero"}},
    ]


def test_the_atari_entry_serves_any_game_and_stacks_its_frames_once():
    entry = "atari: {n_timesteps: 1e7, policy: CnnPolicy, frame_stack: 4, env_wrapper: [%s]}"
    text = entry % "stable_baselines3.common.atari_wrappers.AtariWrapper"
    spec = parse_spec(spec_of(text, "QbertNoFrameskip-v4", "ppo"))
    assert (spec.env, spec.settings.cnn, spec.hyperparameters["net_arch"]) == ("QbertNoFrameskip-v4", "nature", [])
    assert EnvAdapter(EnvConfig(spec.env, wrappers=spec.wrappers)).spaces.image_shape == (4, 84, 84)


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs", "expected"),
    [
        (
            "a2c",
            "activation_fn=nn.LeakyReLU, optimizer_class=RMSpropTFLike, optimizer_kwargs=dict(eps=1e-5)",
            {"activation_fn": "leaky_relu", "optimizer_class": "rmsprop_tf_like", "optimizer_kwargs": {"eps": 1e-5}},
        ),
        ("a2c", "optimizer_kwargs=dict(eps=0.1)", {}),
        ("sac", "dropout_rate=0.01, layer_norm=True", {"dropout_rate": 0.01, "layer_norm": True}),
        ("td3", "optimizer=optax.adamw", {"optimizer_class": "adamw", "optimizer_kwargs": {"weight_decay": 1e-4}}),
        ("dqn", "dropout=0.1, net_arch=[]", {"net_arch": []}),
    ],
)
def test_networks_and_optimisers_keep_their_meaning(algorithm, policy_kwargs, expected):
    text = f'Any-v0: {{n_timesteps: 100, policy_kwargs: "dict({policy_kwargs})"}}'
    assert spec_of(text, "Any-v0", algorithm)["hyperparameters"] == expected


def test_every_setting_that_triga_lacks_is_named():
    with pytest.raises(BadInput) as refusal:
        spec_of(FILE, "Unsupported-v0", "a2c")
    fields = {problem.field for problem in refusal.value.problems}
    assert fields == {"policy", "env_wrapper", "activation_fn", "optimizer_class", "spin"}
    with pytest.raises(BadInput, match=r"ENV: .* Did you mean 'Pendulum-v1'"):
        spec_of(FILE, "Pendulm-v1", "ppo")


@pytest.mark.parametrize(
    "text",
    ["dict(a=open('made', 'w'))", "__import__('os')", "dict(**{})", "[x for x in ()]", "(" * 500, "dict(a=1e999)"],
)
def test_no_code_in_a_string_is_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="policy_kwargs"):
        converting.read_literal(text, "policy_kwargs")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("env", "base"),
    [("CartPoleNoVel-v1", "CartPole-v1"), ("LunarLanderContinuousNoVel-v3", "LunarLanderContinuous-v3")],
)
def test_a_novel_id_becomes_its_environment_with_the_velocities_hidden_first(env, base):
    spec = spec_of(f"{env}: {{n_timesteps: 100, policy: MlpLstmPolicy, frame_stack: 2}}", env, "ppo_lstm")
    assert (spec["env"], spec["wrappers"][0], len(spec["wrappers"])) == (base, "MaskVelocityWrapper", 2)


def test_the_novel_id_of_a_user_is_left_alone():
    spec = spec_of("default: {n_timesteps: 100}", "MineNoVel-v0", "ppo")
    assert (spec["env"], spec.get("wrappers")) == ("MineNoVel-v0", None)


def test_a_recurrent_policy_needs_a_recurrent_algorithm():
    entry = "default: {n_timesteps: 100, policy: %s}"
    assert converting.convert_entry(entry % "CnnLstmPolicy", "Any-v0", "ppo_lstm", "default") == (
        {"env": "Any-v0", "algorithm": "ppo_lstm", "steps": 100, "hyperparameters": {"cnn": "nature"}},
        [],
    )
    (note,) = converting.convert_entry(entry % "MlpPolicy", "Any-v0", "ppo_lstm", "default").notes
    assert "networks of MlpLstmPolicy" in note
    with pytest.raises(BadInput, match="policy: Triga has no 'MlpLstmPolicy' for ppo"):
        spec_of(entry % "MlpLstmPolicy", "Any-v0", "ppo")


def test_her_keeps_its_arguments_and_another_replay_class_is_refused():
    entry = """Any-v0:
      n_timesteps: 100
      policy: MultiInputPolicy
      replay_buffer_class: %s
      replay_buffer_kwargs: "dict(goal_selection_strategy='episode', n_sampled_goal=2,)"
    """
    assert spec_of(entry % "HerReplayBuffer", "Any-v0", "tqc")["hyperparameters"] == {
        "replay_buffer_class": "HerReplayBuffer",
        "replay_buffer_kwargs": {"goal_selection_strategy": "episode", "n_sampled_goal": 2},
    }
    for replay_class, algorithm in (("MyBuffer", "tqc"), ("HerReplayBuffer", "ppo")):
        with pytest.raises(BadInput, match="replay_buffer_class"):
            spec_of(entry % replay_class, "Any-v0", algorithm)


def test_resized_grey_frames_are_stacked_as_the_planes_of_an_image(scripted):  # noqa: F811
    entry = """default:
      n_timesteps: 100
      frame_stack: 2
      env_wrapper:
        - rl_zoo3.wrappers.YAMLCompatResizeObservation: {shape: [40, 48]}
        - gymnasium.wrappers.transform_observation.GrayscaleObservation: {keep_dim: true}
    """
    screen = gymnasium.spaces.Box(0, 255, (96, 96, 3), np.uint8)
    env_id = scripted(observation_space=screen, observe=lambda step: np.zeros(screen.shape, np.uint8))
    spec = parse_spec(spec_of(entry, env_id, "ppo"))
    assert EnvAdapter(EnvConfig(spec.env, wrappers=spec.wrappers)).spaces.image_shape == (2, 40, 48)


def test_nearly_all_real_zoo_entries_import_and_each_keeps_its_numbers():
    folder = os.environ.get("TRIGA_ZOO")
    if not folder:
        pytest.skip("TRIGA_ZOO does not name a folder of RL Zoo's hyperparameter files")
    imported, refused = 0, []
    for path in (path for path in sorted(Path(folder).glob("*.yml")) if path.stem in BUILT_IN_ALGORITHMS):
        for env, entry in yaml.safe_load(path.read_text()).items():
            try:
                spec = parse_spec(spec_of(path.read_bytes(), env, path.stem))
            except BadInput as refusal:
                assert all(problem.field in str(entry) for problem in refusal.problems), (path.name, env)  # noqa: PT017
                refused.append(f"{env} in {path.name}")
                continue
            imported += 1
            given = converting.read_literal(entry.get("policy_kwargs", "{}"), "policy_kwargs") | entry
            numbers = {key: value for key, value in given.items() if type(value) in (int, float, bool)}
            assert spec.steps == numbers.pop("n_timesteps")
            stack = numbers.pop("frame_stack", None)
            if stack:
                assert re.search(f"'(frame_stack|stack_size)': {stack}", str(spec.wrappers)), (path.name, env)
            assert numbers.pop("normalize", None) in (None, bool(spec.hyperparameters["normalize"]))
            numbers.pop("optimize_memory_usage", None)
            assert {key: spec.hyperparameters.get(key) for key in numbers} == numbers, (path.name, env)
    print(f"{imported} of {imported + len(refused)} entries import. These do not: {', '.join(refused)}.")
    assert imported >= 0.95 * (imported + len(refused)) > 0
