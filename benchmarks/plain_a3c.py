"""A3C as it is usually written in torch, for a resolved spec on standard input. Runs in the peers' environment.

Each agent is a process with its own environment and network, and updates the shared weights without a lock.
"""

import json
import sys
import time
from itertools import pairwise
from typing import Any

import ale_py
import gymnasium
import numpy as np
import torch
from torch import Tensor, multiprocessing, nn


class Network(nn.Module):
    def __init__(self, shape: tuple[int, ...], actions: int, hidden: list[int]) -> None:
        super().__init__()
        self.is_picture = len(shape) == 3
        self.body, width = nn.Sequential(), shape[0]
        if self.is_picture:
            layers = [nn.Conv2d(shape[0], 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.Flatten()]
            self.body, width = nn.Sequential(*layers, nn.Linear(32 * 9 * 9, 256), nn.ReLU()), 256
        self.actor, self.critic = (_head([width, *hidden], outputs) for outputs in (actions, 1))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(observations / 255 if self.is_picture else observations)
        return self.actor(features).log_softmax(1), self.critic(features).squeeze(1)


def _head(widths: list[int], outputs: int) -> nn.Module:
    hidden = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], outputs))


def make_env(name: str) -> Any:
    gymnasium.register_envs(ale_py)
    env = gymnasium.make(name, disable_env_checker=True)
    if "NoFrameskip" in name:
        env = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env), 4)
    return env


def play(spec: dict[str, Any], number: int, shared: Network, squares: list[Tensor], counts: Any, gate: Any) -> None:
    settings, env = spec["hyperparameters"], make_env(spec["env"])
    torch.manual_seed(seed := 1000 * spec["seeds"][0] + number)
    own = Network(env.observation_space.shape, int(env.action_space.n), settings["net_arch"])
    weights, shared_weights = list(own.parameters()), [it.data for it in shared.parameters()]
    seen, _ = env.reset(seed=seed)
    torch.autograd.grad(sum(it.sum() for it in own(torch.tensor(seen[None]))), weights)  # the first pass is slow
    gate.wait()
    while counts[0] < spec["steps"]:
        observations, actions, rewards, terminated = [], [], [], False
        with torch.no_grad():
            torch._foreach_copy_(weights, shared_weights)
            for _ in range(settings["n_steps"]):
                observations.append(seen)
                actions.append(int(own(torch.tensor(seen[None]))[0].exp().multinomial(1)))
                seen, reward, terminated, truncated, _ = env.step(actions[-1])
                rewards.append(float(np.sign(reward) if own.is_picture else reward))
                if terminated or truncated:
                    break
            returns = [0.0 if terminated else float(own(torch.tensor(seen[None]))[1])]
        if terminated or truncated:
            seen, _ = env.reset()
        for reward in reversed(rewards):
            returns.insert(0, reward + settings["gamma"] * returns[0])
        logs, values = own(torch.tensor(np.array(observations)))
        errors = torch.tensor(returns[:-1]) - values
        loss = -(logs[range(len(actions)), actions] * errors.detach()).mean() + settings["vf_coef"] * (errors**2).mean()
        own.zero_grad()
        (loss + settings["ent_coef"] * (logs.exp() * logs).sum(1).mean()).backward()
        nn.utils.clip_grad_norm_(weights, settings["max_grad_norm"])
        for weight, square, gradient in zip(shared_weights, squares, (it.grad for it in weights), strict=True):
            square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
            weight.addcdiv_(gradient, square.sqrt().add_(settings["rms_prop_eps"]), value=-settings["learning_rate"])
        with counts.get_lock():
            counts[0] += len(actions)
            counts[1] += 1
    gate.wait()


def main() -> None:
    spec, context = json.load(sys.stdin), multiprocessing.get_context("fork")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    env, agents = make_env(spec["env"]), spec["hyperparameters"]["n_envs"]
    shared = Network(env.observation_space.shape, int(env.action_space.n), spec["hyperparameters"]["net_arch"])
    squares = [torch.zeros_like(it).share_memory_() for it in shared.share_memory().parameters()]
    counts, gate = context.Array("q", 2), context.Barrier(agents + 1, timeout=1800)
    for number in range(agents):
        context.Process(target=play, args=(spec, number, shared, squares, counts, gate), daemon=True).start()
    gate.wait()
    began = time.perf_counter()
    gate.wait()
    print(json.dumps({"steps": counts[0], "updates": counts[1], "train_seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main()
