"""CrossQ: SAC with batch renormalisation, and without target networks (Bhatt et al., 2024)."""

from triga.kernels.algorithms.crossq.settings import CrossQSettings
from triga.kernels.algorithms.entry import Algorithm, AlgorithmTraits

ALGORITHM = Algorithm(
    name="crossq",
    settings=CrossQSettings,
    traits=AlgorithmTraits(is_on_policy=False, weights_family="crossq"),
    implementations={"torch": "crossq.agent:CrossQAgent"},
    # It has no opencl_image_agent: those pass a CNN no gradient through the next observations, and its loss needs one.
)
