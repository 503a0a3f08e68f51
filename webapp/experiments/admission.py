"""Refusing, before it queues, a spec that the pool cannot run."""

from triga.webapp.planning.scheduler import suitable
from triga.webapp.pool import probes, selectors
from triga.webapp.pool.models import Host
from triga.workers.problems import BadInput, Problem, did_you_mean
from triga.workers.spaces import Spaces
from triga.workers.spec import Spec


def admit(spec: Spec) -> None:
    """Raises BadInput."""
    if ":" in spec.env:
        raise BadInput.at(
            "env",
            "The module:Id form would let a spec import any module. "
            "Start the worker with --env-module, and give the id alone.",
        )
    spec.settings.config(_spaces(spec), spec.steps, seed=0)
    devices = suitable(selectors.pool_view(), spec)
    if isinstance(devices, Problem):
        raise BadInput(devices)


def _spaces(spec: Spec) -> Spaces:
    hosts = list(Host.objects.order_by("-last_seen"))
    placeable = suitable(selectors.pool_view(), spec)
    preferred = set() if isinstance(placeable, Problem) else {device.host for device in placeable}
    # An edited module may register an id that its host has not listed yet.
    candidates = [host for host in hosts if host.online and (spec.env in host.environments or host.modules)]
    candidates.sort(key=lambda host: (host.name not in preferred, spec.env not in host.environments))
    refusal = None
    for host in candidates:
        answer = probes.ask(host, spec.env, spec.env_kwargs)
        if answer and answer.spaces:
            return answer.spaces
        if answer is None:
            refusal = refusal or Problem("env", f"{host.name} gave no answer when asked to try {spec.env}. Try again.")
        elif answer.problem:
            refusal = Problem(answer.field, f"{answer.problem} (Tried on {host.name}.)")
            if spec.env in host.environments:
                break
    raise BadInput(refusal or Problem("env", _why_absent(spec.env)))


def _why_absent(env: str) -> str:
    if offline := [host.name for host in Host.objects.all() if env in host.environments and not host.online]:
        return f"Only {', '.join(offline)} has {env}, and is offline. Start its worker."
    if not (known := selectors.environment_ids()):
        return "No worker is online. The Devices page shows how to add one."
    return f"No worker has {env}.{did_you_mean(env, known)} A worker loads your own with --env-module."
