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
from triga.kernels.transitions import concatenate, transition_dtype


@st.composite
def image_transitions(draw):
    planes, height, width, mask_size, action_size = (draw(st.integers(low, 4)) for low in (1, 1, 1, 0, 1))
    dtype = transition_dtype(0, action_size, mask_size, (planes, height, width))
    if parts := tuple(draw(st.lists(st.tuples(*[st.integers(1, 4)] * 3), max_size=3))):
        dtype = transition_dtype(draw(st.integers(0, 2)), action_size, mask_size, part_shapes=parts)
    random, transitions = np.random.default_rng(draw(st.integers(0, 99))), np.zeros(draw(st.integers(1, 12)), dtype)
    for name in dtype.names:
        field = transitions[name]
        # With so few values, frames repeat.
        field[:] = (
            random.choice([127, 128, 255], field.shape) if field.dtype == np.uint8 else random.random(field.shape)
        )
    return transitions


@given(image_transitions(), st.integers(0, 12))
def test_images_survive_a_store_a_checkpoint_and_a_link(transitions, cut):
    layout = FrameLayout(transitions.dtype)
    store, copy, slots = (
        FrameStore(layout, len(transitions)),
        FrameStore(layout, len(transitions)),
        np.arange(len(transitions)),
    )
    store[0 : len(transitions)] = transitions
    parts = [store.read_packed(part) for part in np.split(slots, [cut])]
    copy.load(slots, layout.drop_unused_frames(layout.merge(parts)))
    packer, unpacker = FramePacker(layout), FrameUnpacker(layout)
    sent = [unpacker.unpack(packer.pack(part)) for part in (*np.split(transitions, [cut]), transitions)]
    assert store[slots].tobytes() == copy[slots].tobytes() == transitions.tobytes()
    assert concatenate(sent).tobytes() == 2 * transitions.tobytes()
    frames = layout.split_frames(store.read_packed(slots).frames)
    assert sorted(frames) == sorted(set(layout.planes_of(transitions)))


def atari_like(config, steps, episode=1000):
    """Yields transitions of four stacked frames, in which every new frame is different."""
    random, stack = np.random.default_rng(0), np.zeros((config.envs, 4, 84, 84), np.uint8)
    for step in range(steps):
        if step % episode == 0:
            stack[:] = 0
        transitions = np.zeros(config.envs, config.transition_dtype)
        transitions["observations"] = stack
        stack = np.concatenate((stack[:, 1:], random.integers(0, 256, (config.envs, 1, 84, 84), np.uint8)), 1)
        transitions["next_observations"] = stack
        yield transitions


def test_a_replay_keeps_within_its_estimate_which_for_a_million_atari_transitions_is_under_7_5_gb():
    config = cases.image_config("dqn", ImageShape(4, 84, 84, new_planes=1), envs=4, capacity=20_000, masked=False)
    tracemalloc.start()
    replay = ReplayBuffer(config, Normaliser(config))
    for transitions in atari_like(config, 7500):  # This is 1.5 times its capacity.
        replay.insert(transitions)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held <= 1.01 * config.replay_bytes
    assert config.replay_bytes / config.capacity * 1e6 < 7.5e9
    assert len(replay.storage.read_packed(np.arange(config.capacity)).frames) <= config.capacity + 4 * config.envs + 1


def test_a_link_sends_each_frame_once():
    config = cases.image_config("dqn", ImageShape(4, 84, 84, new_planes=1), envs=3, masked=False)
    packer = FramePacker(config.frame_layout)
    assert [len(packer.pack(transitions).frames) for transitions in atari_like(config, 6)] == [1 + 3, 3, 3, 3, 3, 3]
