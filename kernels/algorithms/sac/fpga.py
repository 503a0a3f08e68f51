"""SAC on an FPGA board."""

from triga.kernels import acting
from triga.kernels.algorithms.sac.settings import SacConfig
from triga.kernels.fpga.layout import WeightLayout
from triga.kernels.fpga.off_policy import FpgaOffPolicyAgent
from triga.kernels.fpga.programs import FpgaImplementation, TrainingProgram, critics_training_program
from triga.kernels.interfaces import Floats


def _training_program(config: SacConfig, layout: WeightLayout) -> TrainingProgram:
    statistics = {"ent_coef": 3, "entropy": 4}
    if config.target_entropy is not None:
        statistics["ent_coef_loss"] = 5
    return critics_training_program(
        config, layout, statistics, is_gaussian=True, target_entropy=config.target_entropy or 0
    )


class FpgaSacAgent(FpgaOffPolicyAgent):
    def choose(self, observations: Floats, step: int) -> Floats:
        return acting.sample_squashed(self.config, self.infer_online(observations), step)


FPGA = FpgaImplementation(_training_program, FpgaSacAgent)
