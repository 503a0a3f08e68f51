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
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.wrappers import FrameSkip, HistoryWrapper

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
  env_wrapper: minigrid.wrappers.FlatObsWrapper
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


def test_each_real_zoo_entry_keeps_its_numbers_or_is_refused_for_a_setting_that_it_has():
    folder = os.environ.get("TRIGA_ZOO")
    if not folder:
        pytest.skip("TRIGA_ZOO does not name a folder of RL Zoo's hyperparameter files")
    imported = 0
    for path in (Path(folder) / f"{algorithm}.yml" for algorithm in ("dqn", "ddpg", "td3", "sac", "ppo", "a2c")):
        for env, entry in yaml.safe_load(path.read_text()).items():
            try:
                spec = parse_spec(spec_of(path.read_bytes(), env, path.stem))
            except BadInput as refusal:
                assert all(problem.field in str(entry) for problem in refusal.problems), (path.name, env)  # noqa: PT017
                continue
            imported += 1
            numbers = {key: value for key, value in entry.items() if type(value) in (int, float)}
            assert spec.steps == numbers.pop("n_timesteps")
            stack = numbers.pop("frame_stack", None)
            if stack:
                assert re.search(f"'(frame_stack|stack_size)': {stack}", str(spec.wrappers)), (path.name, env)
            assert {key: spec.hyperparameters[key] for key in numbers} == numbers
    assert imported


def test_the_history_wrapper_has_observations_then_actions_and_is_cleared_by_a_reset(scripted):  # noqa: F811
    env = HistoryWrapper(FrameSkip(gymnasium.make(scripted(action_space=gymnasium.spaces.Box(-9, 9))), 2), horizon=2)
    env.reset()
    steps = [env.step(np.float32([action])) for action in (7, 8, 9)]
    assert [(step[1], step[2]) for step in steps] == [(2, False), (2, False), (1, True)]
    assert steps[0][0].tolist() == [0] * 4 + [2] * 4 + [0, 7]
    assert steps[2][0].tolist() == [4] * 4 + [5] * 4 + [8, 9]
    assert not env.reset()[0].any()
