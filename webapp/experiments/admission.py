"""Refusing, before it queues, a spec that the pool cannot run."""

from triga.webapp.experiments import artifacts
from triga.webapp.planning.scheduler import suitable
from triga.webapp.pool import probes, selectors
from triga.webapp.pool.models import Host
from triga.workers.algorithms import ALGORITHMS, require_kin
from triga.workers.problems import BadInput, Problem, did_you_mean
from triga.workers.protocol import ProbeAnswer
from triga.workers.spec import Spec


def admit(spec: Spec) -> Spec:
    """With a plug-in's defaults filled in. Raises BadInput."""
    if ":" in spec.env:
        raise BadInput.at(
            "env",
            "The module:Id form would let a spec import any module. "
            "Start the worker with --env-module, and give the id alone.",
        )
    if isinstance(spec.init_from, str):
        raise BadInput.at("init_from", "Through the server this must be a run's number, as in its page's address.")
    if spec.init_from:
        if not (weights := artifacts.latest_weights(spec.init_from)):
            raise BadInput.at("init_from", f"There is no run {spec.init_from} with a policy or a checkpoint.")
        require_kin(weights.run.experiment.document["algorithm"], spec.algorithm)
    if spec.backend == "opencl" or spec.native_env is True:
        _require_kernel(spec)

    answer = _probe(spec)
    assert answer.spaces
    if spec.algorithm in ALGORITHMS:
        spec.settings.config(answer.spaces, spec.steps, seed=0)
    else:
        spec = spec.model_copy(update={"hyperparameters": answer.hyperparameters or {}})
    if spec.native_env is True and answer.native_obstacle:
        raise BadInput.at("native_env", answer.native_obstacle)
    devices = suitable(selectors.pool_view(), spec)
    if isinstance(devices, Problem):
        raise BadInput(devices)
    return spec


def _require_kernel(spec: Spec) -> None:
    if spec.algorithm not in ALGORITHMS or spec.hyperparameters.get("features_extractor"):
        field = "backend" if spec.backend == "opencl" else "native_env"
        raise BadInput.at(field, "A plug-in's algorithm or features_extractor runs only on torch. Use auto.")


def _probe(spec: Spec) -> ProbeAnswer:
    hosts = list(Host.objects.order_by("-last_seen"))
    placeable = suitable(selectors.pool_view(), spec)
    preferred = set() if isinstance(placeable, Problem) else {device.host for device in placeable}
    # An edited module may register an id that its host has not listed yet.
    candidates = [host for host in hosts if host.online and (spec.env in host.environments or host.modules)]
    candidates.sort(key=lambda host: (host.name not in preferred, spec.env not in host.environments))
    refusal: list[Problem] = []
    for host in candidates:
        answer = probes.ask(host, spec)
        if answer and answer.spaces:
            return answer
        if answer is None:
            refusal = refusal or [
                Problem("env", f"{host.name} gave no answer when asked to try {spec.env}. Try again.")
            ]
        elif answer.problems:
            refusal = [Problem(field, f"{cause} (Tried on {host.name}.)") for field, cause in answer.problems]
            if spec.env in host.environments:
                break
    raise BadInput(*refusal or [Problem("env", _why_absent(spec.env))])


def _why_absent(env: str) -> str:
    if offline := [host.name for host in Host.objects.all() if env in host.environments and not host.online]:
        return f"Only {', '.join(offline)} has {env}, and is offline. Start its worker."
    if not (known := selectors.environment_ids()):
        return "No worker is online. The Devices page shows how to add one."
    return f"No worker has {env}.{did_you_mean(env, known)} A worker loads your own with --env-module."
