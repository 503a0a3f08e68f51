"""Finds a host that can probe an experiment's environment, or explains why none can."""

from django.db.models import F

from triga.core.errors import BadInput, Problem, did_you_mean
from triga.core.protocol import ProbeAnswer
from triga.core.spaces import is_atari_id
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Experiment
from triga.webapp.pool import selectors
from triga.webapp.pool.models import Host
from triga.webapp.scheduling.feasibility import MUST_SPLIT, FeasibilityChecker
from triga.webapp.scheduling.resources import PoolHost

_MAX_HOSTS_PROBED = 5


def probe_any_host(experiment: Experiment, pool: list[PoolHost]) -> ProbeAnswer:
    """Tries the likeliest hosts in turn, and returns the first successful answer. Raises BadInput."""
    spec, code_project = experiment.spec, experiment.code_project
    devices = FeasibilityChecker(pool).find_devices(spec, code_project, module_digest=experiment.module_digest)
    feasible_hosts = () if isinstance(devices, Problem) else devices.hosts

    def has_environment(host: Host) -> bool:
        if experiment.module_digest:
            return experiment.module_digest in host.module_snapshots
        return code_project in host.code_projects if code_project else spec.env in host.environments

    hosts = list(Host.objects.filter(revoked=False).order_by("closing", F("last_seen").desc(nulls_last=True)))
    has_own_code = bool(code_project or experiment.module_digest)
    online = [host for host in hosts if host.online]
    # An edited module may register an id that its host has not listed yet.
    candidates = [host for host in online if has_environment(host) or (host.modules and not has_own_code)]
    candidates.sort(key=lambda host: (host.pk not in feasible_hosts, not has_environment(host)))
    problems: list[Problem] = []
    for host in candidates[:_MAX_HOSTS_PROBED]:
        answer = probes.probe_environment(host, experiment)
        if answer and answer.spaces:
            return answer
        if answer is None and not problems:
            problems = [Problem("env", f"{host.name} gave no answer when asked to try {spec.env}. Try again.")]
        if answer and answer.problems:
            problems = [Problem(field, _with_host_name(message, host)) for field, message in answer.problems]
            if has_environment(host):
                break
    if problems:
        raise BadInput(*problems)

    if offline := [host.name for host in hosts if has_environment(host) and not host.online]:
        ability = f"takes code from {code_project}" if code_project else f"has {spec.env}"
        raise BadInput.at("env", f"Only {', '.join(offline[:5])} {ability}, and is offline. Start its worker.")
    if has_own_code and isinstance(devices, Problem) and devices != MUST_SPLIT:
        raise BadInput(devices)
    raise BadInput.at("env", _explain_unknown_environment(spec.env))


def _with_host_name(message: str, host: Host) -> str:
    summary, newline, traceback = message.partition("\n")
    return f"{summary} (Tried on {host.name}.){newline}{traceback}"


def _explain_unknown_environment(env: str) -> str:
    known = selectors.environment_ids()
    if not known:
        return "No worker is online. The Devices page shows how to add one."
    advice = "Atari needs Triga's atari extra." if is_atari_id(env) else "A worker loads your own with --env-module."
    return f"No worker has {env}.{did_you_mean(env, known)} {advice}"
