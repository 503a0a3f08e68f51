"""A Dict or Tuple of discrete and continuous actions, from the distribution to the exports."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import triga
from tests.interop.exports import VECTOR, RandomPolicy, _inputs, c_actions, named_parts, onnx_session
from tests.marks import long
from triga.core.errors import BadInput
from triga.interop.c_export import to_c
from triga.interop.onnx_export import to_onnx
from triga.interop.sb3.exporting import to_sb3
from triga.kernels import acting
from triga.kernels.fpga.design import BitstreamRequirement
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.envs.adapter import EnvConfig
from triga.workers.envs.check import check_env, probe_env
from triga.workers.envs.encoding import action_masks, actions
from triga.workers.envs.errors import InvalidEnvValue
from triga.workers.policies.loading import from_checkpoint

NESTED = spaces.Dict(
    [
        ("throttle", spaces.Box(-0.5, 0.5, (2,))),
        ("gear", spaces.Discrete(3, start=-1)),
        ("arm", spaces.Tuple([spaces.MultiBinary(1), spaces.Box(-9, 9, (), np.int32), spaces.MultiDiscrete([2, 3])])),
    ]
)
CHOICES = (3, 2, 2, 3)
MASKED = {"masks": "action_masks()"}


class Shift(gymnasium.Env):
    """A step pays only if both the gear and the throttle suit the sign. The mask forbids gear 0."""

    observation_space = spaces.Box(-1, 1, (4,))
    action_space = spaces.Dict([("throttle", spaces.Box(-1, 1, (1,))), ("gear", spaces.Discrete(3, start=-1))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def action_masks(self):
        return {"gear": np.array([1, 0, 1], np.int8), "throttle": None}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action["gear"] != 0
        reward = (action["gear"] == self.sign) * max(0, 1 - abs(action["throttle"][0] + 0.6 * self.sign))
        return self._observe(), reward, False, False, {}

    def _observe(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.full(4, self.sign, np.float32)


gymnasium.register("Shift-v0", Shift, max_episode_steps=10)
SETTINGS = {"gamma": 0.1, "net_arch": [16], "n_envs": 4, "n_steps": 8, "learning_rate": "lin_1e-2", "log_std_init": -1}


def random_space(rng, depth=0):
    kind = rng.integers(2) if depth == 0 else rng.integers(2 if depth == 3 else 0, 6)
    if kind < 2:
        parts = [random_space(rng, depth + 1) for _ in range(rng.integers(1, 4))]
        return spaces.Tuple(parts) if kind else spaces.Dict([(f"k{9 - i}", part) for i, part in enumerate(parts)])
    shape = tuple(rng.integers(1, 3, rng.integers(1, 3)).tolist())
    return [
        spaces.Discrete(rng.integers(1, 5), start=rng.integers(-3, 3)),
        spaces.MultiDiscrete(rng.integers(1, 4, shape), start=rng.integers(-3, 3, shape)),
        spaces.MultiBinary(shape),
        spaces.Box(-1, 2, shape[1:], rng.choice([np.float32, np.float64, np.int16])),
    ][kind - 2]


@pytest.mark.parametrize("seed", range(30))
def test_a_decoded_action_is_in_its_space_and_has_the_chosen_options(seed):
    rng = np.random.default_rng(seed)
    space = random_space(rng)
    described = actions.describe(space)
    options = [rng.integers(count) for count in described["choices"]]
    values = 3 * rng.standard_normal(described["dimensions"])
    action = actions.make_decoder(space, squashed=False)(np.float32([*options, *values]))
    assert space.contains(action)
    assert actions.chosen_options(space, action) == options
    assert gymnasium.vector.utils.batch_space(space, 2).contains(actions.stack(space, [action, action]))


@pytest.mark.parametrize(
    "mask",
    [
        [1, 0, 1, 1, 1, 0, 1, 1, 1, 0],
        ([1, 0, 1], [1, 1], [0, 1], [1, 1, 0]),
        {"arm": (None, None, ([0, 1], [1, 1, 0])), "gear": [True, False, True]},
        {"gear": [1, 0, 1], "throttle": None, "arm": ([1, 1], None, [0, 1, 1, 1, 0])},
    ],
)
def test_each_form_of_a_mask_gives_the_same_flags(mask):
    assert action_masks.read_mask(mask, CHOICES, False, NESTED).tolist() == [1, 0, 1, 1, 1, 0, 1, 1, 1, 0]


@pytest.mark.parametrize("mask", [None, {"gaer": [1, 0, 1]}, {"gear": [1, 0]}, {"throttle": [1, 1]}, {"gear": [0] * 3}])
def test_a_wrong_mask_is_refused(mask):
    with pytest.raises(InvalidEnvValue, match="action mask"):
        action_masks.read_mask(mask, CHOICES, False, NESTED)


def test_the_distribution_is_the_product_of_its_independent_parts():
    policy = RandomPolicy("ppo", VECTOR, NESTED, described=MASKED, net_arch=[8])
    config, agent = policy.config, create_torch_agent(policy.config, "cpu")
    agent.load_weights(policy.file.arrays)
    row = np.float32([0.3, -0.2, 0.1, 0.4, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1])
    observations = np.tile(row, (4000, 1))
    taken, forward = agent.act(observations, 5, 0.0), agent.forward_pass(observations)
    np.testing.assert_allclose(acting.sample(config, forward, observations, 5), taken, atol=1e-6)

    outputs = torch.tensor(forward[0])
    logits = outputs[:10].masked_fill(torch.tensor(row[4:]) == 0, -torch.inf).split(CHOICES)
    parts = [torch.distributions.Categorical(logits=part) for part in logits]
    parts += [torch.distributions.Normal(outputs[10 + i], outputs[13 + i].exp()) for i in range(3)]
    expected = sum(part.log_prob(column) for part, column in zip(parts, torch.tensor(taken).T, strict=True))
    with torch.no_grad():
        evaluation = agent.judge(torch.tensor(observations), torch.tensor(taken))
    np.testing.assert_allclose(evaluation.log_probabilities, expected, atol=1e-4)
    np.testing.assert_allclose(acting.log_probabilities(config, forward, observations, taken), expected, atol=1e-4)
    np.testing.assert_allclose(evaluation.entropies, sum(part.entropy() for part in parts), atol=1e-4)
    assert -expected.mean().item() == pytest.approx(evaluation.entropies[0].item(), abs=0.1)
    # A normal's radius comes from the same bits as the uniform of its index, so the two must have separate streams.
    spread = np.abs(taken[:, 4:] - forward[0, 10:13]).ravel()
    assert abs(np.corrcoef(taken[:, :4].ravel()[: len(spread)], spread)[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", {"batch_size": 16, "n_epochs": 3}),
        long("ppo", {"batch_size": 16, "n_epochs": 3, "use_sde": True, "sde_sample_freq": 1, "log_std_init": -2}),
        long("a2c", {"normalize_advantage": True}),
        long("a3c", {"normalize_advantage": True, "learning_rate": "lin_3e-3"}),
    ],
)
def test_it_learns_both_parts_within_the_mask(train, algorithm, settings):
    outcome = train("Shift-v0", 1600 if algorithm == "ppo" else 4000, algorithm, **SETTINGS | settings)
    assert outcome.ended.eval_mean > 8, outcome.ended  # With either part constant, the best is 5.
    action = triga.load(outcome.folder).predict(np.ones(4), {"gear": [1, 0, 1]})
    assert action["gear"] == 1
    assert action["throttle"] == pytest.approx([-0.6], abs=0.25)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["torch"])
def test_other_processes_and_roles_step_with_mixed_actions(train):
    env = "triga/MixedCartPole-v0"
    alone, in_processes = (train(env, 64, "ppo", spec={"env_processes": count}, **SETTINGS) for count in (0, 2))
    np.testing.assert_equal(in_processes.checkpoint.arrays, alone.checkpoint.arrays)
    split = train("Shift-v0", 1600, "ppo", roles="actor", batch_size=16, n_epochs=3, **SETTINGS)
    assert split.ended.eval_mean > 8, split.ended


def test_predict_takes_batches_and_samples_within_the_mask():
    policy = RandomPolicy("ppo", VECTOR, NESTED, described=MASKED, net_arch=[8])
    loaded = from_checkpoint(policy.file)
    observations, gears = np.zeros((3, 4)), np.eye(3)
    for masks in ({"gear": gears}, [{"gear": row} for row in gears], np.hstack([gears, np.ones((3, 7))])):
        for deterministic in (True, False):
            batch = loaded.predict(observations, masks, deterministic=deterministic)
            assert gymnasium.vector.utils.batch_space(NESTED, 3).contains(batch)
            assert batch["gear"].tolist() == [-1, 0, 1]
    assert loaded.predict(observations[:0], {"gear": gears[:0]})["throttle"].shape == (0, 2)
    with pytest.raises(ValueError, match="3 observations, and not a mask for each"):
        loaded.predict(observations, {"gear": gears[:2]})


@pytest.mark.parametrize("described", [{}, MASKED])
def test_onnx_has_an_output_for_each_part_and_c_joins_them(described, tmp_path):
    policy = RandomPolicy("ppo", VECTOR, NESTED, described=described, net_arch=[8])
    samples, session = policy.samples(), onnx_session(policy.file)
    expected = named_parts(actions.stack(NESTED, [policy.loaded.predict(*sample) for sample in samples]), "action")
    assert [output.name for output in session.get_outputs()] == list(expected)
    feed = {name: np.array([_inputs(*sample)[name] for sample in samples]) for name in _inputs(*samples[0])}
    for actual, wanted in zip(session.run(None, feed), expected.values(), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5, strict=True)
    joined = np.hstack([part.reshape(len(samples), -1) for part in expected.values()])
    np.testing.assert_allclose(c_actions(policy.file, samples, tmp_path), joined, atol=1e-5)
    assert b'action[2]             "gear", a Discrete' in to_c(policy.file)


def test_what_cannot_work_is_refused_with_the_reason():
    for algorithm in ("dqn", "sac", "td3"):
        with pytest.raises(BadInput, match="Try ppo or a2c"):
            RandomPolicy(algorithm, VECTOR, NESTED)
    with pytest.raises(BadInput, match="may hold only those kinds"):
        RandomPolicy("ppo", VECTOR, spaces.Tuple([VECTOR, spaces.Text(3)]))
    with pytest.raises(BadInput, match="takes no Dict of actions"):
        to_sb3(RandomPolicy("ppo", VECTOR, NESTED).file)
    with pytest.raises(BadInput, match=r"both be named 'action\.a\.b'"):
        to_onnx(RandomPolicy("ppo", VECTOR, spaces.Dict({"a.b": VECTOR, "a": spaces.Dict(b=VECTOR)})).file)
    assert "discrete and Box" in BitstreamRequirement.for_config(RandomPolicy("a3c", VECTOR, NESTED).config).obstacle
    with pytest.raises(BadInput, match="up to 256 parts"):
        actions.describe(spaces.Tuple([spaces.Discrete(2)] * 257))
    deep = VECTOR
    for _ in range(9):
        deep = spaces.Tuple([deep])
    with pytest.raises(BadInput, match="nested up to 8 deep"):
        actions.describe(deep)


def test_the_check_plays_only_allowed_actions():
    assert probe_env(EnvConfig("Shift-v0", wrappers=[{"FrameSkip": {"skip": 2}}])).spaces.masks
    for env in ("Shift-v0", "triga/MixedCartPole-v0"):
        report = check_env(env, {})
        assert (report.faults, report.warnings, report.incompatibilities["ppo"]) == ([], [], None)
