"""DQN. Names, defaults and meanings are Stable-Baselines3's; docs/spec.md lists the differences."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from triga.kernels.dqn import DqnConfig
from triga.kernels.networks import Mlp
from triga.workers.fields import FLOAT32_MAX, AnyCase, Number, Schedule, Section, Whole
from triga.workers.problems import BadInput
from triga.workers.spaces import Spaces


class DqnSettings(Section):
    hints: ClassVar[dict[str, str]] = {
        "lr": "Did you mean 'learning_rate'?",
        "policy": "Leave it out: the network is always a multi-layer perceptron.",
        "policy_kwargs": "Give net_arch and activation_fn directly under hyperparameters.",
        "n_envs": "DQN steps one environment.",
        "n_steps": "DQN uses one-step returns.",
    }

    learning_rate: Schedule = Field(
        1e-4, description="Adam's step size. lin_1e-3 falls from 1e-3 to zero over the run."
    )
    net_arch: list[Annotated[Whole, Field(ge=1, le=4096)]] = Field(
        [64, 64], max_length=8, description="The width of each hidden layer."
    )
    activation_fn: Annotated[Literal["relu", "tanh"], AnyCase] = Field("relu", description="After each hidden layer.")
    batch_size: Whole = Field(32, ge=1, le=65_536, description="Transitions in each update.")
    buffer_size: Whole = Field(1_000_000, ge=1, le=2**31, description="Transitions that the replay keeps.")
    learning_starts: Whole = Field(100, ge=0, description="Steps of random play before the first update.")
    gamma: Number = Field(0.99, ge=0, le=1, description="The discount for each step.")
    train_freq: Whole = Field(4, ge=1, description="Environment steps between rounds of updates.")
    gradient_steps: Whole = Field(1, ge=-1, le=2**31, description="Updates in each round. -1 makes it train_freq.")
    target_update_interval: Whole = Field(
        10_000, ge=1, description="Environment steps between updates of the target network."
    )
    tau: Number = Field(1.0, ge=0, le=1, description="How far such an update moves the target network. 1 copies.")
    exploration_fraction: Number = Field(0.1, ge=0, le=1, description="The share of the run over which ε falls.")
    exploration_initial_eps: Number = Field(1.0, ge=0, le=1, description="ε, the chance of a random action, at first.")
    exploration_final_eps: Number = Field(0.05, ge=0, le=1, description="ε once it has fallen.")
    max_grad_norm: Number = Field(10.0, gt=0, le=FLOAT32_MAX, description="A longer gradient is scaled down to this.")
    double_q: bool = Field(False, description="The online network picks the next action, and the target values it.")
    stats_window_size: Whole = Field(100, ge=1, le=10_000, description="Episodes in the rollout/ means.")

    @property
    def updates_per_round(self) -> int:
        return self.train_freq if self.gradient_steps < 0 else self.gradient_steps

    def exploration(self, progress: float) -> float:
        if progress >= self.exploration_fraction:
            return self.exploration_final_eps
        fall = self.exploration_final_eps - self.exploration_initial_eps
        return self.exploration_initial_eps + fall * progress / self.exploration_fraction

    def config(self, spaces: Spaces, steps: int, seed: int) -> DqnConfig:
        """Raises BadInput where DQN does not fit the spaces."""
        if spaces.observation_size is None:
            mend = "gymnasium.wrappers.FlattenObservation" if spaces.pixels else "a gymnasium.ObservationWrapper"
            raise BadInput.at(
                "env",
                f"DQN needs vector observations, and these are {'pixels: ' * spaces.pixels}{spaces.observations}. "
                f"Try CartPole-v1, or register the environment inside {mend}.",
            )
        if spaces.action_count is None:
            raise BadInput.at(
                "algorithm",
                f"DQN needs Discrete actions, and this environment's are {spaces.actions}. Try CartPole-v1 or "
                "Acrobot-v1, or register the environment inside gymnasium.wrappers.DiscretizeAction.",
            )
        return DqnConfig(
            network=Mlp((spaces.observation_size, *self.net_arch, spaces.action_count), self.activation_fn),
            batch_size=self.batch_size,
            capacity=min(self.buffer_size, steps),
            seed=seed,
            tau=self.tau,
            max_grad_norm=self.max_grad_norm,
            double_q=self.double_q,
        )
