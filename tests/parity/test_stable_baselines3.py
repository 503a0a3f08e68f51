"""Whole runs of Triga and Stable-Baselines3, with the same first weights and the same random numbers.

Each side acts in its own copies of the environment, so a difference in any action, transition, batch or schedule
shows in the weights. They are compared after every round.
"""

import numpy as np
import pytest

from tests.workers.conftest import make_train_function
from triga.core.spec import parse_spec
from triga.workers.training.drivers.fused import FusedLoop

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")]

SEED = 3
TOLERANCE = 2e-3  # of the distance that an array has moved from its first values
REPLAY = {"net_arch": [24, 24], "batch_size": 16, "learning_starts": 40, "buffer_size": 120, "learning_rate": 1e-3}
DQN = REPLAY | {"exploration_fraction": 0.6, "exploration_final_eps": 0.1, "target_update_interval": 25}
ROLLOUT = {"net_arch": [24, 24], "ent_coef": 0.01}
SDE = {"use_sde": True, "sde_sample_freq": 3}
# Each case is an algorithm, environment, steps and hyperparameters.
CASES = {
    "dqn": ("dqn", "CartPole-v1", 320, DQN | {"train_freq": 8, "gradient_steps": 3}),
    "dqn-3-envs": (
        "dqn",
        "Acrobot-v1",
        360,
        DQN | {"n_envs": 3, "n_steps": 3, "tau": 0.5, "max_grad_norm": 0.3, "learning_rate": "lin_1e-3"},
    ),
    "ddpg": (
        "ddpg",
        "Pendulum-v1",
        150,
        REPLAY | {"train_freq": [1, "episode"], "gradient_steps": -1, "noise_type": "ornstein-uhlenbeck"},
    ),
    "td3": (
        "td3",
        "Pendulum-v1",
        200,
        REPLAY
        | {"n_envs": 2, "train_freq": 5, "gradient_steps": 3, "noise_type": "normal", "tau": 0.05}
        | {"target_policy_noise": 0.6, "normalize": {"norm_obs": False}},
    ),
    "sac": ("sac", "Pendulum-v1", 160, REPLAY | {"tau": 0.05, "normalize": True}),
    "sac-sde": ("sac", "Pendulum-v1", 160, REPLAY | SDE | {"n_envs": 2, "train_freq": 8, "gradient_steps": 8}),
    "ppo": (
        "ppo",
        "CartPole-v1",
        330,
        ROLLOUT
        | {"n_envs": 2, "n_steps": 33, "batch_size": 20, "n_epochs": 4, "learning_rate": 4e-3, "target_kl": 0.004}
        | {"clip_range": "lin_0.2", "clip_range_vf": 0.3},
    ),
    "ppo-sde": ("ppo", "Pendulum-v1", 300, ROLLOUT | SDE | {"n_envs": 2, "n_steps": 32, "batch_size": 16}),
    "a2c": ("a2c", "CartPole-v1", 290, ROLLOUT | {"n_envs": 4, "gae_lambda": 0.9}),
    "dqn-sgd-elu": (
        "dqn",
        "CartPole-v1",
        200,
        DQN | {"activation_fn": "elu", "optimizer_class": "sgd", "optimizer_kwargs": {"momentum": 0.9}},
    ),
    "td3-adamw-mish": ("td3", "Pendulum-v1", 100, REPLAY | {"activation_fn": "mish", "optimizer_class": "adamw"}),
    "ppo-adam-gelu": (
        "ppo",
        "CartPole-v1",
        128,
        ROLLOUT | {"n_steps": 64, "activation_fn": "gelu", "optimizer_kwargs": {"betas": [0.5, 0.9]}},
    ),
    "a2c-tf-like": (
        "a2c",
        "CartPole-v1",
        150,
        ROLLOUT | {"optimizer_class": "rmsprop_tf_like", "optimizer_kwargs": {"eps": 1e-5}, "learning_rate": 0.01},
    ),
    "a2c-box": ("a2c", "Pendulum-v1", 150, ROLLOUT | {"normalize_advantage": True, "normalize": True}),
}
MODES = {"torch": ("torch", False), "opencl": ("opencl", False), "compiled-env": ("opencl", True)}


@pytest.fixture
def compare(cpu, tmp_path, monkeypatch):
    """Trains both, asserts that they agree after each round, and returns Triga's outcome and the reference."""
    from tests.parity.sb3_reference import Sb3Reference

    def run(algorithm, env, steps, settings, mode, reference_settings=()):
        backend, native_env = MODES[mode]
        fields = {"env_kwargs": {"max_episode_steps": 25}, "evaluation": {"every": 0, "episodes": 4}}
        document = {"env": env, "algorithm": algorithm, "steps": steps, **fields}
        reference = Sb3Reference(
            parse_spec(document | {"hyperparameters": settings | dict(reference_settings)}).model_dump(), SEED
        )
        states, advance = {}, FusedLoop.advance

        def advance_and_record(loop, *arguments, **keywords):
            states.setdefault(0, loop._agent.state())
            advance(loop, *arguments, **keywords)
            states[loop._progress.step] = loop._agent.state()

        monkeypatch.setattr(FusedLoop, "advance", advance_and_record)
        fields |= {"native_env": native_env, "log_every": reference.n_envs}
        outcome = make_train_function(cpu, backend, tmp_path)(env, steps, algorithm, seed=SEED, spec=fields, **settings)
        assert outcome.ended.state == "finished", outcome.ended

        def after_round(step):
            if step > outcome.ended.steps:
                return
            assert states[step]["steps"][0] == reference.updates, f"The updates differ at step {step}."
            sb3_weights = reference.weights()
            assert sb3_weights.keys() == {name for name in states[0] if name.startswith(("online.", "target."))}
            for name, expected in sb3_weights.items():
                moved = np.linalg.norm(expected - states[0][name])
                rounding = 1e-6 * np.linalg.norm(expected)
                error = np.linalg.norm(states[step][name] - expected)
                assert error <= TOLERANCE * moved + rounding, f"{name} differs at step {step}."

        reference.load_weights(states[0])
        if native_env:
            reference.start_episodes_as_the_kernel_does()
        else:
            reference.start_episodes_as_gymnasium_does()
        with monkeypatch.context() as patch:
            reference.share_random_numbers(patch)
            if reference.normalises_observations:
                reference.count_observations_when_acting(patch)
            reference.learn(after_round)
        return outcome, reference

    return run


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_a_run_matches_stable_baselines3(compare, case, mode):
    outcome, reference = compare(*CASES[case], mode)
    ended, model = outcome.ended, reference.model
    assert (ended.steps, ended.updates) == (model.num_timesteps, reference.updates)
    assert ended.updates >= 15
    returns = [episode["r"] for episode in model.ep_info_buffer]
    assert outcome.curve("rollout/ep_rew_mean")[ended.steps] == pytest.approx(np.mean(returns), rel=1e-4)
    assert ended.eval_mean == pytest.approx(reference.evaluate(ended.steps), rel=1e-4)


def test_ppo_ends_some_rounds_early_in_that_comparison(compare):
    outcome, _ = compare(*CASES["ppo"], "torch")
    assert outcome.ended.updates < 5 * 4 * 4


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("dqn", {"target_update_interval": 26}),
        ("dqn", {"exploration_final_eps": 0.2}),
        ("dqn", {"learning_starts": 39}),
        ("dqn", {"buffer_size": 121}),
        ("dqn", {"gamma": 0.9}),
        ("ddpg", {"noise_std": 0.2}),
        ("td3", {"target_noise_clip": 0.1}),
        ("sac", {"tau": 0.051}),
        ("ppo", {"gae_lambda": 0.94}),
        ("a2c", {"ent_coef": 0.02}),
    ],
    ids=str,
)
def test_the_comparison_notices_a_small_difference(compare, case, change):
    with pytest.raises(AssertionError, match=r"differs? at step"):
        compare(*CASES[case], "torch", change)


def test_stable_baselines3_finishes_a_round_that_triga_stops_in(compare):
    algorithm, env, _, settings = CASES["dqn"]
    outcome, reference = compare(algorithm, env, 323, settings, "torch")
    assert (outcome.ended.steps, reference.model.num_timesteps) == (323, 328)
    assert reference.updates - outcome.ended.updates == settings["gradient_steps"]
