"""The server loads no environment, so it asks a worker to try a spec and describe it."""

from pathlib import Path
from typing import Any, Literal

from triga.core.protocol.base import Count, Digest, Message, Name, Seconds, Text
from triga.core.protocol.hosts import EnvironmentCatalogue, PluginCatalogue
from triga.core.protocol.jobs import UserCode
from triga.core.spaces import Spaces
from triga.core.spec import Spec
from triga.kernels.algorithms.shapes import AlgorithmShapes

PROBE_SECONDS = 60.0  # the time allowed to import the operator's modules, make an environment and step it once


class ProbeRequest(Message):
    kind: Literal["probe"] = "probe"
    spec: Spec | None  # With None, the probe only lists the environments and plug-ins.
    snapshot_store: Path | None = None  # The worker fills in its folder of module snapshots.
    code: UserCode | None = None


class ProbeAnswer(Message):
    kind: Literal["answer"] = "answer"
    environments: EnvironmentCatalogue | None = None
    plugins: PluginCatalogue | None = None
    spaces: Spaces | None = None
    hyperparameters: dict[str, Any] | None = None  # with their defaults filled in
    # These five are only for a plug-in's algorithm or feature extractor, which the server cannot load.
    replay_bytes: Count = 0
    working_bytes: Count = 0
    shapes: AlgorithmShapes | None = None
    has_compiled: bool = False  # False also if that was not tried, or took too long
    compile_problem: Text = ""  # why it cannot be compiled
    is_gymnasiums: bool = False  # The environment is one of Gymnasium's own, so a crash is not the user's fault.
    env_step: Seconds = 0  # an estimate from a few steps
    env_busy: Seconds = 0  # the CPU time within env_step
    env_digest: Name = ""  # the digest of the environment's source file
    module_digest: Digest | None = None  # the snapshot that was taken of the module that registers the environment
    render_obstacle: Text = ""  # why no video can be recorded
    compiled_env_problem: Text = ""  # why the environment cannot be compiled into the kernel
    problems: list[tuple[Name, Text]] = []  # each error's field and message
    launch_problems: list[tuple[Name, Text]] = []  # errors that refuse a new experiment, but no existing one
