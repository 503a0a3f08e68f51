"""How messages travel: HTTP requests to the server, Celery tasks to a worker, and a Redis stream from each worker."""

VERSION = 2
VERSION_HEADER = "Triga-Protocol"  # The server can read a header even if it cannot parse the body.

HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 20.0  # An attempt is lost if its worker has not renewed its lease for this long.
LIVENESS_FILE = "alive"  # A worker touches this file in its folder for as long as Redis accepts its heartbeats.

# The names of the Celery tasks.
START = "triga.start"
STOP = "triga.stop"
ACKNOWLEDGE = "triga.acknowledge"
PROBE = "triga.probe"
LIST_ENVIRONMENTS = "triga.list_environments"
BENCHMARK = "triga.benchmark"
PROFILE = "triga.profile"
BENCHMARK_LINK = "triga.benchmark_link"
RECORD = "triga.record"


def command_queue(host: str) -> str:
    return f"cmd:{host}:q"


def event_stream(host: str) -> str:
    return f"ev:{host}"
