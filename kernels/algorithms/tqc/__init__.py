"""Truncated quantile critics: SAC with critics that learn a distribution of returns (Kuznetsov et al., 2020)."""

from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits
from triga.kernels.algorithms.tqc.settings import TqcSettings

ALGORITHM = Algorithm(
    name="tqc",
    settings=TqcSettings,
    traits=AlgorithmTraits(is_on_policy=False, weights_family="tqc"),
    implementations={"torch": "tqc.agent:TqcAgent"},
    opencl_image_agent="opencl.critics_image_agent:CriticsImageAgent",
)
