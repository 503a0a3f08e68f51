"""Whole runs whose replay is saved in segments: killed, trained further, damaged, and moved between placements."""

import json
import shutil
import signal

import numpy as np
import pytest

import triga
from tests import harness
from tests.workers.training.drivers.test_batched import job_for, train_batched
from tests.workers.training.test_failures_and_resuming import COMPILED_CASES
from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.core.protocol import Saved
from triga.kernels.replay.layout import rediscount
from triga.workers.training import replay_files

only_opencl = pytest.mark.parametrize("backend", ["opencl"])
OFTEN = {"log_every": 30, "checkpoint_seconds": 0}
FIELDS = ("observations", "actions", "next_observations", "rewards", "discounts", "continues")
OLD = harness.ROOT / "tests/releases/checkpoints-0.1.0"


@pytest.fixture
def small_segments(monkeypatch):
    """Some tens of transitions fill a segment."""
    monkeypatch.setattr(replay_files, "SMALL_REPLAY_BYTES", 2000)
    monkeypatch.setattr(replay_files, "MIN_SEGMENT_BYTES", 2000)


def train_compiled(train, algorithm="dqn", steps=900, log_every=30, **changes):
    env, settings = COMPILED_CASES[algorithm]
    spec = OFTEN | {"native_env": True, "log_every": log_every}
    return train(env, steps, algorithm, spec=spec, net_arch=[16], **settings | changes)


def newest(folder):
    return checkpoints.load(checkpoints.checkpoints_in(folder)[0])


def transitions_in(arrays, prefix="replay."):
    dtype = [(name, arrays[prefix + name].dtype, arrays[prefix + name].shape[1:]) for name in FIELDS]
    return np.rec.fromarrays([arrays[prefix + name] for name in FIELDS], dtype).view(dtype, np.ndarray)


def saved_transitions(folder):
    """The whole replay of the newest checkpoint, oldest first."""
    arrays, metadata = newest(folder)
    older = [
        transitions_in(checkpoints.load_segment(folder, segment), "") for segment in checkpoints.segments_of(metadata)
    ]
    return np.concatenate([*older, transitions_in(arrays)])[-int(arrays["replay.filled"]) :]


def assert_same_end(folder, other):
    np.testing.assert_equal(*(checkpoints.load(path / checkpoints.POLICY).arrays for path in (folder, other)))
    np.testing.assert_array_equal(saved_transitions(folder), saved_transitions(other))
    fields = {f"replay.{name}" for name in FIELDS}  # how many are outside the segments depends on when it saved
    np.testing.assert_equal(
        *({k: v for k, v in newest(path).arrays.items() if k not in fields} for path in (folder, other))
    )


def copy_at(step, folder, copy):
    """For `stop_when`. The copy is what a kill would leave just after the checkpoint of that step was written."""

    def copy_if_saved(event):
        if isinstance(event, Saved) and event.name == checkpoints.checkpoint_name(step):
            shutil.copytree(folder, copy)

    return copy_if_saved


def flip_a_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@only_opencl
@pytest.mark.parametrize("algorithm", ["sac", "dqn"])
def test_a_run_that_is_killed_after_a_checkpoint_ends_bit_for_bit_the_same(train, tmp_path, small_segments, algorithm):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    train_compiled(train, algorithm, buffer_size=400, folder=whole, stop_when=copy_at(570, whole, killed))
    assert len(checkpoints.segments_of(newest(killed).metadata)) > 3
    resumed = train_compiled(train, algorithm, buffer_size=400, folder=killed)
    assert (resumed.started.step, resumed.started.replay_lost_at, resumed.warnings) == (570, None, [])
    assert_same_end(killed, whole)


@only_opencl
def test_going_on_with_another_gamma_discounts_the_stored_transitions_by_it(train, tmp_path, small_segments):
    train_compiled(train, steps=300, gamma=0.9, folder=tmp_path)
    before = saved_transitions(tmp_path)["discounts"]
    assert set(before) == {0, np.float32(0.9)}
    train_compiled(train, steps=330, gamma=0.99, folder=tmp_path)
    np.testing.assert_array_equal(saved_transitions(tmp_path)["discounts"][:300], np.float32(0.99) * (before > 0))
    np.testing.assert_allclose(rediscount(np.float32([0, 0.9, 0.9**3]), 0.9, 0.5), [0, 0.5, 0.125])


@pytest.mark.long
@pytest.mark.timeout(900)
def test_sac_with_a_replay_of_200_mb_is_killed_and_ends_bit_for_bit_the_same(cpu, tmp_path):
    settings = {"net_arch": [16], "batch_size": 16, "buffer_size": 5_000_000, "learning_starts": 5_100_000}
    spec = {"env": "Pendulum-v1", "algorithm": "sac", "steps": 6_000_000, "hyperparameters": settings}
    spec |= {"backend": "opencl", "native_env": True, "checkpoint_seconds": 1, "evaluation": {"every": 0}}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    command, killed = ("train", "spec.json", "--json", "--out"), tmp_path / "killed/seed-1"

    def has_learnt():
        names = [path.name for path in checkpoints.checkpoints_in(killed)]
        return names and names[0] > checkpoints.checkpoint_name(settings["learning_starts"])

    with harness.Background(tmp_path / "log", *command, "killed") as training:
        harness.wait_for(has_learnt, 600, training.output)
        assert training.stop(signal.SIGKILL) == -signal.SIGKILL
    assert newest(killed).metadata["step"] < spec["steps"]
    assert saved_transitions(killed).nbytes == 200 * 10**6
    for arguments in (["killed", "--resume"], ["whole"]):
        (result,) = harness.last_json(harness.triga(*command, *arguments, cwd=tmp_path))["runs"]
        assert (result["status"], result["updates"], result["replay_lost_at"]) == ("finished", 900_000, None)
    assert_same_end(killed, tmp_path / "whole/seed-1")


@only_opencl
def test_training_further_keeps_a_replay_of_over_16_mb_and_writes_none_of_it_again(train):
    first = train_compiled(train, steps=400_000, train_freq=10_000, log_every=100_000)
    before, files = saved_transitions(first.folder), set(first.folder.glob("replay-*"))
    assert (len(before), before.nbytes > 16 * 2**20) == (400_000, True)
    further = train_compiled(train, steps=400_100, train_freq=10_000, folder=first.folder)
    assert (further.warnings, further.started.replay_lost_at) == ([], None)
    after = saved_transitions(first.folder)
    assert len(after) == 400_100
    np.testing.assert_array_equal(after[:400_000], before)
    assert set(first.folder.glob("replay-*")) == files


@only_opencl
def test_a_ring_that_wraps_frees_its_old_files(train, small_segments):
    folder = train_compiled(train, steps=3000, buffer_size=200).folder
    assert (
        sum(len(checkpoints.load_segment(folder, segment)["rewards"]) for segment in listed_in(folder)) <= 200 + 2 * 60
    )
    assert {path.name for path in folder.glob("replay-*")} == {segment.name for segment in listed_in(folder)}


def listed_in(folder):
    paths = checkpoints.checkpoints_in(folder)
    return {segment for path in paths for segment in checkpoints.segments_of(checkpoints.load(path).metadata)}


@only_opencl
@pytest.mark.parametrize("victim", ["checkpoint", "segment"])
def test_the_checkpoint_before_a_damaged_one_has_its_whole_replay(train, small_segments, victim):
    whole, folder = train_compiled(train).folder, train_compiled(train, stop_at=300).folder
    (last, earlier) = checkpoints.checkpoints_in(folder)
    (only_in_last,) = set(checkpoints.segment_names_in(last)) - set(checkpoints.segment_names_in(earlier))
    flip_a_bit(last if victim == "checkpoint" else folder / only_in_last)
    resumed = train_compiled(train, folder=folder)
    assert (resumed.started.step, resumed.started.replay_lost_at) == (270, None)
    assert "checksum" in resumed.warnings[0]
    assert_same_end(folder, whole)


@only_opencl
def test_damage_to_a_shared_segment_costs_only_its_transitions_and_marks_the_run_for_good(train, small_segments):
    folder = train_compiled(train, stop_at=300).folder
    before, lost = saved_transitions(folder), checkpoints.segments_of(newest(folder).metadata)[1]
    (folder / lost.name).unlink()
    resumed = train_compiled(train, folder=folder, stop_at=330)
    assert (resumed.started.step, resumed.started.replay_lost_at) == (300, 300)
    assert resumed.warnings[-1].startswith("Only 240 of the replay's 300 transitions could be read.")
    expected = np.delete(before, range(lost.first, lost.end), axis=0)
    expected["continues"][lost.first - 2 : lost.first] = 0  # no n-step return crosses the gap
    np.testing.assert_array_equal(saved_transitions(folder)[:-30], expected)
    again = train_compiled(train, folder=folder)
    assert (again.started.step, again.started.replay_lost_at, again.warnings) == (330, 300, [])


@only_opencl
def test_the_main_file_alone_gives_the_weights(train, small_segments, tmp_path):
    folder = train_compiled(train, stop_at=300).folder
    alone = tmp_path / "alone"
    alone.mkdir()
    path = shutil.copy(checkpoints.checkpoints_in(folder)[0], alone)
    assert triga.load(path).predict(np.zeros(4)) in (0, 1)
    env, settings = COMPILED_CASES["dqn"]
    assert (
        train(env, 10, net_arch=[16], spec={"init_from": str(path), "native_env": True}, **settings).ended.steps == 10
    )
    with pytest.raises(BadInput, match="holds part of a replay, and no weights"):
        triga.load(next(folder.glob("replay-*")))
    resumed = train_compiled(train, folder=alone)
    assert (resumed.started.replay_lost_at, resumed.ended.state) == (300, "finished")
    assert "so 98 steps refill it first" in resumed.warnings[-1]


@only_opencl
def test_a_run_with_no_training_left_needs_no_segment_and_still_lists_them(train, small_segments, tmp_path):
    folder = train_compiled(train, steps=300).folder
    before = newest(folder)
    alone = tmp_path / "alone"
    alone.mkdir()
    shutil.copy(checkpoints.checkpoints_in(folder)[0], alone)
    assert train_compiled(train, steps=300, folder=alone).warnings == []
    np.testing.assert_equal(newest(alone), before)


@only_opencl
def test_every_placement_and_back_end_takes_over_the_transitions_and_priorities(train, scripted, small_segments):
    """Each step observes a number of its own, so that a lost or repeated transition shows."""
    numbers = iter(range(10**6))
    env = scripted(observe=lambda step: np.full(4, next(numbers) / 1024), ending="truncated")
    settings = {"prioritized_replay": True, "n_steps": 3, "gamma": 0.5, "buffer_size": 1000, "train_freq": 10}
    places = [("", "opencl"), ("actor replay replay", "opencl"), ("actor actor replay", "opencl"), ("", "torch")]
    folder, before = None, []
    for stage, (roles, backend) in enumerate([*places, ("actor", "opencl")], 1):
        run = train(env, 150 * stage, roles=roles, folder=folder, spec=OFTEN | {"backend": backend}, **settings)
        assert (run.ended.state, run.warnings) == ("finished", []), run.ended
        folder, transitions = run.folder, saved_transitions(run.folder)
        seen = transitions["observations"][:, 0]
        assert set(before) < set(seen)
        assert len(set(seen)) == len(transitions) >= len(before) + 150 - 4  # each actor holds back two steps
        priorities = run.checkpoint.arrays["replay.priorities"]
        assert (len(priorities), len(set(priorities)) > 2) == (len(transitions), True)
        if stage > 1 and "replay" in roles:  # the transitions of the fused stage have their n-step returns
            assert set(transitions[["rewards", "discounts", "continues"]].tolist()) == {
                (1.75, 0.125, 0),
                (1.5, 0.25, 0),
                (1, 0.5, 0),
            }
        before = seen


@pytest.mark.long
@only_opencl
def test_shards_that_wrap_save_their_newest_rows_once(train, scripted, small_segments):
    numbers = iter(range(10**6))
    env = scripted(observe=lambda step: np.full(4, next(numbers) / 1024), length=10**6)
    spec = OFTEN | {"env_kwargs": {"max_episode_steps": 50}}
    run = train(env, 1200, roles="actor replay replay", spec=spec, buffer_size=300, prioritized_replay=True)
    seen = saved_transitions(run.folder)["observations"][:, 0] * 1024
    assert len(set(seen)) == len(seen) == 300
    assert np.median(seen) > 1000


@pytest.mark.parametrize("backend", ["torch"])
def test_images_survive_in_segments_fused_and_sharded(train, small_segments):
    settings = {"cnn": "small", "buffer_size": 60, "n_steps": 2, "train_freq": 30, "learning_starts": 0}
    spec = OFTEN | {"wrappers": [{"FrameStackObservation": {"stack_size": 2}}]}

    def saved_images(folder):
        arrays, metadata = newest(folder)
        blocks = [checkpoints.load_segment(folder, segment) for segment in checkpoints.segments_of(metadata)]
        blocks.append({"observations": arrays["replay.observations"], "frames": arrays["replay.frames"]})
        images = [block["frames"][block["observations"]] for block in blocks]
        return [image.tobytes() for image in np.concatenate(images)[-60:]]

    folder = train("Spot-v0", 90, spec=spec, **settings).folder
    for steps, roles in ((110, "actor replay replay"), (130, "")):
        before = saved_images(folder)
        assert train("Spot-v0", steps, folder=folder, roles=roles, spec=spec, **settings).warnings == []
        assert set(before[-30:]) <= set(saved_images(folder))


def test_batched_runs_each_keep_their_own_replay(cpu, tmp_path, small_segments):
    def jobs(name, resume=False):
        return [job_for(cpu, tmp_path / name, "dqn", seed, resume) for seed in range(6)]

    whole = train_batched(jobs("whole"))
    train_batched(jobs("paused"), dict.fromkeys(range(6), 300))
    for resumed, uninterrupted in zip(train_batched(jobs("paused", resume=True)), whole, strict=True):
        assert (resumed.started.step, bool(listed_in(resumed.folder))) == (300, True)
        assert_same_end(resumed.folder, uninterrupted.folder)


def resume_old(train, tmp_path, name, more_steps=0, **how):
    """Resumes a copy of a checkpoint that release 0.1.0 saved, with the spec that it holds."""
    folder = tmp_path / name
    if not folder.exists():
        shutil.copytree(OLD / name, folder)
    spec = newest(OLD / name).metadata["spec"]
    spec |= {"steps": spec["steps"] + more_steps}
    return train(spec["env"], folder=folder, spec=spec, **how)


@only_opencl
def test_a_wrapped_replay_of_0_1_0_resumes_with_every_transition_in_its_slot(train, tmp_path, small_segments):
    old = newest(OLD / "wrapped").arrays
    run = resume_old(train, tmp_path, "wrapped", stop_at=300)
    assert (run.started.step, run.started.replay_lost_at, run.warnings) == (270, None, [])
    assert run.checkpoint.arrays["replay.position"] == 100
    np.testing.assert_array_equal(saved_transitions(run.folder)[:-30], np.roll(transitions_in(old), -70, axis=0)[30:])
    assert resume_old(train, tmp_path, "wrapped").ended.state == "finished"


@only_opencl
def test_a_rollout_of_0_1_0_resumes(train, tmp_path):
    run = resume_old(train, tmp_path, "rollout", stop_at=180)
    assert (run.started.step, run.warnings) == (150, [])
    np.testing.assert_array_equal(
        transitions_in(run.checkpoint.arrays)[:50], transitions_in(newest(OLD / "rollout").arrays)[:50]
    )


@only_opencl
def test_a_replay_that_0_1_0_left_out_marks_the_run_once_it_trains_again(train, tmp_path):
    unchanged = resume_old(train, tmp_path, "without-replay")
    assert (unchanged.started.replay_lost_at, unchanged.warnings) == (None, [])
    further = resume_old(train, tmp_path, "without-replay", more_steps=200)
    assert (further.started.replay_lost_at, len(saved_transitions(further.folder))) == (400_000, 200)
    assert "no replay, so 100 steps refill it first" in further.warnings[0]
    assert resume_old(train, tmp_path, "refilled").started.replay_lost_at == 400_000
