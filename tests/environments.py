"""Small environments for tests, well-behaved and faulty. The file also serves as an --env-module."""

import ctypes
import fcntl
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Scripted(gymnasium.Env):
    """Five steps of reward 1 that observe the step. `edit(env, values)` may change what a step returns."""

    def __init__(
        self, edit=None, length=5, ending="terminated", observation_space=None, action_space=None, observe=None
    ):
        self.observation_space = observation_space or spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = action_space or spaces.Discrete(2)
        self.edit, self.length, self.ending = edit, length, ending
        self.observe = observe or (lambda step: np.full(4, step, np.float32))
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(0), {}

    def step(self, action):
        self.actions.append(action)
        self.time += 1
        over = self.time == self.length
        values = {
            "observation": self.observe(self.time),
            "reward": 1.0,
            "terminated": over and self.ending in ("terminated", "both"),
            "truncated": over and self.ending in ("truncated", "both"),
            "info": {},
        }
        if self.edit:
            self.edit(self, values)
        return tuple(values.values())


class Echo(gymnasium.Env):
    """Reward 1 for repeating the bit that is shown. Ten steps, so 10 is perfect and 5 is chance."""

    observation_space = spaces.Box(-1, 1, (4,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, reuse=False, delay=0.0, fail_at=None, how="raise", says=None):
        self.reuse, self.delay, self.fail_at, self.how = reuse, delay, fail_at, how
        self.array, self.steps = np.zeros(4, np.float32), 0
        if says:
            print(says)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        if self.delay:
            time.sleep(self.delay)
        right = action == self.bit
        observation = self._observe()
        if self.steps == self.fail_at:
            if self.how == "segfault":
                ctypes.string_at(0)
            if self.how == "raise":
                raise RuntimeError("the simulator <b>fell over</b>")
            observation = observation[:1]
        return observation, float(right), False, False, {"right": right, "is_success": right}

    def _observe(self):
        self.bit = self.np_random.integers(2)
        array = self.array if self.reuse else self.array.copy()
        array[:] = 2 * self.bit - 1
        return array


class Aim(gymnasium.Env):
    """Reward up to 1 for acting as the observation says, in any space of actions. Ten steps, so 10 is perfect."""

    observation_space = Echo.observation_space
    ACTIONS = {
        "Discrete": (spaces.Discrete(2, start=-1), [-1, 0]),
        "MultiDiscrete": (spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), [[[1, 1]], [[2, -1]]]),
        "MultiBinary": (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
        "Box": (spaces.Box(np.float32([2, -1]), np.float32([6, 0])), [[3, -0.2], [5, -0.8]]),
        "Centred": (spaces.Box(-1, 1, (2,)), [[-0.5, 0.5], [0.5, -0.5]]),
    }

    def __init__(self, actions="Box", scale=1.0):
        self.action_space, self.answers = self.ACTIONS[actions]
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = 1 - min(1.0, float(np.abs(action - np.array(self.answers[self.bit])).mean()))
        return self._observe(), self.scale * reward, False, False, {}

    def _observe(self):
        self.bit = self.np_random.integers(2)
        return np.full(4, 2 * self.bit - 1, np.float32)


class Doors(gymnasium.Env):
    """The highest open door pays most. A shut one raises. `source` is where it says which are open."""

    action_space = spaces.Discrete(4)

    def __init__(self, source="method", spoil=None):
        self.source, self.spoil = source, spoil
        self.observation_space = spaces.Box(0, 1, (4,))
        if source == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(4))
        if source == "method":
            self.action_masks = lambda: self.open.tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe()

    def step(self, action):
        assert self.open[action], "that door is shut"
        reward = float(action == np.flatnonzero(self.open)[-1])
        observation, info = self._observe(self.spoil)
        return observation, reward, False, False, info

    def _observe(self, spoil=None):
        self.open = self.np_random.permutation([True, True, False, False]) if spoil is None else np.array(spoil)
        observation = {"action_mask": self.open} if self.source == "observation" else np.resize(self.open, 4)
        return observation, {"action_mask": self.open} if self.source == "info" else {}


class Locked(Echo):
    """It holds a lock on a file, so one instance may exist across all processes."""

    def __init__(self, path):
        self.file = Path(path).open("w")  # noqa: SIM115
        fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        super().__init__(delay=0.01)

    def close(self):
        self.file.close()


class Witness(Echo):
    """Its charts say which process stepped it, and on how many cores. It can also take more and more memory."""

    def __init__(self, delay=0.002, leak=0):
        super().__init__(delay=delay)
        self.leak, self.leaked = leak, []

    def step(self, action):
        if self.leak:
            self.leaked.append(b"x" * self.leak)
        return *super().step(action)[:4], {"process": os.getpid(), "cores": len(os.sched_getaffinity(0))}


class Spot(gymnasium.Env):
    """A bright square lies in one of three thirds of a noisy image, and naming that third scores 1."""

    action_space = spaces.Discrete(3)

    def __init__(self, shape=(20, 24, 3), dtype="uint8"):
        self.observation_space, self.dtype = spaces.Box(0, 255, shape, np.uint8), dtype

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        reward = float(action == self.third)
        return self._observe(), reward, False, False, {}

    def _observe(self):
        self.third, top = self.np_random.integers(3), self.np_random.integers(14)
        image = self.np_random.integers(0, 30, self.observation_space.shape, np.uint8)
        image[top : top + 6, 7 * self.third :][:, :6] = 255
        return image.astype(self.dtype)


class OldGym(gymnasium.Env):
    observation_space, action_space = Echo.observation_space, Echo.action_space

    def reset(self):
        return np.zeros(4, np.float32)

    def step(self, action):
        return np.zeros(4, np.float32), 1.0, False, {}


class OldStep(OldGym):
    def reset(self, *, seed=None, options=None):
        return np.zeros(4, np.float32), {}


class OldReturn(OldGym):
    """Its observation of two numbers would unpack as (observation, info)."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, **_):
        return np.zeros(2, np.float32)


class Licensed(Echo):
    """A simulator that allows one instance at a time."""

    in_use = False

    def __init__(self):
        if Licensed.in_use:
            raise RuntimeError("the licence is in use")
        Licensed.in_use = True
        super().__init__()

    def close(self):
        Licensed.in_use = False


gymnasium.register("Echo-v0", Echo, max_episode_steps=10)
gymnasium.register("Witness-v0", Witness, max_episode_steps=10)
gymnasium.register("Aim-v0", Aim, max_episode_steps=10)
gymnasium.register("Doors-v0", Doors, max_episode_steps=10)
gymnasium.register("Locked-v0", Locked, max_episode_steps=10)
gymnasium.register("Spot-v0", Spot, max_episode_steps=10)
gymnasium.register("Endless-v0", Echo)
gymnasium.register("OldGym-v0", OldGym)
gymnasium.register("OldStep-v0", OldStep)
gymnasium.register("OldStepLimited-v0", OldStep, max_episode_steps=10)
gymnasium.register("OldReturn-v0", OldReturn)
gymnasium.register("Licensed-v0", Licensed, max_episode_steps=10)
