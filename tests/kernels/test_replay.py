import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from triga.kernels import draws
from triga.kernels.replay import HostReplay, Ring


def replay_of(capacity, rewards, state=None):
    replay = HostReplay(Ring(capacity, observation_size=2, action_size=1), seed=1)
    if state:
        replay.load_replay_state(state)
    for reward in rewards:
        replay.insert(np.zeros(2), 0, np.zeros(2), reward, 1.0)
    return replay


@given(st.integers(1, 12), st.integers(1, 30))
def test_every_kept_slot_is_sampled_and_no_other(capacity, count):
    sampled = replay_of(capacity, range(1, count + 1)).sample(update=0, size=500).rewards
    assert set(sampled) == set(range(1, count + 1)[-capacity:])


@given(st.integers(1, 12), st.integers(0, 30), st.integers(1, 12), st.integers(1, 15))
def test_a_replay_restored_at_any_capacity_still_drops_its_oldest_first(before, count, after, more):
    saved = replay_of(before, range(count)).replay_state()
    restored = replay_of(after, range(count, count + more), saved)
    expected = [*range(count)[-before:], *range(count, count + more)][-after:]
    assert sorted(restored.replay_state()["replay.rewards"]) == expected


def test_draws_are_splitmix64():
    """Its published first output from the state 0. Stored runs depend on these bits."""
    assert draws._absorb(0, 0) == 0xE220A8397B1DCDAF


@given(st.integers(0, 2**32 - 1), st.integers(0, 10**12))
def test_a_draw_is_the_same_alone_and_in_an_array(seed, counter):
    together = draws.bits(seed, draws.Stream.REPLAY, counter, np.arange(4, dtype=np.uint64))
    assert together.tolist() == [draws.bits(seed, draws.Stream.REPLAY, counter, index) for index in range(4)]
