"""Plays whole episodes with a recurrent policy, through `predict` and through its exports."""

import ctypes

import numpy as np

from tests.interop.exports import c_inputs, c_library, named_parts, onnx_session

EPISODE_LENGTHS = (25, 1, 34)
STARTS = np.concatenate([np.arange(length) == 0 for length in EPISODE_LENGTHS])


def flat(action):
    return np.concatenate([np.ravel(part) for part in named_parts(action).values()])


def predicted_actions(policy, samples, starts=STARTS):
    state, actions = None, []
    for (observation, mask), start in zip(samples, starts, strict=True):
        action, state = policy.predict(observation, mask, state=state, episode_start=start)
        actions.append(flat(action))
    return np.array(actions)


def onnx_actions(file, samples):
    """A second environment in the batch sees the samples in reverse, which must not affect the first."""
    session, actions = onnx_session(file), []
    names = [value.name for value in session.get_inputs()]
    assert (names.pop(), session.get_outputs()[-1].name) == ("state", "next_state")
    state = np.zeros((2, session.get_inputs()[-1].shape[1]), np.float32)
    for *pair, start in zip(samples, reversed(samples), STARTS, strict=True):
        state[0] *= not start
        parts = [named_parts(observation) | {"action_mask": mask} for observation, mask in pair]
        feed = {name: np.array([part[name] for part in parts]) for name in names}
        *action, state = session.run(None, feed | {"state": state})
        actions.append(flat(tuple(part[0] for part in action)))
    return np.array(actions)


def c_actions(policy, file, samples, folder, function="triga_act_recurrent", dtype=np.float32, **compiler_options):
    library = c_library(file, folder, **compiler_options)
    assert not hasattr(library, "triga_act")
    size = policy.config.rnns["actor_rnn"].state_size
    state = np.full(size + 1, np.nan, np.float32)  # The last value shows a write beyond the struct.
    actions = np.full((len(samples), policy.config.action_size), np.nan, np.float32)
    seen = [(policy.loaded._actor_view.select(observation), mask) for observation, mask in samples]
    for observation, action, start in zip(c_inputs(seen, dtype), actions, STARTS, strict=True):
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (state, observation, action)]
        if start:
            library.triga_reset(pointers[0])
        getattr(library, function)(*pointers)
    assert np.isnan(state).tolist() == [False] * size + [True]
    return actions
