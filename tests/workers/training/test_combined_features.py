"""Runs that combine memory, goals, cameras, masks, mixed actions and a critic that sees more."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import triga
from tests.goal_envs import Camera, register
from tests.interop import recurrent
from tests.interop.exports import named_parts, onnx_session
from tests.marks import long
from triga.core import checkpoints

only_torch = pytest.mark.parametrize("backend", ["torch"])
torch_or_long_opencl = pytest.mark.parametrize("backend", ["torch", long("opencl")])
IMAGE = spaces.Box(0, 255, (20, 20, 1), np.uint8)


class Cockpit(gymnasium.Env):
    """Its episodes end or are truncated at random. Its mask forbids one gear at each step, which raises."""

    observation_space = spaces.Dict(camera=IMAGE, secret=spaces.Box(-9, 9, (2,)), speed=spaces.Box(-9, 9, (3,)))
    action_space = spaces.Dict(force=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3, start=-1))
    level = 0

    def observe(self):
        self.forbidden = self.np_random.integers(3)
        camera = self.np_random.integers(256, size=IMAGE.shape, dtype=np.uint8)
        secret, speed = np.split(self.np_random.uniform(-9, 9, 5).astype(np.float32), [2])
        return {"camera": camera, "secret": secret, "speed": speed}

    def action_masks(self):
        return {"gear": np.arange(3) != self.forbidden}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert action["gear"] + 1 != self.forbidden, "the mask forbids that"
        terminated, truncated = self.np_random.random(2) < 0.1
        return self.observe(), float(action["gear"] + action["force"][0]), terminated, truncated, {}


class SlidingCamera(Camera):
    """Its action is a Box."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(2, 6, (1,))

    def step(self, action):
        return super().step(action[0] > 4)


gymnasium.register("Cockpit-v0", Cockpit, max_episode_steps=9)
RECURRENT = {
    "n_envs": 2, "n_steps": 12, "batch_size": 24, "n_epochs": 1, "net_arch": [8], "lstm_hidden_size": 8,
    "cnn_output_dim": 8, "critic_only_keys": ["secret"], "learning_rate": 1e-2,
}  # fmt: skip
HER = {
    "replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": {"copy_info_dict": True}, "net_arch": [8],
    "batch_size": 10, "learning_starts": 20, "train_freq": 10, "gradient_steps": 3, "cnn": "small",
    "cnn_output_dim": 8, "critic_only_keys": ["achieved_goal"], "normalize": True, "buffer_size": 47,
}  # fmt: skip


def load_policy(run):
    assert run.ended.state == "finished", run.ended
    path = run.folder / checkpoints.POLICY
    return triga.load(path), checkpoints.load(path)


@torch_or_long_opencl
@pytest.mark.parametrize("roles", ["", long("actor actor:torch@far evaluator")])
def test_recurrent_ppo_replays_the_probabilities_that_it_acted_with(train, roles):
    settings = RECURRENT | {"normalize": True, "roles": roles}
    run = train("Cockpit-v0", 72, "ppo_lstm", spec={"log_every": 24}, **settings)
    policy, file = load_policy(run)
    divergences = run.curve("train/approx_kl").values()
    assert len(divergences) == 3
    assert max(divergences) < 1e-6
    samples = [(policy.observation_space.sample(), np.array([True, False, True])) for _ in recurrent.STARTS]
    expected = recurrent.predicted_actions(policy, samples)
    np.testing.assert_allclose(recurrent.onnx_actions(file, samples), expected, atol=1e-5)


@pytest.mark.long
@only_torch
def test_recurrent_ppo_resumes_with_other_settings_and_gives_its_weights_to_another_run(train):
    settings = RECURRENT | {"n_lstm_layers": 2, "rnn_type": "gru", "dropout_rate": 0.1, "use_sde": True}
    curriculum = {"attribute": "level", "values": [0, 1], "steps": 30}
    spec = {"log_every": 2, "curriculum": curriculum}
    folder = train("Cockpit-v0", 72, "ppo_lstm", stop_at=34, spec=spec, **settings).folder
    changed = settings | {"lstm_kwargs": {"dropout": 0.2}, "gamma": 0.5, "batch_size": 23}  # One sample is left over.
    _, resumed = load_policy(train("Cockpit-v0", 72, "ppo_lstm", folder=folder, spec=spec, **changed))
    spec = {"init_from": str(folder / checkpoints.POLICY)}
    _, started = load_policy(train("Cockpit-v0", 24, "ppo_lstm", spec=spec, **settings | {"learning_rate": 1e-9}))
    for name, array in resumed.arrays.items():
        np.testing.assert_allclose(started.arrays[name], array, atol=1e-6)


@pytest.mark.parametrize(
    ("backend", "algorithm", "roles"),
    [
        ("torch", "crossq", ""),
        long("torch", "crossq", "actor actor@far"),
        long("opencl", "tqc", ""),
        long("opencl", "tqc", "actor actor@far"),
    ],
)
def test_her_trains_resumes_and_exports_with_a_camera_and_a_critic_that_sees_more(train, algorithm, roles):
    env, settings = register(SlidingCamera), HER | {"roles": roles, "spec": {"log_every": 1}}
    stopped = train(env, 90, algorithm, stop_at=63, **settings)
    run = train(env, 90, algorithm, folder=stopped.folder, **settings)
    says_episodes_are_lost = [any("are not saved" in line for line in each.warnings) for each in (stopped, run)]
    assert says_episodes_are_lost == [bool(roles), False]
    policy, file = load_policy(run)
    assert run.checkpoint.arrays["steps"][0] == 21
    observation = SlidingCamera().reset(seed=0)[0]
    del observation["achieved_goal"]
    feed = {name: np.asarray(part)[None] for name, part in named_parts(observation).items()}
    np.testing.assert_allclose(onnx_session(file).run(None, feed)[0][0], policy.predict(observation), atol=1e-5)


@only_torch
@pytest.mark.parametrize(
    ("algorithm", "settings", "is_linear"),
    [("ppo", {}, True), ("ppo", {"critic_only_keys": ["secret", "speed"]}, False), ("ppo_lstm", {}, False)],
)
def test_only_an_actor_that_is_linear_in_its_sensors_is_called_so(train, algorithm, settings, is_linear):
    run = train(
        "Cockpit-v0", 2, algorithm, cnn="small", cnn_output_dim=4, n_steps=2, batch_size=2, n_epochs=1, **settings
    )
    assert run.ended.state == "finished", run.ended
    assert any("the policy is linear" in line for line in run.warnings) == is_linear
