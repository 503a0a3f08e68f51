"""This host as the composer's whole pool, for `triga plan` and `triga train` with no server."""

import socket
from collections.abc import Mapping, Sequence

from triga.core.errors import BadInput, Problem
from triga.core.protocol import DeviceInfo, ProbeAnswer, ProbeRequest, ProfileAnswer, ProfileRequest
from triga.core.spec import Spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.placement.composer import compose
from triga.webapp.scheduling.placement.probed_workload import ProbedWorkload
from triga.webapp.scheduling.placement.types import Composition, LinkSpeeds, ProfiledDevice, ProfiledPool
from triga.webapp.scheduling.resources import PoolDevice
from triga.workers.daemon.runners.handle import Runner, RunnerDied
from triga.workers.daemon.runners.messages import RunnerRequest

HOST = socket.gethostname().split(".")[0]
_SECONDS = 600.0


def device_name(device: DeviceInfo) -> str:
    return f"{HOST}/{device.key}"


def measure(spec: Spec, device: DeviceInfo, modules: list[str]) -> ProfileAnswer:
    answer = _ask(ProfileRequest(spec=spec, device=device, threads=max(1, device.cores)), modules)
    assert isinstance(answer, ProfileAnswer)
    return answer


def probe(spec: Spec, modules: list[str], is_launch: bool = False) -> tuple[ProbedWorkload, MemoryFootprint]:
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
        return ProbedWorkload.from_probe(spec, answer.shapes, answer), MemoryFootprint(
            answer.replay_bytes, answer.working_bytes
        )
    config = spec.settings.config(answer.spaces, spec.steps, seed=0)
    return ProbedWorkload.from_probe(spec, AlgorithmShapes.of(spec.settings, config), answer), MemoryFootprint(
        config.replay_bytes, config.working_bytes
    )


def rank_placements(
    spec: Spec,
    probed: tuple[ProbedWorkload, MemoryFootprint],
    devices: Sequence[DeviceInfo],
    profiles: Mapping[str, ProfileAnswer] = {},
) -> Composition:
    """`profiles` are by the devices' keys."""
    (traits, footprint), cpu, sites = probed, devices[0], []
    for number, device in enumerate(devices):
        view = PoolDevice(
            number,
            device_name(device),
            device.kind,
            device.memory,
            backends=frozenset(device.addresses),
            board=device.board,
        )
        measured = profiles[device.key].costs if device.key in profiles else {}
        costs = measured or traits.estimate_costs(spec, device.kind, device.addresses)
        sites.append(ProfiledDevice(view, HOST, cpu.cores, cpu.memory, costs, bool(measured)))
    speeds = {frozenset([HOST]): each.shared_memory for each in profiles.values() if each.shared_memory}
    workload = traits.to_workload(spec, footprint, spec.steps)
    return compose(workload, ProfiledPool(sites, LinkSpeeds(speeds)), spec.resources.cores or cpu.cores)


def _ask(request: RunnerRequest, modules: list[str]) -> object:
    runner = Runner("", modules)
    try:
        *_, answer = runner.request(request, _SECONDS)
    except RunnerDied as death:
        raise BadInput.at("env", f"The process that tries it {death}. {death.output[-1000:]}".strip()) from None
    finally:
        runner.kill()
    return answer
