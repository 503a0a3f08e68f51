"""A3C on an FPGA board, after FA3C (Cho et al., 2019)."""

import numpy as np
from numpy.typing import NDArray

from triga.kernels.algorithms.a3c.settings import A3cConfig
from triga.kernels.fpga.board import FpgaBoard
from triga.kernels.fpga.board_networks import BoardNetworks, BoardWeights
from triga.kernels.fpga.instructions import Instruction, Opcode, UnitMemory
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.fpga.passes import EncoderPasses, NetworkPasses
from triga.kernels.fpga.programs import FpgaImplementation, TrainingProgram, loss_arguments, parameter_gradient
from triga.kernels.interfaces import Floats, Minibatch
from triga.kernels.replay.agents import RolloutBufferAgent


def _training_program(config: A3cConfig, layout: WeightLayout) -> TrainingProgram:
    masks = config.observation_size - config.features
    widths = {"observations": config.features, "masks": masks, "actions": config.action_size, "batch_scalars": 2}
    memory = UnitMemory(config.batch_size, **widths)
    encoder = EncoderPasses(config, layout, memory, learns=True)
    actor = NetworkPasses(config, layout, "actor", memory, learns=True)
    critic = NetworkPasses(config, layout, "critic", memory, learns=True)
    arguments = loss_arguments(config, layout, memory, actor, "log_std")._replace(
        values=critic.outputs, value_grads=critic.output_grads, vf_coef=config.vf_coef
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


class FpgaA3cAgent(BoardNetworks, RolloutBufferAgent[A3cConfig]):
    """An A3cServer. It is also an on-policy agent on the shared weights, so that the composer can time it as one."""

    updates_at_once = 1

    def __init__(self, config: A3cConfig, board: FpgaBoard) -> None:
        RolloutBufferAgent.__init__(self, config)
        BoardNetworks.__init__(self, config, board, max_inferred=max(2 * config.envs, config.batch_size))
        self._snapshot_buffers = [self.new_snapshot() for _ in range(config.snapshots)]
        self._snapshots: dict[int, BoardWeights] = {}  # those that have been saved, oldest first

    def save_snapshot(self, snapshot: int) -> None:
        self._snapshots.pop(snapshot, None)
        self._snapshots[snapshot] = self.copy_to(self._snapshot_buffers[snapshot])

    def forward_with_snapshots(self, snapshots: NDArray[np.int32], observations: Floats) -> Floats:
        """Only the newest snapshot can still be waiting for training, so the older ones are launched first."""
        indices = {number: np.flatnonzero(snapshots == number) for number in self._snapshots}
        groups = [(len(group), self._snapshots[number]) for number, group in indices.items() if len(group)]
        order = np.concatenate(list(indices.values()))
        return self.infer(observations[order], groups)[order.argsort()]

    def train_with_snapshot(self, snapshot: int, batch: Minibatch, progress: float) -> None:
        self._train_on(batch, self._snapshots[snapshot], progress)

    def forward_pass(self, observations: Floats) -> Floats:
        return self.infer_online(observations)

    def update(self, batch: Minibatch, progress: float) -> bool:
        self._train_on(batch, self.online, progress)
        return True

    def record(self, **statistics: float) -> None:
        """Does nothing: only a rollout buffer records statistics, and a run of A3C has none."""

    def _train_on(self, batch: Minibatch, weights: BoardWeights, progress: float) -> None:
        observations, masks = np.hsplit(batch.observations, [self.config.features])
        scalars = np.column_stack((batch.advantages, batch.returns))
        self.upload_columns(observations=observations, masks=masks, actions=batch.actions, batch_scalars=scalars)
        self.train(0, weights, progress)


FPGA = FpgaImplementation(_training_program, FpgaA3cAgent)
