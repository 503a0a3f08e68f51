"""A3C on an FPGA board, after FA3C (Cho et al., 2019)."""

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.fpga.board import FpgaBoard
from triga.kernels.fpga.board_networks import BoardNetworks, InferenceGroup
from triga.kernels.fpga.instructions import Instruction, Opcode, UnitMemory
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.fpga.passes import EncoderPasses, NetworkPasses
from triga.kernels.fpga.programs import FpgaImplementation, TrainingProgram, loss_arguments, parameter_gradient
from triga.kernels.interfaces import Floats, Minibatch, StateDict
from triga.kernels.replay.agents import RolloutBufferAgent


def _training_program(config: A3cConfig, layout: WeightLayout) -> TrainingProgram:
    memory = UnitMemory(
        config.batch_size,
        observations=config.features,
        masks=config.observation_size - config.features,
        actions=config.action_size,
        batch_scalars=2,
    )
    encoder = EncoderPasses(config, layout, memory, learns=True)
    actor = NetworkPasses(config, layout, "actor", memory, learns=True)
    critic = NetworkPasses(config, layout, "critic", memory, learns=True)
    arguments = loss_arguments(config, layout, memory, actor, "log_std")._replace(
        values=critic.outputs, value_grads=critic.output_grads, ent_coef=config.ent_coef, vf_coef=config.vf_coef
    )
    observations = memory.columns["observations"]
    features = encoder.features(observations)
    program = [
        *encoder.forward(observations),
        *actor.forward(features),
        *critic.forward(features),
        Instruction(Opcode.ACTOR_CRITIC_LOSS),
        *encoder.backward(observations, actor, critic),
        *actor.gradients(features),
        *critic.gradients(features),
        *parameter_gradient(arguments, config.dimensions),
        *encoder.gradients(observations),
    ]
    statistics = {"loss": 0, "policy_loss": 1, "value_loss": 2, "entropy_loss": 3}
    if config.dimensions:
        statistics["std"] = 4
    return TrainingProgram(memory, arguments, [program], [statistics])


class FpgaA3cAgent(RolloutBufferAgent[A3cConfig]):
    """An A3cServer. It is also an on-policy agent on the shared weights, so that the composer can time it as one."""

    updates_at_once = 1

    def __init__(self, config: A3cConfig, board: FpgaBoard) -> None:
        super().__init__(config)
        self._networks = BoardNetworks(config, board, max_inferred=max(2 * config.envs, config.batch_size))
        self._snapshots = [self._networks.new_snapshot() for _ in range(config.snapshots)]
        self._copy_events: dict[int, cl.Event] = {}  # by snapshot, oldest first

    @property
    def updates(self) -> int:
        return self._networks.steps[0]

    def save_snapshot(self, snapshot: int) -> None:
        self._copy_events.pop(snapshot, None)
        self._copy_events[snapshot] = self._networks.copy_to(self._snapshots[snapshot])

    def forward_with_snapshots(self, snapshots: NDArray[np.int32], observations: Floats) -> Floats:
        """Only the newest snapshot can still be waiting for training, so the older ones are launched first."""
        groups, group_indices = [], []
        for snapshot, copied in self._copy_events.items():
            indices = np.flatnonzero(snapshots == snapshot)
            if len(indices):
                groups.append(InferenceGroup(len(indices), self._snapshots[snapshot], [copied]))
                group_indices.append(indices)
        order = np.concatenate(group_indices)
        return self._networks.infer(observations[order], groups)[order.argsort()]

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        self._upload_batch(batch)
        self._networks.train(0, self._snapshots[snapshot], [self._copy_events[snapshot]], progress)

    def forward_pass(self, observations: Floats) -> Floats:
        return self._networks.infer_online(observations)

    def update(self, batch: Minibatch, progress: float) -> bool:
        self._upload_batch(batch)
        self._networks.train(0, self._networks.weights, self._networks.last_write, progress)
        return True

    def record(self, **statistics: float) -> None:
        """Does nothing: only a rollout buffer records statistics, and a run of A3C has none."""

    def finish(self) -> None:
        self._networks.finish()

    def policy(self) -> StateDict:
        return self._networks.policy()

    def load_policy(self, state: StateDict) -> None:
        self._networks.load_policy(state)

    def take_statistics(self) -> dict[str, float]:
        return self._networks.take_statistics()

    def state(self) -> StateDict:
        return self._networks.state()

    def load_state(self, state: StateDict) -> None:
        self._networks.load_state(state)

    def _upload_batch(self, batch: Minibatch) -> None:
        observations, masks = np.hsplit(batch.observations, [self.config.features])
        scalars = np.column_stack((batch.advantages, batch.returns))
        self._networks.upload_batch(
            observations=observations, masks=masks, actions=batch.actions, batch_scalars=scalars
        )


IMPLEMENTATION = FpgaImplementation(_training_program, FpgaA3cAgent)
