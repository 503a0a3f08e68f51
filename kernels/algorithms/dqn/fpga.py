"""DQN on an FPGA board."""

from triga.kernels.algorithms.dqn.settings import DqnConfig
from triga.kernels.fpga.instructions import Instruction, Matrix, Opcode, UnitMemory
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.fpga.off_policy import FpgaOffPolicyAgent
from triga.kernels.fpga.passes import EncoderPasses, NetworkPasses
from triga.kernels.fpga.programs import FpgaImplementation, TrainingProgram, loss_arguments


def _training_program(config: DqnConfig, layout: WeightLayout) -> TrainingProgram:
    features, masks = config.features, config.observation_size - config.features
    widths = {"observations": features, "next_observations": features, "masks": masks, "actions": 1, "batch_scalars": 3}
    memory = UnitMemory(config.batch_size, **widths)
    observations, next_observations = memory.columns["observations"], memory.columns["next_observations"]
    encoder = EncoderPasses(config, layout, memory, learns=True)
    q_network = NetworkPasses(config, layout, "actor", memory, learns=True)

    def q_values(inputs: Matrix, use_target: bool = False) -> list[Instruction]:
        return encoder.forward(inputs, use_target) + q_network.forward(encoder.features(inputs), use_target)

    program = [*q_values(next_observations, use_target=not config.double_q), Instruction(Opcode.GREEDY_ACTIONS)]
    if config.double_q:
        program += q_values(next_observations, use_target=True)
    program += [Instruction(Opcode.Q_TARGETS), *q_values(observations), Instruction(Opcode.Q_LOSS)]
    program += encoder.backward(observations, q_network)
    program += q_network.gradients(encoder.features(observations)) + encoder.gradients(observations)
    arguments = loss_arguments(config, layout, memory, q_network)
    return TrainingProgram(memory, arguments, [program], [{"loss": 0, "q_mean": 1}])


FPGA = FpgaImplementation(_training_program, FpgaOffPolicyAgent)
