"""Agents of drawn shapes, and data for them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from triga.kernels.algorithms.a2c.settings import A2cConfig
from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.config import (
    ActionNoise,
    AgentConfig,
    LinearSchedule,
    Normalisation,
    OnPolicyConfig,
    PrioritizedReplayConfig,
    SdeConfig,
)
from triga.kernels.interfaces import Batch, Minibatch
from triga.kernels.networks import CnnShape, ImageShape
from triga.kernels.opencl.runtime import AVX2, AVX512, Tiling

# The tiling, and the threads.
DEVICES = {
    "avx512": (AVX512, 1),
    "avx2": (AVX2, 1),
    "gpu": (Tiling(4, 1, 4, lanes=32, max_columns=256), 1),
    "threads": (replace(AVX512, max_columns=1), 3),
    "32-lanes": (replace(AVX512, lanes=32, max_columns=2), 1),
}
ALGORITHMS = ("dqn", "ddpg", "td3", "sac", "ppo", "a2c")
GROUPS = {
    "wide": (DEVICES["gpu"][0], 3),
    "wide-128-lanes": (Tiling(4, 1, 4, lanes=128, max_columns=256), 8),
}  # of a GPU
PRIORITIES = PrioritizedReplayConfig(0.7, LinearSchedule(0.4, 1), 1e-3)


class Case(NamedTuple):
    algorithm: str
    device: str
    config: AgentConfig

    def __str__(self):
        shape = "x".join(map(str, self.config.networks["actor"].widths))
        return f"{self.algorithm}{'-sde' * bool(self.config.sde)}-{self.device}-{shape}-batch{self.config.batch_size}"


def random_case(algorithm, number):
    """Four numbers give an algorithm depths 1 to 4, and each option both ways. No width is a multiple of 16."""
    offset = ALGORITHMS.index(algorithm)
    random = np.random.default_rng([offset, number])
    odd, late, turn = number % 2 == 1, number % 4 >= 2, number + offset

    def between(low, high):
        return int(random.integers(low, high + 1))

    def layers(depth):
        return tuple(16 * between(0, 4) + between(2, 15) for _ in range(depth))

    envs = between(2, 4) if odd else 1
    common = {
        "seed": between(0, 2**32 - 1),
        "features": between(1, 40),
        "envs": envs,
        "capacity": 20 * envs,
        "batch_size": 1 if turn % 4 == 3 else between(2, 200),
        "gamma": 0.9,
        "learning_rate": LinearSchedule(2e-4, 0),
        "actor_layers": layers(1 + number % 4),
        "critic_layers": layers(4 - number % 4),
        "activation": "tanh" if turn % 3 == 0 else "relu",
        "normalisation": Normalisation(1.5 if late else None, 1.5 if odd else None),
    }
    if algorithm in ("ppo", "a2c"):
        config = _on_policy(algorithm, common, between, odd, late)
    else:
        priorities = PRIORITIES if odd != late else None
        common |= {"tau": 0.3, "n_steps": 3 if odd else 1, "priorities": priorities}
        box = {"dimensions": between(1, 9), "noise": ActionNoise(0.3, 0.9 * late) if odd else None}
        if algorithm == "dqn":
            config = DqnConfig(**common, choices=(between(2, 20),), masked=late, double_q=odd, max_grad_norm=10)
        elif algorithm == "ddpg":
            config = Td3Config(**common, **box, critics=1, policy_delay=1, target_noise_clip=0)
        elif algorithm == "td3":
            config = Td3Config(**common, **box, critics=2 + odd, policy_delay=2 + late, target_noise_clip=0.3)
        else:
            entropy = {"ent_coef": 0.4, "target_entropy": None if number % 4 == 1 else -2.5}
            config = SacConfig(**common, **box, **entropy, critics=2 + late, target_update_interval=1 + odd)
    return Case(algorithm, list(DEVICES)[turn % len(DEVICES)], config)


def sde_case(algorithm, number):
    case = random_case(algorithm, number)
    return case._replace(config=replace(case.config, sde=SdeConfig(round_length=7, sample_freq=3), log_std_init=-1.5))


def image_config(algorithm, picture=None, name="small", **changes):
    """The default picture's bytes do not fill their last word."""
    cnn = CnnShape(name, picture or ImageShape(3, 25, 29, 3))
    drawn_one = random_case(algorithm.replace("a3c", "a2c"), 1).config
    fields = vars(drawn_one) | {"cnn": cnn, "features": -(-math.prod(cnn.image[:3]) // 4), "actor_layers": (9,)}
    fields |= {"normalisation": Normalisation(None, 1.5), "envs": 2, "capacity": 22, "critic_layers": ()}
    fields |= {"batch_size": 22 if algorithm in ("a2c", "a3c") else 9}
    return (A3cConfig if algorithm == "a3c" else type(drawn_one))(**fields | changes)


def _on_policy(algorithm, common, between, odd, late):
    choices = {"choices": tuple(between(2, 7) for _ in range(1 + 2 * odd)), "masked": odd}
    common |= {"dimensions": between(1, 19), "log_std_init": -0.3} if late else choices
    common |= {"gae_lambda": 0.8, "ent_coef": 0.05, "vf_coef": 0.7, "max_grad_norm": 0.5, "orthogonal": False}
    # PPO's last minibatch is short.
    common["capacity"] = common["envs"] * math.ceil(
        common["batch_size"] * (2.3 if algorithm == "ppo" else 1) / common["envs"]
    )
    if algorithm == "a2c":
        common["batch_size"] = common["capacity"]
        return A2cConfig(**common, normalize_advantage=odd, rms_prop_epsilon=None if odd == late else 1e-5)
    clips = {"clip_range": LinearSchedule(0.3, 0.1), "clip_range_vf": LinearSchedule(0.8, 0.8) if odd else None}
    return PpoConfig(**common, **clips, epochs=2, normalize_advantage=not odd)


def observations(config, random, count, scale=1):
    features = scale * random.standard_normal((count, config.features), np.float32)
    if config.cnn:
        size = math.prod(config.cnn.image[:3])
        features[:] = 0
        features.view(np.uint8)[:, :size] = random.integers(0, 256, (count, size))
    masks = [random.random((count, options)) for options in config.choices if config.masked]
    return np.hstack([features, *(mask >= np.minimum(0.5, mask.max(1, keepdims=True)) for mask in masks)])


def actions(config, random, seen):
    if config.dimensions:
        return random.uniform(-1, 1, (len(seen), config.dimensions)).astype(np.float32)
    scores = random.random((len(seen), sum(config.choices))) * (seen[:, config.features :] if config.masked else 1)
    return np.column_stack([part.argmax(1) for part in np.hsplit(scores, np.cumsum(config.choices)[:-1])]).astype("f4")


def transitions(config, count, seed=5):
    """[count, envs, row size], with episodes that end in both ways."""
    random, size = np.random.default_rng(seed), count * config.envs
    seen = observations(config, random, size)
    ending = random.choice(3, size, p=[0.7, 0.15, 0.15])
    following, rewards = observations(config, random, size), 2 * random.standard_normal(size)
    ends = np.float32([rewards, config.gamma * (ending != 1), ending == 0]).T
    return np.column_stack([seen, actions(config, random, seen), following, ends]).reshape(count, config.envs, -1)


def batch(config, scale=1):
    random, size = np.random.default_rng(5), config.batch_size
    seen = observations(config, random, size, scale)
    taken = actions(config, random, seen)
    noise = random.standard_normal((4, size), np.float32)
    if isinstance(config, OnPolicyConfig):
        return Minibatch(seen, taken, *noise)
    discounts, weights = random.choice(np.array([0, 0.99], np.float32), size), random.random(size, np.float32)
    return Batch(seen, taken, observations(config, random, size, scale), 2 * noise[0], discounts, weights)


def assert_close(actual, expected, tolerance=1e-5):
    """Array by array, in relative norm."""
    assert actual.keys() == expected.keys()
    for name in expected:
        ours, theirs = np.asarray(actual[name], np.float64), np.asarray(expected[name], np.float64)
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs), name


def play(agent, config, steps):
    """Made-up experience, with the agent's own actions."""
    chosen = []
    for step, each in enumerate(transitions(config, steps)):
        chosen.append(agent.act(each[:, : config.observation_size], step * config.envs, (0, 0.5, 1)[step % 3]).copy())
        each[:, config.observation_size :][:, : config.action_size] = chosen[-1]
        agent.insert(each)
    return np.array(chosen)


def check_convolution(kernels, cnn, count, tolerance=1e-5):
    import torch

    from triga.kernels.pytorch import networks

    random, size, weights = np.random.default_rng(3), math.prod(cnn.image[:3]), cnn.initial_weights(1, 0)
    seen = np.zeros((count, -(-size // 4)), np.float32)
    (reference := networks.Cnn(cnn)).load_state_dict(networks.to_tensors(weights))
    margins, is_unfit = [], np.ones(count, bool)
    for layer in reference:
        layer.register_forward_hook(lambda _, __, sums: margins.append(sums.detach().abs().flatten(1).amin(1)))
    while is_unfit.any():  # rounding decides the slope of a unit at ReLU's kink, so such pictures are drawn again
        seen.view(np.uint8)[is_unfit, :size] = random.integers(0, 256, (is_unfit.sum(), size))
        reference(torch.tensor(seen))
        is_unfit = torch.stack(margins[-len(reference) :]).amin(0).numpy() < 3e-6
    slopes, expected = random.standard_normal((count, cnn.width), np.float32), reference(torch.tensor(seen))
    expected.backward(torch.tensor(slopes))
    kernels.write(held := kernels.new_weights(), weights)
    for _ in range(2):  # nothing is left over from the first
        features = kernels.forward(seen, held)
        kernels.backward(slopes * (features > 0), held)
    found = {"features": features, **kernels.read(kernels.gradient)}
    gradients = {name: it.grad for name, it in reference.named_parameters()}
    assert_close(found, {"features": expected.detach(), **gradients}, tolerance)
    assert_close(kernels.read(held), weights, tolerance=0)


GRAPH_CONFIGS = [
    *(random_case(algorithm, number).config for algorithm in ALGORITHMS for number in (1, 2, 3)),
    *(sde_case(*each).config for each in (("sac", 0), ("ppo", 3))),
    image_config("dqn"),
    image_config("ppo"),
]


def check_against_eager_updates(agent, config, tolerance):
    """Over enough rounds that every graph is replayed with other rates, noise and rows than it was captured with."""
    from triga.workers.backends.pytorch import create_torch_agent

    plain, on_policy = create_torch_agent(config, "cpu"), isinstance(config, OnPolicyConfig)
    for turn in range(12):
        steps = config.capacity // config.envs if on_policy else 7
        np.testing.assert_allclose(play(agent, config, steps), play(plain, config, steps), atol=10 * tolerance)
        for each in (agent, plain):
            each.learn(config.epochs * config.minibatches if on_policy else 3, turn / 12)
            each.update_target()
            if turn == 5:
                each.load_state(each.state())
        ours, theirs = agent.take_statistics(), plain.take_statistics()
        assert ours.keys() == theirs.keys()
        np.testing.assert_allclose([ours[name] for name in theirs], list(theirs.values()), 10 * tolerance, tolerance)
    assert_close(agent.state(), plain.state(), tolerance)
