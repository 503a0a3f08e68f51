"""Agent configs of random shapes, and synthetic data for them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from triga.kernels import encoders
from triga.kernels.algorithms.a2c.settings import A2cConfig
from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.algorithms.ddpg.settings import DdpgConfig
from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.algorithms.ppo_lstm.settings import RecurrentPpoConfig
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.config import (
    ActionNoise,
    AgentConfig,
    Normalisation,
    OnPolicyConfig,
    PrioritizedReplayConfig,
    SdeConfig,
)
from triga.kernels.interfaces import Batch, Minibatch
from triga.kernels.networks import CnnShape, ImageShape
from triga.kernels.opencl.runtime import AVX2, AVX512, Tiling
from triga.kernels.optimisers import OptimiserConfig
from triga.kernels.schedules import Interpolation, Point, Schedule
from triga.kernels.transitions import flat_view

# Each simulated device is a tiling and a number of threads.
DEVICES = {
    "avx512": (AVX512, 1),
    "avx2": (AVX2, 1),
    "gpu": (Tiling(4, 1, 4, lanes=32, max_columns=256), 1),
    "threads": (replace(AVX512, max_columns=1), 3),
    # With several lanes, PoCL inlines every block. A small tile keeps such a kernel quick to build.
    "32-lanes": (Tiling(16, 1, 4, lanes=32, max_columns=2), 1),
}
# Each of these is a GPU's tiling and the number of work-groups that share an update.
GROUPS = {"wide": (DEVICES["gpu"][0], 3), "wide-128-lanes": (Tiling(4, 1, 4, lanes=128, max_columns=256), 8)}
ALGORITHMS = ("dqn", "ddpg", "td3", "sac", "ppo", "a2c")
PRIORITIES = PrioritizedReplayConfig(0.7, Schedule.linear(0.4, 1), 1e-3)
RMS_PROP = OptimiserConfig("rmsprop", eps=1e-5)


class Case(NamedTuple):
    algorithm: str
    device: str
    config: AgentConfig

    def __str__(self):
        name = f"{self.algorithm}-sde" if self.config.sde else self.algorithm
        shape = "x".join(map(str, self.config.networks["actor"].widths))
        return f"{name}-{self.device}-{shape}-batch{self.config.batch_size}"


def schedule(number, first, last):
    """The numbers 0 to 3 give each kind of interpolation."""
    interpolation = Interpolation(number % len(Interpolation))
    return Schedule((Point(0, first, interpolation), Point(0.4 if interpolation is Interpolation.STEP else 1, last)))


def random_case(algorithm, number):
    """Cases 0 to 3 of an algorithm have depths 1 to 4, and each option on and off. No width is a multiple of 16."""
    offset = ALGORITHMS.index(algorithm)
    rng = np.random.default_rng([offset, number])
    is_odd = number % 2 == 1
    is_upper_half = number % 4 >= 2
    rotation = number + offset  # This pairs each algorithm's options with other devices and activations.

    def between(low, high):
        return int(rng.integers(low, high + 1))

    def layers(depth):
        return tuple(16 * between(0, 4) + between(2, 15) for _ in range(depth))

    envs = between(2, 4) if is_odd else 1
    fields = {
        "seed": between(0, 2**32 - 1),
        "features": between(1, 40),
        "envs": envs,
        "capacity": 20 * envs,
        "batch_size": 1 if rotation % 4 == 3 else between(2, 200),
        "gamma": 0.9,
        "learning_rate": schedule(rotation, 2e-4, 2e-5),
        "actor_layers": layers(1 + number % 4),
        "critic_layers": layers(4 - number % 4),
        "activation": "tanh" if rotation % 3 == 0 else "relu",
        "normalisation": Normalisation(1.5 if is_upper_half else None, 1.5 if is_odd else None),
    }
    build = _on_policy_config if algorithm in ("ppo", "a2c") else _off_policy_config
    config = build(algorithm, fields, between, is_odd, is_upper_half)
    return Case(algorithm, list(DEVICES)[rotation % len(DEVICES)], config)


def _off_policy_config(algorithm, fields, between, is_odd, is_upper_half):
    fields |= {"tau": 0.3, "n_steps": 3 if is_odd else 1, "priorities": PRIORITIES if is_odd != is_upper_half else None}
    noise = ActionNoise(0.3, decay=0.9 if is_upper_half else 0.0)
    box = {"dimensions": between(1, 9), "noise": noise if is_odd else None}
    if algorithm == "dqn":
        return DqnConfig(**fields, choices=(between(2, 20),), masked=is_upper_half, double_q=is_odd, max_grad_norm=10)
    if algorithm == "ddpg":
        return DdpgConfig(**fields, **box)
    if algorithm == "td3":
        critics, policy_delay = 3 if is_odd else 2, 3 if is_upper_half else 2
        return Td3Config(**fields, **box, critics=critics, policy_delay=policy_delay, target_noise_clip=0.3)
    return SacConfig(
        **fields,
        **box,
        ent_coef=schedule(1, 0.4, 0.1) if is_odd and not is_upper_half else 0.4,
        target_entropy=None if is_odd and not is_upper_half else -2.5,
        critics=3 if is_upper_half else 2,
        target_update_interval=2 if is_odd else 1,
    )


def _on_policy_config(algorithm, fields, between, is_odd, is_upper_half):
    choices = {"choices": tuple(between(2, 7) for _ in range(3 if is_odd else 1)), "masked": is_odd}
    fields |= {"dimensions": between(1, 19), "log_std_init": -0.3} if is_upper_half else choices
    fields |= {"gae_lambda": 0.8, "vf_coef": 0.7, "max_grad_norm": 0.5, "orthogonal": False}
    fields["ent_coef"] = schedule(1 + is_upper_half, 0.2, 0.01) if is_odd else 0.05
    minibatches = 2.3 if algorithm == "ppo" else 1  # PPO's last minibatch is short.
    fields["capacity"] = fields["envs"] * math.ceil(fields["batch_size"] * minibatches / fields["envs"])
    if algorithm == "a2c":
        fields["batch_size"] = fields["capacity"]
        optimiser = OptimiserConfig(eps=1e-5) if is_odd == is_upper_half else RMS_PROP
        return A2cConfig(**fields, normalize_advantage=is_odd, optimiser=optimiser)
    clips = {
        "clip_range": schedule(is_upper_half, 0.3, 0.1),
        "clip_range_vf": schedule(3, 0.8, 0.5) if is_odd else None,
    }
    return PpoConfig(**fields, **clips, epochs=2, normalize_advantage=not is_odd)


def recurrent_case(number):
    """Cases 0 to 5 have each cell with each kind of critic, on every device. Case 3 explores with gSDE."""
    base = (sde_case if number == 3 else random_case)("ppo", number % 4).config
    fields = vars(base) | {
        "cell": ("lstm", "gru")[number % 2],
        "critic_memory": ("shared", "own", "none")[number % 3],
        "hidden_size": (37, 19, 5, 16, 70, 1)[number],
        "recurrent_layers": 2 if number in (1, 4) else 1,
        "actor_layers": base.actor_layers[:1],
        "critic_layers": base.critic_layers[:1],
        "batch_size": 50,
        "capacity": base.envs * math.ceil(115 / base.envs),
    }
    device = ("avx2", "threads", "gpu", "avx512", "32-lanes", "avx2")[number]
    return Case("ppo_lstm", device, RecurrentPpoConfig(**fields))


def sde_case(algorithm, number):
    case = random_case(algorithm, number)
    return case._replace(config=replace(case.config, sde=SdeConfig(round_length=7, sample_freq=3), log_std_init=-1.5))


# Its images differ in size, the second begins inside a word, and no width is a whole number of the kernels' panels.
TWO_IMAGES = encoders.CombinedShape(
    vector_size=3,
    cnns=tuple(
        CnnShape("small", image, output_dim=5) for image in (ImageShape(1, 21, 23, 1), ImageShape(2, 20, 28, 1))
    ),
    starts=(2, 486),
)


def image_config(algorithm, image=None, name="small", encoder=None, **changes):
    """The bytes of the default image do not fill their last 32-bit word."""
    cnn = encoder or CnnShape(name, image or ImageShape(3, 25, 29, 3))
    base = random_case(algorithm.replace("a3c", "a2c"), 1).config
    fields = vars(base) | {"cnn": cnn, "features": encoders.observation_words(cnn), "actor_layers": (9,)}
    fields |= {"normalisation": Normalisation(None, 1.5), "envs": 2, "capacity": 22, "critic_layers": ()}
    fields |= {"batch_size": 22 if algorithm in ("a2c", "a3c") else 9}
    config_class = A3cConfig if algorithm == "a3c" else type(base)
    return config_class(**fields | changes)


def observations(config, rng, count, scale=1):
    """Returns random observations. Each mask allows at least one option of each choice."""
    features = scale * rng.standard_normal((count, config.features), np.float32)
    features[:, config.vector_size :] = 0
    for branch in encoders.branches(config.cnn):
        features.view(np.uint8)[:, branch.pixels] = rng.integers(0, 256, (count, branch.cnn.image.size))
    masks = [rng.random((count, options)) for options in config.choices if config.masked]
    return np.hstack([features, *(mask >= np.minimum(0.5, mask.max(1, keepdims=True)) for mask in masks)])


def _allowed_actions(config, rng, obs):
    if config.dimensions:
        return rng.uniform(-1, 1, (len(obs), config.dimensions)).astype(np.float32)
    scores = rng.random((len(obs), sum(config.choices)))
    if config.masked:
        scores *= obs[:, config.features :]
    return np.column_stack([part.argmax(1) for part in np.hsplit(scores, np.cumsum(config.choices)[:-1])]).astype("f4")


def transitions(config, count, seed=5):
    """Returns [count, envs] transitions, with both terminated and truncated episodes."""
    rng, size = np.random.default_rng(seed), count * config.envs
    steps = np.zeros(size, config.transition_dtype)
    flat = flat_view(steps)
    flat["observations"] = observations(config, rng, size)
    ending = rng.choice(3, size, p=[0.7, 0.15, 0.15])  # 0 continues, 1 terminates and 2 truncates
    flat["next_observations"] = observations(config, rng, size)
    steps["rewards"] = 2 * rng.standard_normal(size)
    steps["discounts"] = np.where(ending == 1, 0, config.gamma)
    steps["continues"] = ending == 0
    steps["actions"] = _allowed_actions(config, rng, flat["observations"])
    return steps.reshape(count, config.envs)


def batch(config, scale=1):
    rng, size = np.random.default_rng(5), config.batch_size
    obs = observations(config, rng, size, scale)
    actions = _allowed_actions(config, rng, obs)
    noise = rng.standard_normal((4, size), np.float32)
    if isinstance(config, OnPolicyConfig):
        return Minibatch(obs, actions, *noise)
    discounts = rng.choice(np.array([0, 0.99], np.float32), size)
    weights = rng.random(size, np.float32)
    return Batch(obs, actions, observations(config, rng, size, scale), 2 * noise[0], discounts, weights)


def assert_close(actual, expected, tolerance=1e-5):
    """Compares two mappings of arrays, each array by the relative norm of its error."""
    assert actual.keys() == expected.keys()
    for name in expected:
        actual_array, expected_array = np.asarray(actual[name], np.float64), np.asarray(expected[name], np.float64)
        assert actual_array.shape == expected_array.shape
        assert np.linalg.norm(actual_array - expected_array) <= tolerance * np.linalg.norm(expected_array), name


def play(agent, config, steps):
    """Inserts synthetic transitions that have the agent's own actions, and returns those actions."""
    actions = []
    for step, collected in enumerate(transitions(config, steps)):
        exploration = (0, 0.5, 1)[step % 3]
        actions.append(agent.act(flat_view(collected)["observations"], step * config.envs, exploration).copy())
        collected["actions"] = actions[-1]
        agent.insert(collected)
    return np.array(actions)


def check_convolution(kernels, cnn, count, tolerance=1e-5):
    """Compares the features and gradients of the convolution kernels with torch's, on `count` random images."""
    import torch

    from triga.kernels.pytorch import networks

    rng = np.random.default_rng(3)
    size, weights = math.prod(cnn.image[:3]), cnn.initial_weights(1, 0)
    reference = networks.Cnn(cnn)
    reference.load_state_dict(networks.to_tensors(weights))

    # Rounding decides the slope of a unit that is at ReLU's kink, so an image with such a unit is drawn again.
    images = np.zeros((count, math.ceil(size / 4)), np.float32)
    margins, is_at_kink = [], np.ones(count, bool)
    for layer in reference:
        layer.register_forward_hook(lambda _, __, sums: margins.append(sums.detach().abs().flatten(1).amin(1)))
    while is_at_kink.any():
        images.view(np.uint8)[is_at_kink, :size] = rng.integers(0, 256, (is_at_kink.sum(), size))
        reference(torch.tensor(images))
        is_at_kink = torch.stack(margins[-len(reference) :]).amin(0).numpy() < 3e-6

    output_gradients = rng.standard_normal((count, cnn.width), np.float32)
    expected_features = reference(torch.tensor(images))
    expected_features.backward(torch.tensor(output_gradients))
    device_weights = kernels.new_weights()
    kernels.write(device_weights, weights)
    for _ in range(2):  # The second pass shows that nothing is left over from the first.
        features = kernels.forward(images.view(np.uint8)[:, :size], device_weights)
        kernels.backward(np.where(features > 0, output_gradients, 0), device_weights)
    actual = {"features": features, **kernels.read(kernels.gradient)}
    expected_gradients = {name: parameter.grad for name, parameter in reference.named_parameters()}
    assert_close(actual, {"features": expected_features.detach(), **expected_gradients}, tolerance)
    assert_close(kernels.read(device_weights), weights, tolerance=0)


GRAPH_CONFIGS = [
    *(random_case(algorithm, number).config for algorithm in ALGORITHMS for number in (1, 2, 3)),
    sde_case("sac", 0).config,
    sde_case("ppo", 3).config,
    image_config("dqn"),
    image_config("ppo"),
]


def check_against_eager_updates(agent, config, tolerance):
    """Trains the agent beside an eager one on the CPU, and compares them.

    There are enough rounds that every graph is replayed with other rates, noise and transitions than at its capture.
    """
    from triga.workers.backends.pytorch import create_torch_agent

    eager = create_torch_agent(config, "cpu")
    is_on_policy = isinstance(config, OnPolicyConfig)
    steps = config.capacity // config.envs if is_on_policy else 7
    for round_number in range(12):
        np.testing.assert_allclose(play(agent, config, steps), play(eager, config, steps), atol=10 * tolerance)
        for learner in (agent, eager):
            learner.learn(config.epochs * config.minibatches if is_on_policy else 3, round_number / 12)
            learner.update_target()
            if round_number == 5:
                learner.load_state(learner.state())
        actual, expected = agent.take_statistics(), eager.take_statistics()
        assert actual.keys() == expected.keys()
        actual_values = [actual[name] for name in expected]
        np.testing.assert_allclose(actual_values, list(expected.values()), 10 * tolerance, tolerance)
    actual, expected = agent.state(), eager.state()
    # A graph has its schedules' values in float32. A single first moment can be near zero, where that rounding shows.
    for name in [name for name, array in expected.items() if name.startswith("first_moment.") and array.size == 1]:
        np.testing.assert_allclose(actual.pop(name), expected.pop(name), tolerance, tolerance / 1000)
    assert_close(actual, expected, tolerance)
