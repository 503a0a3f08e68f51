"""Training with HER."""

from collections import Counter
from functools import reduce
from operator import or_

import gymnasium
import numpy as np
import pytest
import stable_baselines3
from gymnasium.utils.env_checker import check_env
from stable_baselines3.her import GoalSelectionStrategy

import triga.sb3
from tests.goal_envs import Camera, Line, register
from tests.marks import long
from tests.webapp.scheduling.factories import profiled_device, workload
from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.core.protocol import ProfileRequest
from triga.core.spec import parse_spec
from triga.interop import policy_files
from triga.interop.sb3.exporting import to_sb3
from triga.kernels.replay.hindsight import HindsightReplay
from triga.webapp.scheduling.placement.composer import compose
from triga.webapp.scheduling.placement.types import LinkSpeeds, ProfiledPool
from triga.workers.daemon.profiling import operation_timings, profiler
from triga.workers.envs.bit_flipping import BitFlipping
from triga.workers.training import replay_files

BITS = "triga/BitFlipping-v0"
HER = {"replay_buffer_class": "HerReplayBuffer"}
DQN = {"net_arch": [64], "learning_rate": 1e-2, "batch_size": 128, "gamma": 0.8, "target_update_interval": 160}
DQN |= {"n_envs": 8, "train_freq": 1}
TINY = {"net_arch": [8], "batch_size": 10, "learning_starts": 20, "train_freq": 10, "gradient_steps": 2}
only_torch = pytest.mark.parametrize("backend", ["torch"])
only_opencl = pytest.mark.parametrize("backend", ["opencl"])


def bits(count, **arguments):
    return {"env_kwargs": {"bits": count, **arguments}, "evaluation": {"every": 0, "episodes": 30}}


def success_rate(run):
    assert run.ended.state == "finished", run.ended
    return list(run.curve("eval/success_rate").values())[-1]


@pytest.fixture
def batches(monkeypatch):
    """Collects every batch that HER samples."""
    found, sample = [], HindsightReplay.sample

    def sample_and_record(replay, *arguments):
        transitions = sample(replay, *arguments)
        found.append(transitions.copy())
        return transitions

    monkeypatch.setattr(HindsightReplay, "sample", sample_and_record)
    return found


def require_rewards_of_line(batches, cost=0):
    """The columns of a Line's observation are its achieved goal, its one-hot action, and its desired goal."""
    samples = np.concatenate(batches)
    after = samples["next_observations"]
    missed = (after[:, :2] != after[:, 4:]).any(1)
    np.testing.assert_array_equal(samples["rewards"], -1.0 * missed - cost * samples["actions"][:, 0])
    assert (np.abs(after[:, 4]) != 2).any(), "Only a relabelled goal is at another position."


def test_bit_flipping_is_solved_with_her(train):
    assert success_rate(train(BITS, 6400, spec=bits(12), **DQN, **HER)) >= 0.8


@only_opencl
def test_bit_flipping_is_not_solved_without_relabelling(train):
    run = train(BITS, 6400, spec=bits(12), **DQN, **HER, replay_buffer_kwargs={"n_sampled_goal": 0})
    assert success_rate(run) <= 0.2


@only_torch
@pytest.mark.parametrize("algorithm", ["ddpg", "td3", "sac", "tqc", "crossq"])
def test_every_continuous_algorithm_takes_relabelled_batches(train, batches, algorithm):
    run = train(BITS, 40, algorithm, spec=bits(3, continuous=True), **TINY, **HER)
    assert (run.ended.state, run.ended.updates, len(np.concatenate(batches))) == ("finished", 4, 40)


@pytest.mark.long
@only_opencl
def test_sac_learns_with_her(train):
    settings = {"net_arch": [64, 64], "learning_rate": 3e-3, "batch_size": 64, "gamma": 0.5, "train_freq": 2}
    assert success_rate(train(BITS, 8000, "sac", spec=bits(6, continuous=True), **settings, **HER)) >= 0.8


@pytest.mark.long
@only_opencl
def test_both_back_ends_make_the_same_updates_with_normalize(train):
    settings = DQN | HER | {"normalize": True, "gradient_steps": 2, "exploration_final_eps": 1, "learning_rate": 1e-3}
    runs = [train(BITS, 240, spec=bits(12) | {"backend": backend}, **settings) for backend in ("opencl", "torch")]
    kernel, reference = (run.checkpoint.arrays for run in runs)
    assert runs[0].ended.updates == 36
    for name in kernel:
        np.testing.assert_allclose(kernel[name], reference[name], atol=1e-4, err_msg=name)


@only_torch
@pytest.mark.parametrize(
    "placement",
    [{}, {"roles": "actor actor@far"}, long({"spec": {"env_processes": 2}})],
    ids=["fused", "split", "procs"],
)
def test_each_steps_info_reaches_compute_reward_also_after_a_resume(train, batches, placement):
    settings = TINY | HER | placement | {"n_envs": 2, "replay_buffer_kwargs": {"copy_info_dict": True}}
    paused = train("tests.goal_envs:Costly-v0", 200, stop_at=106, **settings)
    assert paused.ended.state == "stopped", paused.ended
    require_rewards_of_line(batches, cost=10)
    batches.clear()
    resumed = train("tests.goal_envs:Costly-v0", 200, folder=paused.folder, **settings)
    assert (resumed.ended.state, resumed.ended.updates) == ("finished", 18), resumed.ended
    require_rewards_of_line(batches, cost=10)


@only_torch
def test_a_resumed_run_keeps_its_segments_and_its_open_episodes(train, batches, monkeypatch):
    monkeypatch.setattr(replay_files, "SMALL_REPLAY_BYTES", 0)
    monkeypatch.setattr(replay_files, "MIN_SEGMENT_BYTES", 0)
    env, settings = register(Line), TINY | HER | {"n_envs": 2, "buffer_size": 48}
    paused = train(env, 100, stop_at=66, **settings)
    assert paused.checkpoint.metadata["segments"]
    assert (paused.checkpoint.arrays["replay.filled"], len(paused.checkpoint.arrays["replay.open.rewards"])) == (45, 6)
    saved = train(env, 100, folder=paused.folder, **settings).checkpoint.arrays
    assert (saved["replay.written"], len(saved["replay.open.rewards"])) == (96, 4)
    require_rewards_of_line(batches)
    refused = train(env, 120, folder=paused.folder, **settings | {"replay_buffer_class": "ReplayBuffer"})
    assert "The file has a HerReplayBuffer, and the spec gives a ReplayBuffer" in refused.ended.reason


@pytest.mark.parametrize("backend", ["torch", long("opencl")])
def test_goals_beside_a_camera_are_relabelled_and_resumed(train, batches):
    env = register(Camera)
    paused = train(env, 50, stop_at=33, **TINY, **HER)
    assert train(env, 50, folder=paused.folder, **TINY, **HER).ended.updates == 6
    require_rewards_of_line(batches)
    samples = np.concatenate(batches)
    np.testing.assert_array_equal(samples["next_image0"][:, 0, 0, 0], 100 + samples["next_observations"][:, 0])


class Simulator(Line):
    """It allows one instance at a time, and may need that to be open for compute_reward."""

    instances = 0

    def __init__(self, needs_connection=False):
        super().__init__()
        assert not Simulator.instances, "The licence is in use."
        Simulator.instances += 1
        self.needs_connection, self.is_open = needs_connection, True

    def compute_reward(self, achieved, desired, info):
        assert self.is_open or not self.needs_connection, "It is not connected."
        return super().compute_reward(achieved, desired, info)

    def close(self):
        Simulator.instances -= self.is_open
        self.is_open = False


@only_torch
def test_a_simulator_that_allows_one_instance_trains_or_is_refused(train):
    env, connected = register(Simulator), {"env_kwargs": {"needs_connection": True}}
    assert train(env, 40, spec=connected, **TINY, **HER).ended.updates == 4
    refused = train(env, 40, spec=connected | {"env_processes": 1}, **TINY, **HER).ended
    assert (refused.cause, "which is closed" in refused.reason) == ("refused", True)


@only_torch
def test_a_compute_reward_that_fails_later_is_blamed_and_the_run_is_saved(train):
    class Failing(Line):
        resets = 0

        def reset(self, **arguments):
            self.resets += 1
            return super().reset(**arguments)

        def compute_reward(self, achieved, desired, info):
            return super().compute_reward(achieved, desired, info) + (np.inf if self.resets > 12 else 0)

    run = train(register(Failing), 200, **TINY, **HER)
    assert (run.ended.state, "compute_reward of the environment" in run.ended.reason) == ("failed", True)
    assert run.checkpoint.metadata["step"] == run.ended.steps > 20


@pytest.mark.long
@only_opencl
def test_a_split_run_learns(train):
    run = train(BITS, 9600, spec=bits(12), roles="actor actor", **DQN, **HER)
    assert success_rate(run) >= 0.8


@pytest.mark.parametrize(
    ("settings", "spec", "error"),
    [
        ({"n_steps": 3}, {}, "n_steps: HER needs n_steps: 1"),
        ({"prioritized_replay": True}, {}, "prioritized_replay: HER samples uniformly"),
        ({"replay_buffer_class": "Mine"}, {}, "replay_buffer_class: Must be"),
        ({"replay_buffer_class": "ReplayBuffer", "replay_buffer_kwargs": {"n_sampled_goal": 2}}, {}, "no effect"),
        ({"replay_buffer_kwargs": {"max_info_bytes": 64}}, {}, "max_info_bytes: This has no effect"),
        ({"replay_buffer_kwargs": {"goal_selection_strategy": "random"}}, {}, "goal_selection_strategy: Must be"),
        ({"replay_buffer_kwargs": {"handle_timeout_termination": False}}, {}, "always bootstraps"),
        ({"replay_buffer_kwargs": "dict(n_sampled_goal=len('ab'))"}, {}, "Must be a mapping"),
        ({}, {"placement": {"replay": {"count": 2}}}, "placement.replay: HER's replay stays with the learner"),
        ({}, {"placement": {"learner": {"count": 2}}}, "only one learner"),
        ({}, {"together": True, "seeds": [1, 2]}, "together: .*HER needs one in Python"),
        ({}, {"env_processes": 1, "curriculum": {"attribute": "a", "values": [1, 2], "steps": 5}}, "current level"),
    ],
)
def test_what_cannot_work_with_her_is_refused(settings, spec, error):
    with pytest.raises(BadInput, match=error):
        parse_spec({"env": BITS, "algorithm": "dqn", "steps": 10, "hyperparameters": HER | settings, **spec})


def test_the_zoos_notation_resolves_to_a_spec_that_is_read_again():
    kwargs = "dict( goal_selection_strategy='episode', n_sampled_goal=2, )"
    settings = HER | {"policy": "MultiInputPolicy", "replay_buffer_kwargs": kwargs}
    spec = parse_spec({"env": BITS, "algorithm": "sac", "steps": 10, "hyperparameters": settings})
    expected = {"n_sampled_goal": 2, "goal_selection_strategy": "episode", "copy_info_dict": False}
    assert spec.hyperparameters["replay_buffer_kwargs"] == expected
    assert parse_spec(spec.model_dump()) == spec


@only_torch
def test_her_travels_in_stable_baselines3s_files_in_both_directions(train, tmp_path):
    arguments = {"n_sampled_goal": 2, "goal_selection_strategy": "final", "copy_info_dict": True}
    run = train(BITS, 30, spec=bits(3), **TINY, **HER, replay_buffer_kwargs=arguments)
    path = tmp_path / "model.zip"
    path.write_bytes(to_sb3(checkpoints.load(run.folder / checkpoints.POLICY)).model)
    model = stable_baselines3.DQN.load(path, BitFlipping(3), buffer_size=100).learn(30)
    buffer = model.replay_buffer
    assert (buffer.n_sampled_goal, buffer.goal_selection_strategy) == (2, GoalSelectionStrategy.FINAL)

    model.replay_buffer_kwargs["goal_selection_strategy"] = GoalSelectionStrategy.FINAL
    model.save(path)
    imported = policy_files.load(path, "").metadata["spec"]["hyperparameters"]
    assert imported["replay_buffer_kwargs"] == arguments | {"max_info_bytes": 512}
    assert triga.sb3.DQN.load(path, BitFlipping(3)).replay_buffer.goal_selection_strategy is GoalSelectionStrategy.FINAL
    assert train(BITS, 30, spec=bits(3) | {"init_from": str(path)}, **TINY, **HER).ended.state == "finished"


def test_the_bit_flipping_environment_passes_gymnasiums_check():
    env = gymnasium.make(BITS, bits=4).unwrapped
    check_env(env, skip_render_check=True)
    observation, _ = env.reset(seed=0)
    steps = [env.step(bit) for bit in np.flatnonzero(observation["achieved_goal"] != observation["desired_goal"])]
    assert [step[1:3] for step in steps] == [(-1, False)] * (len(steps) - 1) + [(0, True)]


@only_torch
def test_a_plug_in_gets_her_from_its_base_class(train, batches, plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)
    assert train(register(Line), 40, "qrdqn", **TINY, **HER).ended.updates == 4
    require_rewards_of_line(batches)


def test_the_composer_splits_off_actors_but_no_replay_or_learner_and_no_board_is_asked_for():
    devices = [profiled_device(f"{host}/cpu", env=0.05, learn=0.02) for host in "ab"]

    def role_counts(settings):
        placements = compose(workload(hyperparameters=settings), ProfiledPool(devices, LinkSpeeds()), 64).placements
        return reduce(or_, (Counter(placed.role for placed in placement.roles) for placement in placements))

    plain, with_her = role_counts({}), role_counts(HER)
    assert plain["replay"]
    assert (with_her["replay"], with_her["learner"], with_her["actor"] > 1) == (0, 1, True)
    assert "HER" in workload(hyperparameters=HER).shapes.fpga_requirements.obstacle


@pytest.mark.long
def test_a_profile_times_updates_with_their_relabelling(cpu, batches, monkeypatch):
    monkeypatch.setattr(operation_timings, "MEASURE_SECONDS", 0.02)
    spec = parse_spec({"env": BITS, "algorithm": "dqn", "steps": 1000, "hyperparameters": DQN | HER, **bits(12)})
    profile = profiler.profile(ProfileRequest(spec=spec, device=cpu))
    assert (profile.problem, set(profile.costs)) == ("", {"opencl", "torch"})
    assert all(costs.alone.learn_with_replay for costs in profile.costs.values())
    assert batches


def test_a_bit_flipping_frame_shows_the_goal_above_the_present_bits():
    env = BitFlipping(bits=8, render_mode="rgb_array")
    observation, _ = env.reset(seed=0)
    corners = env.render()[::48, ::64, 0] > 128
    assert corners.tolist() == [observation["desired_goal"].tolist(), observation["achieved_goal"].tolist()]
