"""Finds the targets that each role may take, fastest first, or says why there are none."""

from collections.abc import Callable, Sequence

from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED, Pin, describe_pin
from triga.webapp.scheduling.feasibility import NO_BOARD, explain_unmatched_pin, explain_unusable_board, matches_pin
from triga.webapp.scheduling.placement.throughput_model import acting_time
from triga.webapp.scheduling.placement.types import ProfiledDevice, Target, Workload

_ACCELERATOR_BACKENDS = {"replay": "torch", "sum_tree": "opencl"}  # An evaluator has none, as it plays in NumPy.
_DEVICE_NEEDS = {
    "replay": "It needs a CPU, or torch on an accelerator",
    "sum_tree": "It needs a CPU, or OpenCL on an accelerator",
    "evaluator": "It needs a CPU",
}


class CandidateTargets:
    def __init__(self, workload: Workload, devices: Sequence[ProfiledDevice]) -> None:
        self._workload, self._spec = workload, workload.spec
        self._devices = devices
        self._found: dict[tuple[str, Pin], list[Target]] = {}

    def require(self, role: str, pin: Pin) -> list[Target]:
        """Returns what `find` does, but raises BadInput if there is no target."""
        if targets := self.find(role, pin):
            return targets
        field = f"placement.{role}" if role in self._spec.constraints else "placement"
        raise BadInput.at(field, self._explain_no_target(role, pin))

    def find(self, role: str, pin: Pin) -> list[Target]:
        if (role, pin) not in self._found:
            targets = []
            for profiled in self._pinned_devices(role, pin):
                if not profiled.device.unavailable_reason and profiled.cores > 0:
                    targets += self._targets_on(profiled, role)
            if any(target.device.board and not target.device.is_emulator for target in targets):
                targets = [target for target in targets if not target.device.is_emulator]
            cost, requirement = self.cost_function(role), self._workload.board_requirements(role)
            targets.sort(key=lambda target: (cost(target), target.reprogram_delay(requirement)))
            self._found[role, pin] = targets
        return self._found[role, pin]

    def cost_function(self, role: str) -> Callable[[Target], float]:
        """Returns a function that gives the role's seconds for each environment step on a target."""
        workload, updates_per_step = self._workload, self._workload.shapes.updates_per_step

        def cost(target: Target) -> float:
            times = target.costs.alone
            if role in ("replay", "sum_tree"):
                return times.insert + updates_per_step * (times.sample + times.priority_update)
            if role in ("actor", "evaluator"):
                return acting_time(times, workload).wall
            speedups = [gain for threads, gain in target.costs.speedups.items() if threads <= target.profiled.cores]
            learning = updates_per_step * times.learn / max([1, *speedups])
            return learning + acting_time(times, workload).wall if role == FUSED else learning

        return cost

    def _pinned_devices(self, role: str, pin: Pin) -> list[ProfiledDevice]:
        devices = list(self._devices)
        for required in self._spec.pins if role == FUSED else [pin]:
            if required != "auto":
                devices = [profiled for profiled in devices if matches_pin(profiled.device, required)]
        if role in (FUSED, "learner") and self._spec.needs_gpu:
            return [profiled for profiled in devices if profiled.device.kind == "gpu"]
        return devices

    def _required_backend(self, role: str) -> str:
        spec = self._spec
        if role in ("replay", "sum_tree", "evaluator"):  # These train nothing, so the spec's `backend` is not for them.
            return spec.constraints[role].backend if role in spec.constraints else "auto"
        return spec.fused_backend if role == FUSED else spec.constraint_for(role).backend

    def _targets_on(self, profiled: ProfiledDevice, role: str) -> list[Target]:
        device, backend = profiled.device, self._required_backend(role)
        targets = [Target(profiled, name, costs) for name, costs in profiled.costs.items() if backend in ("auto", name)]
        if device.board:
            return targets if self._may_use_board(profiled, role, targets, wants_fpga=backend == "fpga") else []
        if role == FUSED:
            return [target for target in targets if target.costs.alone.learn_with_replay is not None]
        if device.kind == "cpu" or role in ("actor", "learner"):
            return targets
        return [target for target in targets if target.backend == _ACCELERATOR_BACKENDS.get(role)]

    def _may_use_board(self, profiled: ProfiledDevice, role: str, targets: list[Target], wants_fpga: bool) -> bool:
        requirement = self._workload.board_requirements(role)
        if role == "evaluator" or explain_unusable_board(profiled.device, requirement, wants_fpga):
            return False
        if wants_fpga:
            return True
        # Unless the spec asks, an actor takes no board, and a replay takes only one whose sampling time is known.
        if role in ("replay", "sum_tree"):
            return all(target.costs.alone.sample for target in targets)
        return role != "actor"

    def _explain_no_target(self, role: str, pin: Pin) -> str:
        devices = [profiled.device for profiled in self._devices]
        if pin != "auto" and not any(matches_pin(device, pin) for device in devices):
            return explain_unmatched_pin(devices, [pin])
        pinned, where = self._pinned_devices(role, pin), "any device" if pin == "auto" else describe_pin(pin)
        if not pinned:
            return f"resources asks for a GPU, and the {role} is pinned to {where}."
        if capable := [profiled.device for profiled in pinned if self._targets_on(profiled, role)]:
            return f"The {role} needs {where}, and {capable[0].name} is {capable[0].unavailable_reason or 'full'}."
        if role in self._spec.fpga_roles and role != "evaluator":
            return f"The {role} cannot go on an FPGA. {self._explain_no_board(role, pinned, where)}"
        backend = self._spec.constraint_for(role).backend
        needs = _DEVICE_NEEDS.get(role, f"No back end that the spec allows can run this there ({backend})")
        return f"The {role} cannot go on {where}. {needs}. The Devices page says what each device has."

    def _explain_no_board(self, role: str, pinned: list[ProfiledDevice], where: str) -> str:
        requirement = self._workload.board_requirements(role)
        for profiled in pinned:
            if reason := explain_unusable_board(profiled.device, requirement, wants_fpga=True):
                return reason
        if not any(profiled.device.board for profiled in self._devices):
            return NO_BOARD
        pins = " and ".join(map(describe_pin, self._spec.pins)) if role == FUSED else where
        return f"It is pinned to {pins}, which is not an FPGA. Use backend: auto."
