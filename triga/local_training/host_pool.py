"""Presents this host to the composer as a whole pool, for `triga plan` and `triga train` with no server."""

import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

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
_TIMEOUT_SECONDS = 600.0


class ProbeResult(NamedTuple):
    workload: ProbedWorkload
    footprint: MemoryFootprint


def device_name(device: DeviceInfo) -> str:
    return f"{HOST}/{device.key}"


def measure(spec: Spec, device: DeviceInfo, modules: list[str]) -> ProfileAnswer:
    answer = _request_in_runner(ProfileRequest(spec=spec, device=device, threads=max(1, device.cores)), modules)
    assert isinstance(answer, ProfileAnswer)
    return answer


def probe(spec: Spec, modules: list[str], is_launch: bool = False) -> ProbeResult:
    """Probes the environment in a runner, so that this process holds no instance of it.

    With `is_launch` it also applies the checks that only a new experiment must pass.
    """
    answer = _request_in_runner(ProbeRequest(spec=spec), modules)
    assert isinstance(answer, ProbeAnswer)
    if not answer.spaces and not answer.problems:
        raise BadInput.at("env", f"No environment is registered as {spec.env!r}. Name its module with --env-module.")
    if not answer.spaces:
        raise BadInput(*(Problem(*problem) for problem in answer.problems))
    if is_launch and answer.launch_problems:
        raise BadInput(*(Problem(*problem) for problem in answer.launch_problems))
    if answer.shapes:  # Only the runner can compute these for a plug-in.
        shapes, footprint = answer.shapes, MemoryFootprint(answer.replay_bytes, answer.working_bytes)
    else:
        config = spec.settings.config(answer.spaces, spec.steps, seed=0)
        shapes = AlgorithmShapes.of(spec.settings, config)
        footprint = MemoryFootprint(config.replay_bytes, config.working_bytes)
    return ProbeResult(ProbedWorkload.from_probe(spec, shapes, answer), footprint)


def rank_placements(
    spec: Spec, probed: ProbeResult, devices: Sequence[DeviceInfo], profiles: Mapping[str, ProfileAnswer] = {}
) -> Composition:
    """`profiles` maps a device's key to its measurements. A device without any gets estimates."""
    cpu, profiled = devices[0], []
    for number, device in enumerate(devices):
        name, backends = device_name(device), frozenset(device.addresses)
        pool_device = PoolDevice(number, name, device.kind, device.memory, backends=backends, board=device.board)
        measured = profiles[device.key].costs if device.key in profiles else {}
        costs = measured or probed.workload.estimate_costs(spec, device.kind, device.addresses)
        profiled.append(ProfiledDevice(pool_device, HOST, cpu.cores, cpu.memory, costs, bool(measured)))
    speeds = {frozenset([HOST]): profile.shared_memory for profile in profiles.values() if profile.shared_memory}
    workload = probed.workload.to_workload(spec, probed.footprint, spec.steps)
    return compose(workload, ProfiledPool(profiled, LinkSpeeds(speeds)), spec.resources.cores or cpu.cores)


def _request_in_runner(request: RunnerRequest, modules: list[str]) -> object:
    runner = Runner("", modules)
    try:
        *_, answer = runner.request(request, _TIMEOUT_SECONDS)
    except RunnerDied as death:
        raise BadInput.at("env", f"The process that probes it {death}. {death.output[-1000:]}".strip()) from None
    finally:
        runner.kill()
    return answer
