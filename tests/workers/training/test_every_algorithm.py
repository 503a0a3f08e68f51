"""Every algorithm in whole runs, on both back ends."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import triga
from tests import environments
from tests.marks import long
from triga.core import checkpoints

REPLAY = {"learning_rate": 3e-3, "gamma": 0.1, "net_arch": [32], "batch_size": 32}
NOISY = {**REPLAY, "noise_type": "normal", "noise_std": 0.5}
ROLLOUT = {"gamma": 0.1, "net_arch": [32], "n_envs": 4, "n_steps": 8}
SETTINGS = {
    "dqn": {**REPLAY, "train_freq": 1, "target_update_interval": 50, "prioritized_replay": True, "n_steps": 2},
    "ddpg": {**NOISY, "net_arch": {"pi": [], "qf": [64, 64]}, "prioritized_replay": True},
    "td3": {**NOISY, "net_arch": {"pi": [16], "qf": [32]}},
    "sac": {**REPLAY, "ent_coef": "auto_0.05", "normalize": True},
    "ppo": {**ROLLOUT, "learning_rate": "lin_1e-2", "batch_size": 16, "n_epochs": 3, "normalize": True},
    "a2c": {**ROLLOUT, "learning_rate": "lin_5e-3", "normalize_advantage": True},
}
USUAL_ACTIONS = {"dqn": "Discrete", "ddpg": "Box", "td3": "Box", "sac": "Box", "ppo": "Centred", "a2c": "MultiDiscrete"}
CASES = [*USUAL_ACTIONS.items(), ("ppo", "MultiBinary"), long("ppo", "MultiDiscrete"), long("a2c", "Centred")]


@pytest.mark.parametrize(("algorithm", "kind"), CASES)
def test_it_learns_and_its_saved_policy_acts_alike(train, algorithm, kind):
    steps = 3200 if algorithm in ("ppo", "a2c") else 1200
    settings = SETTINGS[algorithm] | ({"learning_starts": 400} if algorithm in ("ddpg", "td3") else {})
    settings |= {"log_std_init": -1} if kind == "Centred" else {}
    outcome = train("Aim-v0", steps, algorithm, spec={"env_kwargs": {"actions": kind}}, **settings)
    assert outcome.ended.eval_mean > 8.3, outcome.ended  # the best constant action gets at most 5.5
    policy, env = triga.load(outcome.folder), environments.Aim(kind)
    for bit, answer in enumerate(env.answers):
        action = policy.predict(np.full(4, 2 * bit - 1))
        assert env.action_space.contains(action)
        assert np.abs(action - np.array(answer)).mean() < 0.3


DIAGNOSTICS = {
    "dqn": "loss q_mean grad_norm",
    **dict.fromkeys(("ddpg", "td3"), "critic_loss actor_loss q_mean critic_grad_norm actor_grad_norm"),
    "sac": "critic_loss actor_loss q_mean critic_grad_norm actor_grad_norm entropy ent_coef",
    "ppo": "loss value_loss policy_gradient_loss entropy_loss approx_kl clip_fraction explained_variance grad_norm",
    "a2c": "loss value_loss policy_loss entropy_loss explained_variance grad_norm",
}


def scripted_for(scripted, algorithm, **arguments):
    return scripted(action_space=environments.Aim.ACTIONS[USUAL_ACTIONS[algorithm]][0], **arguments)


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_a_resumed_run_ends_like_one_that_was_never_stopped(train, scripted, algorithm, backend):
    """Exactly on the same back end, and nearly on the other. It stops between episodes, and within a rollout."""
    env, settings = scripted_for(scripted, algorithm), SETTINGS[algorithm]

    def resumed(on):
        folder = train(env, 160, algorithm, stop_at=140, spec={"log_every": 20}, **settings).folder
        return train(env, 160, algorithm, folder=folder, spec={"log_every": 20, "backend": on}, **settings)

    whole = train(env, 160, algorithm, spec={"log_every": 20}, **settings)
    for name in ("rollout/ep_rew_mean", "rollout/ep_len_mean", "eval/mean_reward", "eval/mean_ep_length"):
        assert set(whole.curve(name).values()) == {5}
    assert {f"train/{name}" for name in DIAGNOSTICS[algorithm].split()} <= whole.curves().keys()
    np.testing.assert_equal(resumed(backend).checkpoint.arrays, whole.checkpoint.arrays)
    elsewhere = resumed("torch" if backend == "opencl" else "opencl")
    assert elsewhere.curves().keys() == whole.curves().keys()
    loss = "train/critic_loss" if "train/critic_loss" in whole.curves() else "train/loss"
    assert elsewhere.curve(loss)[160] == pytest.approx(whole.curve(loss)[160], rel=1e-2)


@pytest.mark.parametrize("algorithm", SETTINGS)
def test_one_seed_twice_gives_identical_curves_whatever_is_evaluated(train, algorithm):
    def run(seed, every):
        spec = {"env_kwargs": {"actions": USUAL_ACTIONS[algorithm]}, "log_every": 32, "evaluation": {"every": every}}
        return train("Aim-v0", 128, algorithm, seed=seed, spec=spec, **SETTINGS[algorithm])

    first, again, busy, other = run(1, 0), run(1, 0), run(1, 32), run(2, 0)
    assert first.curves() == again.curves() != other.curves()
    np.testing.assert_equal(busy.checkpoint.arrays, first.checkpoint.arrays)  # the normaliser too


def test_parallel_environments_get_different_seeds(train):
    stored = train("CartPole-v1", 8, n_envs=2, spec={"native_env": False}).checkpoint.arrays
    assert len(np.unique(stored["replay.observations"][:2], axis=0)) == 2


def test_an_on_policy_run_finishes_its_rollout(train):
    ended = train("Aim-v0", 40, "ppo", spec={"env_kwargs": {"actions": "Centred"}}, **SETTINGS["ppo"]).ended
    assert (ended.state, ended.steps, ended.updates) == ("finished", 64, 12)


def test_short_episodes_do_not_count_more_often_in_evaluation(train, scripted):
    def alternate(env, values):
        if values["terminated"]:
            env.length = 11 - env.length

    spec = {"evaluation": {"every": 20, "episodes": 10}}
    outcome = train(scripted(length=1, edit=alternate), 40, n_envs=2, spec=spec)
    assert outcome.curve("eval/mean_ep_length") == {20: 5.5, 40: 5.5}


def test_a_squashed_output_of_zero_acts_as_the_middle_of_the_box(train, scripted):
    still = {**SETTINGS["td3"], "noise_type": None, "noise_std": None, "learning_starts": 0, "gradient_steps": 0}
    env = scripted_for(scripted, "td3")
    path = train(env, 5, "td3", **still).folder / checkpoints.POLICY
    saved = checkpoints.load(path)
    checkpoints.save(path, saved._replace(arrays={name: 0 * array for name, array in saved.arrays.items()}))
    train(env, 5, "td3", spec={"init_from": str(path)}, **still)
    assert np.array(scripted.made[-1].actions).tolist() == [[4, -0.5]] * 20  # in training, and in evaluation


@pytest.mark.parametrize("algorithm", ["sac", "td3", "ddpg"])
@pytest.mark.parametrize("high", [np.inf, np.finfo(np.float32).max])
def test_unbounded_actions_are_refused_where_they_would_be_squashed(train, scripted, algorithm, high):
    ended = train(scripted(action_space=spaces.Box(0, high, (2,))), 5, algorithm).ended
    assert (ended.cause, ended.steps) == ("refused", 0)
    assert "unbounded" in ended.reason


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=3),
        spaces.Box(0, 255, (2, 2, 1), np.uint8),
        spaces.Box(-np.inf, np.array([[1, np.inf], [2, 3]]), dtype=np.float64),
        spaces.Tuple(
            [
                spaces.Box(-5, 5, (), np.int64),
                spaces.Dict([((1, 2), spaces.Discrete(2)), ("a", spaces.MultiBinary([1]))]),
            ]
        ),
    ],
    ids=["Discrete", "image", "Box", "nested"],
)
def test_any_observations_train_and_come_back_with_the_policy(train, scripted, space):
    space.seed(0)
    outcome = train(scripted(observation_space=space, observe=lambda step: space.sample()), 120)
    assert np.abs(outcome.checkpoint.arrays["replay.observations"]).max() <= 10  # bytes are scaled
    policy = triga.load(outcome.folder / checkpoints.BEST)
    assert str(policy.observation_space).replace("'(1, 2)'", "(1, 2)") == str(space)
    assert policy.predict(space.sample()) in (0, 1)
    with pytest.raises(ValueError, match="predict was given an observation"):
        policy.predict([1, 2, 3])


@pytest.mark.parametrize(
    ("algorithm", "source"), [("dqn", "method"), long("dqn", "info"), ("ppo", "observation"), ("ppo", "info")]
)
def test_masked_actions_are_never_taken_and_the_best_open_one_is_learnt(train, algorithm, source):
    outcome = train("Doors-v0", 1600, algorithm, spec={"env_kwargs": {"source": source}}, **SETTINGS[algorithm])
    assert outcome.ended.eval_mean == 10, outcome.ended
    policy, mask = triga.load(outcome.folder), np.array([1, 0, 1, 0])
    assert (policy.predict({"action_mask": mask}) if source == "observation" else policy.predict(mask, mask)) == 2


@pytest.mark.parametrize(
    ("env_kwargs", "masks", "message"),
    [
        ({"spoil": [0, 0, 0, 0]}, "auto", "allows nothing"),
        ({"spoil": [1, 1]}, "auto", "not 4 flags"),
        ({"spoil": [0, -1e9, 0, 0]}, "auto", "not 4 flags"),
        ({}, False, "that door is shut"),
        ({"source": "nowhere"}, True, "action_masks: The environment gives none"),
    ],
)
def test_a_faulty_or_absent_mask_is_named(train, env_kwargs, masks, message):
    assert message in train("Doors-v0", spec={"env_kwargs": env_kwargs}, action_masks=masks).ended.reason


def test_the_normaliser_travels_with_the_policy(train, backend):
    """The answer lies in a small difference on a large offset, which only the normaliser brings out."""
    shifted = lambda: gymnasium.wrappers.TransformObservation(environments.Aim("Centred"), lambda x: 500 + x, None)  # noqa: E731
    gymnasium.register(f"Shifted{backend}-v0", shifted, max_episode_steps=10)
    outcome = train(f"Shifted{backend}-v0", 3200, "ppo", **SETTINGS["ppo"])
    for path in (outcome.folder / checkpoints.POLICY, checkpoints.checkpoints_in(outcome.folder)[0]):
        policy = triga.load(path)
        assert policy.predict(np.full(4, 501)) == pytest.approx([0.5, -0.5], abs=0.25)
        assert policy.predict(np.full(4, 499)) == pytest.approx([-0.5, 0.5], abs=0.25)


def test_init_from_starts_with_another_runs_weights_and_a_fresh_optimiser(train):
    spec, settings = {"env_kwargs": {"actions": "Discrete"}}, SETTINGS["dqn"]
    first = train("Aim-v0", 400, spec=spec, **settings)
    second = train("Aim-v0", 10, seed=2, spec={**spec, "init_from": str(first.folder)}, **settings)
    learnt, arrays = first.checkpoint.arrays["online.actor.0.weight"], second.checkpoint.arrays
    np.testing.assert_equal([arrays["online.actor.0.weight"], arrays["target.actor.0.weight"]], [learnt, learnt])
    assert (second.ended.eval_mean, arrays["steps"][0], arrays["first_moment.actor.0.weight"].any()) == (10, 0, False)

    def refusal(algorithm="dqn", source=first.folder, **changes):
        return train("Aim-v0", 10, algorithm, spec={**spec, "init_from": str(source)}, **changes).ended.reason

    assert "of shape (32,) in the file, and of shape (64,) in this spec" in refusal()
    assert "activation_fn relu" in refusal(activation_fn="tanh")
    assert "weights of dqn, which a2c cannot use" in refusal("a2c")
    assert "no policy or checkpoint" in refusal(source="~nobody-at-all/absent")


@pytest.mark.parametrize("every", [0, 20])
def test_evaluation_has_its_own_env_kwargs(train, every):
    def run(env_kwargs):
        evaluation = {"every": every, "env_kwargs": env_kwargs}
        return train("Echo-v0", 40, spec={"env_kwargs": {"max_episode_steps": 4}, "evaluation": evaluation})

    outcome = run({"max_episode_steps": 7})
    assert set(outcome.curve("rollout/ep_len_mean").values()) == {4}
    assert set(outcome.curve("eval/mean_ep_length").values()) == {7}
    ended = run({"colour": "red"}).ended
    assert (ended.cause, ended.steps, ended.reason.split(":")[0]) == ("refused", 0, "evaluation.env_kwargs")


def test_a_simulator_with_one_licence_can_be_evaluated_with_other_arguments(train):
    outcome = train("Licensed-v0", 20, spec={"evaluation": {"every": 0, "env_kwargs": {"max_episode_steps": 3}}})
    assert outcome.curve("eval/mean_ep_length") == {20: 3}
    assert "hyperparameters.n_envs: This needs another instance" in train("Licensed-v0", n_envs=2).ended.reason


@pytest.mark.parametrize("algorithm", ["sac", "ppo"])
def test_a_run_that_diverges_fails_and_says_so(train, algorithm):
    spec = {"env_kwargs": {"actions": USUAL_ACTIONS[algorithm]}}
    ended = train("Aim-v0", 600, algorithm, spec=spec, **SETTINGS[algorithm] | {"learning_rate": 1e30}).ended
    assert (ended.state, ended.cause) == ("failed", "diverged")
