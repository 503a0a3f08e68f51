"""Trains a resolved spec from standard input with A3C, as it is usually written in torch, in the peers' environment.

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

STEPS, UPDATES = 0, 1  # These index the counts that the agents share.


class Network(nn.Module):
    def __init__(self, shape: tuple[int, ...], actions: int, hidden: list[int]) -> None:
        super().__init__()
        self.uses_images = len(shape) == 3
        self.body, width = nn.Sequential(), shape[0]
        if self.uses_images:
            layers = [nn.Conv2d(shape[0], 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.Flatten()]
            self.body, width = nn.Sequential(*layers, nn.Linear(32 * 9 * 9, 256), nn.ReLU()), 256
        self.actor = _head([width, *hidden], actions)
        self.critic = _head([width, *hidden], 1)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(observations / 255 if self.uses_images else observations)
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


def run_agent(
    spec: dict[str, Any], number: int, shared: Network, square_averages: list[Tensor], counts: Any, barrier: Any
) -> None:
    settings = spec["hyperparameters"]
    env = make_env(spec["env"])
    seed = 1000 * spec["seeds"][0] + number
    torch.manual_seed(seed)
    local = Network(env.observation_space.shape, int(env.action_space.n), settings["net_arch"])
    weights = list(local.parameters())
    shared_weights = [parameter.data for parameter in shared.parameters()]
    observation, _ = env.reset(seed=seed)
    # The first pass is slow, so it is done before the clock starts.
    torch.autograd.grad(sum(output.sum() for output in local(torch.tensor(observation[None]))), weights)
    barrier.wait()
    while counts[STEPS] < spec["steps"]:
        observations, actions, rewards, terminated = [], [], [], False
        with torch.no_grad():
            torch._foreach_copy_(weights, shared_weights)
            for _ in range(settings["n_steps"]):
                observations.append(observation)
                actions.append(int(local(torch.tensor(observation[None]))[0].exp().multinomial(1)))
                observation, reward, terminated, truncated, _ = env.step(actions[-1])
                rewards.append(float(np.sign(reward) if local.uses_images else reward))
                if terminated or truncated:
                    break
            returns = [0.0 if terminated else float(local(torch.tensor(observation[None]))[1])]
        if terminated or truncated:
            observation, _ = env.reset()
        for reward in reversed(rewards):
            returns.insert(0, reward + settings["gamma"] * returns[0])
        log_probs, values = local(torch.tensor(np.array(observations)))
        advantages = torch.tensor(returns[:-1]) - values
        loss = (
            -(log_probs[range(len(actions)), actions] * advantages.detach()).mean()
            + settings["vf_coef"] * (advantages**2).mean()
        )
        local.zero_grad()
        (loss + settings["ent_coef"] * (log_probs.exp() * log_probs).sum(1).mean()).backward()
        nn.utils.clip_grad_norm_(weights, settings["max_grad_norm"])
        gradients = [weight.grad for weight in weights]
        for weight, square_average, gradient in zip(shared_weights, square_averages, gradients, strict=True):
            square_average.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
            weight.addcdiv_(
                gradient, square_average.sqrt().add_(settings["rms_prop_eps"]), value=-settings["learning_rate"]
            )
        with counts.get_lock():
            counts[STEPS] += len(actions)
            counts[UPDATES] += 1
    barrier.wait()


def main() -> None:
    spec = json.load(sys.stdin)
    context = multiprocessing.get_context("fork")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    env = make_env(spec["env"])
    agents = spec["hyperparameters"]["n_envs"]
    shared = Network(env.observation_space.shape, int(env.action_space.n), spec["hyperparameters"]["net_arch"])
    square_averages = [torch.zeros_like(weight).share_memory_() for weight in shared.share_memory().parameters()]
    counts = context.Array("q", 2)
    barrier = context.Barrier(agents + 1, timeout=1800)
    for number in range(agents):
        context.Process(
            target=run_agent, args=(spec, number, shared, square_averages, counts, barrier), daemon=True
        ).start()
    barrier.wait()
    began = time.perf_counter()
    barrier.wait()
    print(
        json.dumps({"steps": counts[STEPS], "updates": counts[UPDATES], "train_seconds": time.perf_counter() - began})
    )


if __name__ == "__main__":
    main()
