"""Chooses where a local run trains: on which device, and whether it is split into roles or batched."""

from typing import NamedTuple

from triga.core.board_inventory import EMULATOR
from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo, RoleAssignment
from triga.core.spec import Spec
from triga.local_training import host_pool
from triga.local_training.display import Display
from triga.workers.backends.fpga import emulator
from triga.workers.daemon.devices import discovery, merging


class LocalPlacement(NamedTuple):
    device: DeviceInfo
    assignments: list[RoleAssignment]  # A fused run has none.
    is_batched: bool
    threads: int  # for each run
    devices: list[DeviceInfo]  # All of this host's that the spec could use.
    modules: list[str]  # What another process imports to find the environment.


def enable_emulator_for(spec: Spec) -> None:
    """Without a server no flag is needed: a spec that asks for an FPGA may use the emulator, if it is installed."""
    if spec.fpga_roles and not emulator.unavailable_reason():
        emulator.enable("backend")


def limit_threads(threads: int, field: str, display: Display) -> int:
    cores = merging.usable_cores()
    if threads > cores:
        display.say(f"{field} {threads} is lowered to {cores}, the cores that this process may use.", "yellow")
    return min(threads, cores)


def find_devices(spec: Spec, threads: int) -> list[DeviceInfo]:
    """Loads only the drivers that the spec could use."""
    may_use_opencl = any(spec.constraint_for(role).backend != "torch" for role in ("learner", *spec.constraints))
    may_use_gpu = bool(spec.pins) or spec.must_split
    enable_emulator_for(spec)
    return discovery.find_devices(with_opencl=may_use_opencl, threads=threads, with_gpus=may_use_gpu)


def choose_placement(
    spec: Spec, devices: list[DeviceInfo], modules: list[str], threads: int, can_probe: bool = True
) -> LocalPlacement:
    """Without a server a run is fused, on the CPU, unless its spec says otherwise.

    `can_probe` is whether another process can make the environment. If not, seeds are batched only when asked to be.
    """
    boards = sorted((device.key for device in devices if device.board), key=lambda key: key == EMULATOR)
    if spec.fpga_roles and not boards:
        raise BadInput.at("backend", f"This host has no FPGA board. {emulator.unavailable_reason()}".strip())
    keys = {pin.removeprefix(f"{host_pool.HOST}/") if isinstance(pin, str) else None for pin in spec.pins}
    keys = keys or {boards[0] if spec.fpga_roles else "cpu"}
    if not keys <= {device.key for device in devices}:
        names = ", ".join(device.key for device in devices)
        raise BadInput.at("placement", f"Without a server it can name only this host's devices: {names}.")
    if len(keys) == 1 and not spec.must_split:
        device = next(device for device in devices if device.key in keys)
        is_batched = (can_probe or spec.together is True) and _should_batch(spec, device, modules)
        return LocalPlacement(device, [], is_batched, 1 if is_batched else threads, devices, modules)
    if not can_probe:
        message = "A split run's roles are processes that make the environment from its id. Give env as module:Id."
        raise BadInput.at("placement", message)
    learner, *others = host_pool.rank_placements(spec, host_pool.probe(spec, modules), devices).placements[0].roles
    assignments: list[RoleAssignment] = [learner.model_copy(update={"threads": threads}), *others]
    return LocalPlacement(devices[0], assignments, False, threads, devices, modules)


def _should_batch(spec: Spec, device: DeviceInfo, modules: list[str]) -> bool:
    seeds = len(spec.seeds)
    if spec.together != "auto":
        return spec.together is True and seeds > 1
    if not spec.should_batch_runs(seeds, device.kind, update_flops=0):  # Then the slow probe is not needed.
        return False
    return "opencl" in device.addresses and host_pool.probe(spec, modules).workload.should_batch_runs(
        spec, seeds, device.kind
    )
