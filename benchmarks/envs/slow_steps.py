"""Registers SlowCartPole-v1 and SlowPendulum-v1, whose steps take as long as their `env_kwargs` say."""

import time
from functools import partial
from typing import Any

import gymnasium


class SlowSteps(gymnasium.Wrapper):
    """Each step first computes for `busy` seconds of processor time, and then sleeps for `waits` seconds."""

    def __init__(self, env: gymnasium.Env, busy: float, waits: float) -> None:
        super().__init__(env)
        self._busy, self._waits = busy, waits

    def step(self, action: Any) -> Any:
        until = time.thread_time() + self._busy
        while time.thread_time() < until:
            sum(range(100))
        if self._waits:
            time.sleep(self._waits)
        return self.env.step(action)


def make_slow_env(env_id: str, busy: float = 0.0, waits: float = 0.0) -> SlowSteps:
    return SlowSteps(gymnasium.make(env_id, disable_env_checker=True), busy, waits)


for env_id in ("CartPole-v1", "Pendulum-v1"):
    gymnasium.register(f"Slow{env_id}", partial(make_slow_env, env_id))
