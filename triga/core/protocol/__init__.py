"""The messages between a runner, its worker and the server. Import them from this package.

Many are also stored as JSON or shown by the API, so their fields cannot be renamed: docs/formats.md lists them.
"""

from triga.core.protocol.base import BackendName, Count, Digest, Finite, Message, Name, Seconds, Text, new_secret
from triga.core.protocol.channels import (
    ACKNOWLEDGE,
    BENCHMARK,
    BENCHMARK_LINK,
    HEARTBEAT_SECONDS,
    LEASE_SECONDS,
    LIST_ENVIRONMENTS,
    LIVENESS_FILE,
    PROBE,
    PROFILE,
    RECORD,
    START,
    STOP,
    VERSION,
    VERSION_HEADER,
    command_queue,
    event_stream,
)
from triga.core.protocol.events import (
    MAX_METRICS,
    Cause,
    Ended,
    Event,
    Listening,
    Log,
    Points,
    RoleStatistics,
    RunStatistics,
    Saved,
    Stall,
    Started,
)
from triga.core.protocol.hosts import (
    MAX_MODULE_SNAPSHOTS,
    Credentials,
    DeviceInfo,
    EnvironmentCatalogue,
    HostCatalogue,
    JoinRequest,
    PluginCatalogue,
    RegistrationAnswer,
)
from triga.core.protocol.jobs import (
    BatchMembership,
    Claim,
    Job,
    ModuleSnapshot,
    ProjectSnapshot,
    ReservedResources,
    UserCode,
)
from triga.core.protocol.measurements import (
    BackendCosts,
    BenchmarkAnswer,
    LinkBenchmarkAnswer,
    LinkBenchmarkRequest,
    LinkSpeed,
    PrimitiveTimes,
    ProfileAnswer,
    ProfileRequest,
    UpdateTiming,
)
from triga.core.protocol.probes import PROBE_SECONDS, ProbeAnswer, ProbeRequest
from triga.core.protocol.stream import (
    Acknowledgement,
    DeviceLoad,
    Envelope,
    EventOffset,
    EventReport,
    Heartbeat,
    StreamMessage,
)
from triga.core.protocol.topology import (
    MAX_REPLACEMENTS,
    REPLACEABLE_ROLES,
    Endpoint,
    LinkSettings,
    RoleAssignment,
    RoleKind,
    Topology,
)
from triga.core.protocol.videos import RecordAnswer, RecordRequest

__all__ = [
    "ACKNOWLEDGE", "BENCHMARK", "BENCHMARK_LINK", "HEARTBEAT_SECONDS", "LEASE_SECONDS", "LIST_ENVIRONMENTS",
    "LIVENESS_FILE", "MAX_METRICS", "MAX_MODULE_SNAPSHOTS", "MAX_REPLACEMENTS", "PROBE", "PROBE_SECONDS", "PROFILE",
    "RECORD", "REPLACEABLE_ROLES", "START", "STOP", "VERSION", "VERSION_HEADER",
    "Acknowledgement", "BackendCosts", "BackendName", "BatchMembership", "BenchmarkAnswer", "Cause", "Claim", "Count",
    "Credentials", "DeviceInfo", "DeviceLoad", "Digest", "Ended", "Endpoint", "Envelope", "EnvironmentCatalogue",
    "Event", "EventOffset", "EventReport", "Finite", "Heartbeat", "HostCatalogue", "Job", "JoinRequest",
    "LinkBenchmarkAnswer", "LinkBenchmarkRequest", "LinkSettings", "LinkSpeed", "Listening", "Log", "Message",
    "ModuleSnapshot", "Name", "PluginCatalogue", "Points", "PrimitiveTimes", "ProbeAnswer", "ProbeRequest",
    "ProfileAnswer", "ProfileRequest", "ProjectSnapshot", "RecordAnswer", "RecordRequest", "RegistrationAnswer",
    "ReservedResources", "RoleAssignment", "RoleKind", "RoleStatistics", "RunStatistics", "Saved", "Seconds", "Stall",
    "Started", "StreamMessage", "Text", "Topology", "UpdateTiming", "UserCode", "command_queue", "event_stream",
    "new_secret",
]  # fmt: skip
