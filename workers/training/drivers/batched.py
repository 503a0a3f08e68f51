"""The driver of one run in a batch of runs that share each kernel launch."""

from dataclasses import replace
from typing import TYPE_CHECKING

from triga.workers.backends.selection import choose_backend
from triga.workers.training.drivers.base import DriverContext
from triga.workers.training.drivers.fused import FusedDriver

if TYPE_CHECKING:
    from triga.kernels.opencl.batched import BatchSlot


class BatchedDriver(FusedDriver):
    """The fused driver, with an OpenCL agent that launches through its slot in the batch."""

    def __init__(self, context: DriverContext, slot: "BatchSlot") -> None:
        wanted = "opencl" if context.job.spec.together is True else context.job.spec.fused_backend
        super().__init__(context, choose_backend(wanted, context.config, context.job.device), slot)
        if self.setup.choice.backend.name == "opencl":
            # The slot knows the size of its batch only once the agent is bound to it.
            reason = f"It is one of {slot.runs_in_launch:,} runs that share each launch."
            self.setup = replace(self.setup, choice=self.setup.choice._replace(reason=reason))
        else:
            context.log.warn(
                "This run was to share a kernel's launches, so it shares a process and torch's random numbers with "
                "other runs. Set together: false to give each its own."
            )
