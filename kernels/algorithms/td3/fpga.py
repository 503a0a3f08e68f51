"""TD3 and DDPG on an FPGA board."""

from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.fpga.off_policy import FpgaOffPolicyAgent
from triga.kernels.fpga.programs import FpgaImplementation, TrainingProgram, critics_training_program


def _training_program(config: Td3Config, layout: WeightLayout) -> TrainingProgram:
    settings = {"noise": config.target_policy_noise, "noise_clip": config.target_noise_clip}
    return critics_training_program(config, layout, actor_statistics={}, is_gaussian=False, **settings)


FPGA = FpgaImplementation(_training_program, FpgaOffPolicyAgent)
