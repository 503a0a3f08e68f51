"""The registry's description of one algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass

from triga.kernels.algorithms.common.settings import AlgorithmSettings


@dataclass(frozen=True, kw_only=True)
class AlgorithmTraits:
    """The facts about an algorithm that code outside its folder may depend on."""

    is_on_policy: bool
    weights_family: str  # init_from accepts the weights of any algorithm of the same family
    is_asynchronous: bool = False  # its agents act and train at different times, against one A3cServer


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    name: str  # as a spec writes it
    settings: type[AlgorithmSettings]
    traits: AlgorithmTraits
    # Maps "torch" and "fpga" to their code, as "module:object" under kernels/algorithms. It is named and not imported,
    # so that the server can read an entry without torch or PyOpenCL. A back end that is missing refuses the algorithm.
    # The OpenCL back end compiles the torch agent. A plug-in lists none, because its settings make its torch agent.
    implementations: Mapping[str, str]
    opencl_image_agent: str | None = None  # joins a CNN to the compiled networks; "module:object" under kernels/
    fpga_service: str | None = None  # the part of a bitstream that its "fpga" implementation needs
