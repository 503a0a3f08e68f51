"""Chooses where `triga train` runs: on which device, and whether it is split into roles or batched."""

from typing import NamedTuple

from triga.cli.local import host_pool
from triga.core.board_inventory import EMULATOR
from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo, RoleAssignment
from triga.core.spec import Spec
from triga.workers.backends.fpga import emulator


class LocalPlacement(NamedTuple):
    device: DeviceInfo
    assignments: list[RoleAssignment]  # A fused run has none.
    is_batched: bool


def choose_placement(spec: Spec, devices: list[DeviceInfo], modules: list[str], threads: int) -> LocalPlacement:
    """Without a server a run is fused, on the CPU, unless its spec says otherwise."""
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
        return LocalPlacement(device, [], _should_batch(spec, device, modules))
    learner, *others = host_pool.rank_placements(spec, host_pool.probe(spec, modules), devices).placements[0].roles
    return LocalPlacement(devices[0], [learner.model_copy(update={"threads": threads}), *others], is_batched=False)


def _should_batch(spec: Spec, device: DeviceInfo, modules: list[str]) -> bool:
    seeds = len(spec.seeds)
    if spec.together != "auto":
        return spec.together is True and seeds > 1
    if not spec.should_batch_runs(seeds, device.kind, update_flops=0):  # Then the slow probe is not needed.
        return False
    return "opencl" in device.addresses and host_pool.probe(spec, modules).workload.should_batch_runs(
        spec, seeds, device.kind
    )
