"""Gymnasium's environments, made to cost more. An --env-module."""

import time
from typing import Any

import gymnasium


class Slowed(gymnasium.Wrapper):
    """Each step first computes for `busy` seconds of the processor's time, and sleeps for `waits`."""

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


for name in ("CartPole-v1", "Pendulum-v1"):
    gymnasium.register(
        f"Slow{name}",
        lambda busy=0.0, waits=0.0, name=name: Slowed(gymnasium.make(name, disable_env_checker=True), busy, waits),
    )
