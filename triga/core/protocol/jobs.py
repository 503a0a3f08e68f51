"""The messages that start a run. A worker gets a Claim from the server, and turns it into a Job for a runner."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from triga.core.protocol.base import BackendName, Digest, Message, Name
from triga.core.protocol.hosts import DeviceInfo
from triga.core.protocol.topology import Topology
from triga.core.spec import Spec


class ProjectSnapshot(Message):
    """A snapshot of code that a project sent."""

    project: Name
    modules: list[Name]  # the modules that register its environments
    folder: Path | None = None  # set once a worker has unpacked it


class ModuleSnapshot(Message):
    """The source of one of the host's own --env-module modules, as it was at a launch."""

    digest: Digest
    folder: Path | None = None  # set once a worker has found it


UserCode = ProjectSnapshot | ModuleSnapshot


class ReservedResources(Message):
    cores: float = 1
    memory: int
    share: float = 0  # the fraction of one accelerator
    accelerator_memory: int = 0


class BatchMembership(Message):
    """A run's place in a batch of runs that share one runner. Its claim has the resources of the whole batch."""

    batch_id: int
    size: int


class JobSettings(Message):
    """The fields that a worker copies unchanged from a Claim to its Job."""

    spec: Spec
    seed: int
    fastest_backend: BackendName | None = None  # the composer's prediction, used if the spec names no back end
    halt_at: int | None = None  # The run is evaluated and stops at this step. Its schedules still span the whole run.
    stage: Name = ""  # Names the run's stage, within which `stop` counts. Without it, the total of steps does that.
    only_evaluates: bool = False  # The run evaluates its checkpoint on fresh episodes, and does not train.
    skips_duplicate_best: bool = False  # No best policy is saved if the final evaluation is the only one.
    skips_last_checkpoint: bool = False  # No checkpoint is saved when the run finishes.


class Claim(JobSettings):
    """The server's answer when a worker claims an attempt."""

    device: str
    device_name: str
    reserved: ReservedResources
    checkpoints: list[Annotated[str, Field(pattern=r"^checkpoint-\d{13}\.safetensors$")]] = []  # to resume from
    code: UserCode | None = None
    topology: Topology | None = None
    coordinator_attempt: int | None = None  # set for the remote roles of a split run
    batch_membership: BatchMembership | None = None
    waits_for_core: bool = False  # The attempt has reserved part of a core, and waits its turn for a whole one.
    defers_events: bool = False  # The events of its first seconds are sent in bulk, possibly after its files.


class Job(JobSettings):
    """Everything that a process needs to train one run, or to perform one role of a split run."""

    kind: Literal["job"] = "job"
    device: DeviceInfo
    folder: Path
    resume: bool = False
    threads: int = 1
    concurrent_runs: int = 1  # how many such runs share the host's memory, where no scheduler has reserved it
    initial_weights: Path | None = None  # the file for the spec's init_from, downloaded from the server
    code: UserCode | None = None
    topology: Topology | None = None  # set if the run is split
    is_launch: bool = False  # No server has admitted the spec, so the run refuses whatever a server would.

    @property
    def last_step(self) -> int:
        return self.halt_at if self.halt_at and self.halt_at < self.spec.steps else self.spec.total_steps
