"""critic_only_keys: the critics see parts of the observation that the actor and its exports do without."""

import io

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from torch import nn

import triga
from tests.interop.exports import RandomPolicy, assert_same_actions, c_actions, named_parts, onnx_actions, onnx_session
from tests.marks import long
from triga.core.errors import BadInput
from triga.core.spaces import Preprocessing
from triga.interop.c_export import to_c
from triga.interop.sb3.exporting import to_sb3
from triga.kernels.fpga.design import BitstreamRequirement
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.plugins import entry_points
from triga.workers.policies.actor_tracing import prepare_export
from triga.workers.policies.loading import from_checkpoint

PAIR, TORQUES = spaces.Box(-2, 2, (2,)), spaces.Box(-4, 4, (2,))
IMAGE = spaces.Box(0, 255, (20, 20, 1), np.uint8)
ROBOT = spaces.Dict(
    [
        ("state", PAIR),
        ("sensors", spaces.Dict([("angles", PAIR), ("contact", spaces.Discrete(3, start=4)), ("speeds", PAIR)])),
        ("world", spaces.Dict([("wind", spaces.Tuple([PAIR, spaces.MultiBinary(2)]))])),
        ("target", PAIR),
    ]
)
HIDDEN = ["state", "sensors.contact", "world"]


def without(value, names):
    """Works on a Dict space and on its values."""
    parts = {}
    for key, part in value.items():
        inner = [name.partition(".")[2] for name in names if name.startswith(f"{key}.")]
        if key not in names:
            parts[key] = without(part, inner) if inner else part
    return parts


class Lottery(gymnasium.Env):
    """A right answer earns up to 0.01, and the luck adds up to 3 either way. It tells nothing about the answer."""

    observation_space = spaces.Dict(luck=spaces.Box(-3, 3, (1,)), sign=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"luck": self.np_random.uniform(-3, 3, 1), "sign": self.np_random.choice([-1.0, 1.0], 1)}
        return self.seen, {}

    def step(self, action):
        reward = 0.01 * (1 - abs(action[0] - 0.5 * self.seen["sign"][0])) + self.seen["luck"][0]
        return self.seen, reward, True, False, {}


gymnasium.register("Lottery-v0", Lottery)
LOTTERY = {"net_arch": [], "n_envs": 4, "n_steps": 16, "batch_size": 16, "n_epochs": 4, "learning_rate": "lin_2e-2"}


def error_on_lottery(outcome):
    actions = triga.load(outcome.folder).predict({"sign": [[-1], [1]]})
    return np.abs(actions.ravel() - [-0.5, 0.5]).max()


def test_a_critic_that_sees_the_luck_lets_the_actor_learn(train):
    assert error_on_lottery(train("Lottery-v0", 2048, "ppo", critic_only_keys=["luck"], **LOTTERY)) < 0.15


@pytest.mark.parametrize("backend", ["torch"])
def test_without_the_luck_its_noise_hides_the_answer(train):
    spec = {"wrappers": [{"FilterObservation": {"filter_keys": ["sign"]}}]}
    assert error_on_lottery(train("Lottery-v0", 2048, "ppo", spec=spec, **LOTTERY)) > 0.3


SMALL_REPLAY = {"learning_starts": 20, "batch_size": 8, "buffer_size": 100}
SMALL_ROLLOUT = {"n_envs": 2, "n_steps": 5}
SMALL = {
    **dict.fromkeys(("sac", "td3", "ddpg", "tqc", "crossq"), SMALL_REPLAY),
    **dict.fromkeys(("ppo", "a2c", "a3c"), SMALL_ROLLOUT),
    "ppo_lstm": SMALL_ROLLOUT | {"lstm_hidden_size": 8},
}


@pytest.mark.parametrize("algorithm", SMALL)
def test_the_actor_has_no_inputs_for_the_hidden_parts_and_the_critic_has(algorithm):
    policy = RandomPolicy(algorithm, ROBOT, TORQUES, critic_only_keys=HIDDEN, net_arch=[8], normalize=True)
    inputs = {name: array.shape[-1] for name, array in policy.file.arrays.items() if array.ndim == 2}
    if algorithm == "ppo_lstm":
        assert (inputs["online.actor_rnn.weight_ih_l0"], inputs["online.critic_rnn.weight_ih_l0"]) == (6, 15)
    else:
        assert inputs["online.actor.0.weight"] == 6
        assert inputs.get("online.critic.0.weight") == 15 or inputs["online.critic0.0.weight"] == 15 + 2

    loaded, whole = from_checkpoint(policy.file), [observation for observation, _ in policy.samples(5)]
    seen = [without(observation, HIDDEN) for observation in whole]
    evaluated = np.array([loaded.act(loaded._encode(observation), None)[0] for observation in whole])
    stacked = {"target": [x["target"] for x in seen], "state": None}
    stacked["sensors"] = {key: [x["sensors"][key] for x in seen] for key in ("angles", "speeds")}
    for batch in (whole, seen, stacked):
        assert_same_actions(loaded.predict(batch, state=None)[0], evaluated)
    sampled = [loaded.predict(x[0], state=None, deterministic=False, rng=1)[0] for x in (whole, seen)]
    np.testing.assert_array_equal(*sampled)
    with pytest.raises(ValueError, match=r"without exactly the actor's parts, \['sensors', 'target'\]"):
        loaded.predict(without(whole[0], ["target"]), state=None)


@pytest.mark.parametrize("algorithm", ["a2c", "td3"])
def test_torch_acts_as_predict_does_and_its_critic_reads_the_hidden_parts(algorithm):
    policy = RandomPolicy(algorithm, ROBOT, TORQUES, critic_only_keys=HIDDEN, net_arch=[8], **SMALL[algorithm])
    agent = create_torch_agent(policy.config, "cpu")
    agent.load_weights(policy.file.arrays)
    observations = torch.randn(9, 15, generator=torch.Generator().manual_seed(0), requires_grad=True)
    np.testing.assert_allclose(
        agent.outputs(observations.detach()), policy.loaded._actor.outputs(observations.detach().numpy()), atol=1e-5
    )
    if algorithm == "a2c":
        values = agent.predict_values(observations)
    else:
        values = agent.q_values(agent.online, observations, torch.zeros(9, 2))
    (by_actor,) = torch.autograd.grad(agent.actor_outputs(observations).sum(), observations)
    (by_critic,) = torch.autograd.grad(values.sum(), observations)
    assert by_actor.any(0).nonzero().ravel().tolist() == [2, 3, 7, 8, 13, 14]
    assert by_critic.any(0).all()


class Joining(nn.Module):
    def __init__(self, space):
        super().__init__()
        assert (list(space), list(space["sensors"])) == (["sensors", "target"], ["angles", "speeds"])
        self.linear = nn.Linear(4, 5)

    def forward(self, parts):
        return self.linear(torch.cat((parts["sensors"]["speeds"], parts["target"]), 1)).tanh()


CAMERAS = spaces.Dict([("map", IMAGE), ("state", PAIR), ("camera", IMAGE), ("joints", PAIR)])
OFFSETS = {"preprocessing": Preprocessing(offsets={1: 5.0, 8: 1.0})}


@pytest.mark.parametrize(
    ("algorithm", "space", "hidden", "settings"),
    [
        ("sac", ROBOT, HIDDEN, {"normalize": True, "described": OFFSETS}),
        ("ppo", ROBOT, HIDDEN, {"normalize": True, "features_extractor": "joining"}),
        ("ppo", CAMERAS, ["map", "state"], {"normalize": True, "cnn_output_dim": 6}),
        long("td3", CAMERAS, ["state", "joints"], {"normalize": {"clip_obs": 3}, "cnn_output_dim": 6}),
        long("a2c", CAMERAS, ["map", "camera"], {"cnn": "small", "cnn_output_dim": 6}),
        long("crossq", ROBOT, HIDDEN, {}),
    ],
)
def test_onnx_and_c_take_only_the_actors_parts(algorithm, space, hidden, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(entry_points, "load", lambda *_: Joining)
    preprocessing = {"described": {"preprocessing": Preprocessing()}}
    policy = RandomPolicy(algorithm, space, TORQUES, critic_only_keys=hidden, net_arch=[8], **preprocessing | settings)
    file, whole = prepare_export(policy.file), policy.samples(8)
    expected = np.array([policy.loaded.act(policy.loaded._encode(x), None)[0] for x, _ in whole])
    seen = [(without(observation, hidden), None) for observation, _ in whole]
    assert_same_actions(policy.predict(seen), expected)
    assert_same_actions(c_actions(file, seen, tmp_path), expected)
    if "described" in settings:  # A part with an offset is float64.
        for observation, _ in seen:
            observation["sensors"]["speeds"] = observation["sensors"]["speeds"].astype(float)
    assert_same_actions(onnx_actions(file, seen), expected)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_stable_baselines3_model_takes_only_the_actors_parts(algorithm):
    space = spaces.Dict(a=PAIR, b=spaces.Discrete(3), c=PAIR)
    policy = RandomPolicy(algorithm, space, TORQUES, critic_only_keys="b", net_arch=[8], **SMALL[algorithm])
    exported = to_sb3(policy.file)
    model = getattr(stable_baselines3, algorithm.upper()).load(io.BytesIO(exported.model))
    assert list(model.observation_space) == ["a", "c"]
    samples = policy.samples(8)
    actions = [model.predict(without(observation, ["b"]), deterministic=True)[0] for observation, _ in samples]
    assert_same_actions(actions, policy.predict(samples))
    assert "observations lack b, and its critics are untrained" in exported.notes[0]


def test_a_mask_that_the_actor_does_not_see_still_applies():
    space = spaces.Dict(action_mask=spaces.MultiBinary(3), x=PAIR)
    described = {"masks": "observation['action_mask']"}
    policy = RandomPolicy(
        "ppo", space, spaces.Discrete(3), critic_only_keys=["action_mask"], described=described
    ).loaded
    x, masks = np.zeros((3, 2)), np.eye(3)
    assert policy.predict({"x": x, "action_mask": masks}).tolist() == [0, 1, 2]
    assert policy.predict([{"x": x[0], "action_mask": mask} for mask in masks]).tolist() == [0, 1, 2]
    assert policy.predict({"x": x[0]}, masks[2]) == 2
    with pytest.raises(ValueError, match="Pass action_mask"):
        policy.predict({"x": x[0]})


@pytest.mark.parametrize(
    ("algorithm", "space", "settings", "reason"),
    [
        ("dqn", ROBOT, {}, "with an actor and a critic"),
        ("ppo", PAIR, {}, "observations that are a Dict"),
        ("ppo", ROBOT, {"critic_only_keys": ["sensors.angle"]}, "Did you mean 'sensors.angles'"),
        ("ppo", ROBOT, {"critic_only_keys": ["zzz"]}, "Its keys are"),
        ("ppo", ROBOT, {"critic_only_keys": list(ROBOT)}, "the actor would see nothing"),
        ("ppo", ROBOT, {"critic_only_keys": {"state": 1}}, "list"),
        ("ppo_lstm", ROBOT, {"shared_lstm": True, "enable_critic_lstm": False}, "With shared_lstm"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(algorithm, space, settings, reason):
    with pytest.raises(BadInput, match=rf"^hyperparameters.critic_only_keys: .*{reason}"):
        RandomPolicy(algorithm, space, spaces.Discrete(2), **{"critic_only_keys": ["state"]} | settings)


def test_the_fpga_refuses():
    config = RandomPolicy("sac", ROBOT, TORQUES, critic_only_keys=HIDDEN).config
    assert "critic_only_keys" in BitstreamRequirement.for_config(config).obstacle


@pytest.mark.parametrize("backend", ["torch"])
def test_weights_are_refused_for_other_keys_of_the_same_size(train):
    first = train("Lottery-v0", 40, "a2c", critic_only_keys=["luck"])
    resumed = train("Lottery-v0", 80, "a2c", folder=first.folder, critic_only_keys=["sign"])
    started = train("Lottery-v0", 40, "a2c", spec={"init_from": str(first.folder)}, critic_only_keys=["sign"])
    for outcome in (resumed, started):
        assert "critic_only_keys ['luck'], and the spec gives ['sign']" in outcome.ended.reason
    same = train("Lottery-v0", 80, "a2c", folder=first.folder, critic_only_keys=["luck", "luck"])
    assert same.checkpoint.metadata["step"] == 80


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ["sac", "td3", "crossq", "a3c", "ppo_lstm"])
@pytest.mark.parametrize("backend", ["opencl"])
def test_a_run_trains_in_the_kernel_and_resumes_on_torch(train, scripted, algorithm):
    ROBOT.seed(0)
    actions = spaces.Tuple([TORQUES, spaces.Discrete(3)]) if algorithm == "ppo_lstm" else TORQUES
    env = scripted(observation_space=ROBOT, action_space=actions, observe=lambda _: ROBOT.sample())
    settings = SMALL[algorithm] | {"critic_only_keys": HIDDEN, "net_arch": [8], "normalize": True}
    first = train(env, 40, algorithm, **settings)
    assert first.ended.eval_mean == 5, first.ended
    second = train(env, 80, algorithm, folder=first.folder, spec={"backend": "torch"}, **settings)
    assert (second.checkpoint.metadata["step"], second.ended.eval_mean) == (80, 5), second.ended


@pytest.mark.long
@pytest.mark.parametrize("backend", ["torch"])
def test_a_split_run_learns_with_it(train):
    assert error_on_lottery(train("Lottery-v0", 2048, "ppo", roles="actor", critic_only_keys="luck", **LOTTERY)) < 0.15


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ["ppo", "td3"])
def test_a_run_with_cameras_trains_both_images_networks(train, scripted, algorithm):
    CAMERAS.seed(0)
    env = scripted(observation_space=CAMERAS, action_space=TORQUES, observe=lambda _: CAMERAS.sample())
    settings = SMALL[algorithm] | {"critic_only_keys": ["map", "state"], "net_arch": [8], "cnn_output_dim": 6}
    short, longer = (train(env, steps, algorithm, **settings).checkpoint.arrays for steps in (30, 40))
    assert short["online.actor.0.weight"].shape == (8, 2 + 6)
    critics = "features" if algorithm == "ppo" else "critic_features"
    for name in (f"online.{critics}.image0.0.weight", "online.features.image1.0.weight"):
        assert (short[name] != longer[name]).any()


def test_a_recurrent_policy_with_mixed_actions_exports_without_the_hidden_parts():
    actions = spaces.Tuple([TORQUES, spaces.Discrete(3)])
    policy = RandomPolicy("ppo_lstm", ROBOT, actions, critic_only_keys=HIDDEN, net_arch=[8], lstm_hidden_size=4)
    session, observation = onnx_session(policy.file), without(policy.samples(1)[0][0], HIDDEN)
    feed = {name: part[None] for name, part in named_parts(observation).items()}
    feed |= {x.name: np.zeros((1, *x.shape[1:]), np.float32) for x in session.get_inputs() if x.name not in feed}
    (torques, option), _ = policy.loaded.predict(observation, state=None)
    actual = session.run(["action.0", "action.1"], feed)
    np.testing.assert_allclose(actual[0], [torques], atol=1e-5)
    assert actual[1].tolist() == [option]
    assert b"TRIGA_OBSERVATION_SIZE 6" in to_c(policy.file)
