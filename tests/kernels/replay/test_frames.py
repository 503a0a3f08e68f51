"""Images in transitions come back with the same bits, and each frame is stored and sent once."""

import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels import cases
from triga.kernels.networks import ImageShape
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay.buffer import ReplayBuffer
from triga.kernels.replay.frames import FrameLayout, FramePacker, FrameStore, FrameUnpacker


@st.composite
def framed_rows(draw):
    planes, size, mask, actions = (draw(st.integers(low, 5)) for low in (1, 1, 0, 1))
    words = -(-planes * size // 4)
    layout = FrameLayout(planes, size, words + mask, 2 * (words + mask) + actions + 3)
    random, count = np.random.default_rng(draw(st.integers(0, 99))), draw(st.integers(1, 12))
    rows = random.random((count, layout.row_size), np.float32)
    for first in (0, words + mask + actions):
        rows[:, first : first + words] = 0
        # With so few values, frames repeat. Some of these words are signalling NaNs.
        rows.view(np.uint8)[:, 4 * first :][:, : planes * size] = random.choice([127, 128, 255], (count, planes * size))
    return layout, rows


@given(framed_rows(), st.integers(0, 12))
def test_rows_survive_a_store_a_checkpoint_and_a_link(case, cut):
    layout, rows = case
    store, copy, slots = FrameStore(layout, len(rows)), FrameStore(layout, len(rows)), np.arange(len(rows))
    store[0 : len(rows)] = rows
    parts = [store.read_packed(part) for part in np.split(slots, [cut])]
    copy.load(slots, layout.drop_unused_frames(layout.merge(parts)))
    packer, unpacker = FramePacker(layout), FrameUnpacker(layout)
    sent = [unpacker.unpack(packer.pack(part)) for part in (*np.split(rows, [cut]), rows)]
    assert store[slots].tobytes() == copy[slots].tobytes() == rows.tobytes()
    assert np.concatenate(sent).tobytes() == 2 * rows.tobytes()
    frames = store.read_packed(slots).frames
    assert len(frames) == len(np.unique(frames, axis=0))


def atari_like(config, steps, episode=1000):
    """Yields transitions of four stacked frames, in which every new frame is different."""
    random, stack = np.random.default_rng(0), np.zeros((config.envs, 4, 84 * 84), np.uint8)
    for step in range(steps):
        if step % episode == 0:
            stack[:] = 0
        before = stack.reshape(config.envs, -1).view(np.float32)
        stack = np.concatenate((stack[:, 1:], random.integers(0, 256, (config.envs, 1, 84 * 84), np.uint8)), 1)
        after, zeros = stack.reshape(config.envs, -1).view(np.float32), np.zeros((config.envs, 1), np.float32)
        yield np.hstack((before, zeros, after, zeros, zeros + 0.99, zeros + 1))


def test_a_replay_keeps_within_its_estimate_which_for_a_million_atari_transitions_is_under_7_5_gb():
    config = cases.image_config("dqn", ImageShape(4, 84, 84, new_planes=1), envs=4, capacity=20_000, masked=False)
    tracemalloc.start()
    replay = ReplayBuffer(config, Normaliser(config))
    for rows in atari_like(config, 7500):  # This is 1.5 times its capacity.
        replay.insert(rows)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held <= 1.01 * config.replay_bytes
    assert config.replay_bytes / config.capacity * 1e6 < 7.5e9
    assert len(replay.rows.read_packed(np.arange(config.capacity)).frames) <= config.capacity + 4 * config.envs + 1


def test_a_link_sends_each_frame_once():
    config = cases.image_config("dqn", ImageShape(4, 84, 84, new_planes=1), envs=3, masked=False)
    packer = FramePacker(config.frame_layout)
    assert [len(packer.pack(rows).frames) for rows in atari_like(config, 6)] == [1 + 3, 3, 3, 3, 3, 3]
