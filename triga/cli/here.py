"""This host as the composer's whole pool, for `triga plan` and `triga train` with no server."""

import socket
from collections.abc import Mapping, Sequence

from triga.webapp.planning.composer.search import compose
from triga.webapp.planning.composer.views import Composition, Links, Pool, Site
from triga.webapp.planning.composer.workloads import Traits
from triga.webapp.planning.suitability import Footprint
from triga.webapp.planning.views import DeviceView
from triga.workers.host.messages import Request
from triga.workers.host.runners import Runner, RunnerDied
from triga.workers.problems import BadInput, Problem
from triga.workers.protocol import Device, ProbeAnswer, ProbeRequest, Profile, ProfileRequest
from triga.workers.spec import Spec

HOST = socket.gethostname().split(".")[0]
_SECONDS = 600.0


def name_of(device: Device) -> str:
    return f"{HOST}/{device.key}"


def measure(spec: Spec, device: Device, modules: list[str]) -> Profile:
    answer = _ask(ProfileRequest(spec=spec, device=device, threads=max(1, device.cores)), modules)
    assert isinstance(answer, Profile)
    return answer


def probe(spec: Spec, modules: list[str], is_launch: bool = False) -> tuple[Traits, Footprint]:
    """In a runner, so that this process holds no instance of the environment.

    With `is_launch` it also refuses what only a new experiment is refused for.
    """
    answer = _ask(ProbeRequest(spec=spec), modules)
    assert isinstance(answer, ProbeAnswer)
    if not answer.spaces:
        absent = Problem("env", f"No environment is registered as {spec.env!r}. Name its module with --env-module.")
        raise BadInput(*[Problem(*each) for each in answer.problems] or [absent])
    if is_launch and answer.launch_problems:
        raise BadInput(*[Problem(*each) for each in answer.launch_problems])
    if answer.shapes:
        return Traits.of(spec, answer.shapes, answer), Footprint(answer.replay_bytes, answer.working_bytes)
    config = spec.settings.config(answer.spaces, spec.steps, seed=0)
    return Traits.of(spec, spec.settings.shapes(config), answer), Footprint(config.replay_bytes, config.working_bytes)


def composition(
    spec: Spec, probed: tuple[Traits, Footprint], devices: Sequence[Device], profiles: Mapping[str, Profile] = {}
) -> Composition:
    """`profiles` are by the devices' keys."""
    (traits, footprint), cpu, sites = probed, devices[0], []
    for number, device in enumerate(devices):
        view = DeviceView(
            number,
            name_of(device),
            device.kind,
            device.memory,
            backends=frozenset(device.addresses),
            board=device.board,
        )
        measured = profiles[device.key].costs if device.key in profiles else {}
        costs = measured or traits.estimates(spec, device.kind, device.addresses)
        sites.append(Site(view, HOST, cpu.cores, cpu.memory, costs, bool(measured)))
    speeds = {frozenset([HOST]): each.shared_memory for each in profiles.values() if each.shared_memory}
    workload = traits.workload(spec, footprint, spec.steps)
    return compose(workload, Pool(sites, Links(speeds)), spec.resources.cores or cpu.cores)


def _ask(request: Request, modules: list[str]) -> object:
    runner = Runner("", modules)
    try:
        *_, answer = runner.ask(request, _SECONDS)
    except RunnerDied as death:
        raise BadInput.at("env", f"The process that tries it {death}. {death.output[-1000:]}".strip()) from None
    finally:
        runner.kill()
    return answer
