"""The devices that each role may take, best first, or why there are none."""

from collections.abc import Callable, Sequence

from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED, Pin, describe_pin
from triga.webapp.scheduling.feasibility import NO_BOARD, explain_unmatched_pin, explain_unusable_board, matches_pin
from triga.webapp.scheduling.placement.throughput_model import acting
from triga.webapp.scheduling.placement.types import ProfiledDevice, Target, Workload


class CandidateTargets:
    def __init__(self, workload: Workload, sites: Sequence[ProfiledDevice]) -> None:
        self._workload = workload
        self._sites = sites
        self._found: dict[tuple[str, Pin], list[Target]] = {}

    def require(self, role: str, pin: Pin) -> list[Target]:
        """Raises BadInput."""
        if not (spots := self.find(role, pin)):
            field = f"placement.{role}" if role in self._workload.spec.constraints else "placement"
            raise BadInput.at(field, self._why_none(role, pin))
        return spots

    def find(self, role: str, pin: Pin) -> list[Target]:
        if (role, pin) not in self._found:
            spots = [spot for site in self._pinned(role, pin) if _is_open(site) for spot in self._on(site, role)]
            if any(it.profiled.device.board and not it.profiled.device.is_emulator for it in spots):
                spots = [it for it in spots if not it.profiled.device.is_emulator]
            cost, need = self.cost_function(role), self._workload.board_requirements(role)
            self._found[role, pin] = sorted(spots, key=lambda it: (cost(it), it.profiled.delay(need)))
        return self._found[role, pin]

    def cost_function(self, role: str) -> Callable[[Target], float]:
        workload, ratio = self._workload, self._workload.shapes.updates_per_step

        def cost(spot: Target) -> float:
            alone = spot.costs.alone
            if role in ("replay", "sum_tree"):
                return alone.insert + ratio * (alone.sample + alone.priority_update)
            if role in ("actor", "evaluator"):
                return acting(alone, workload)[0]
            speedup = max(
                (it for threads, it in spot.costs.speedups.items() if threads <= spot.profiled.cores), default=1
            )
            return ratio * alone.learn / max(1, speedup) + (acting(alone, workload)[0] if role == FUSED else 0)

        return cost

    def _pinned(self, role: str, pin: Pin) -> list[ProfiledDevice]:
        spec, sites = self._workload.spec, list(self._sites)
        for each in spec.pins if role == FUSED else [pin] * (pin != "auto"):
            sites = [site for site in sites if matches_pin(site.device, each)]
        if role in (FUSED, "learner") and spec.needs_gpu:
            return [site for site in sites if site.device.kind == "gpu"]
        return sites

    def _on(self, site: ProfiledDevice, role: str) -> list[Target]:
        spec = self._workload.spec
        wanted = spec.fused_backend if role == FUSED else spec.constraint_for(role).backend
        if role in ("replay", "sum_tree", "evaluator"):  # these train nothing, so the spec's own back end is not theirs
            wanted = spec.constraints[role].backend if role in spec.constraints else "auto"
        spots = [Target(site, backend, costs) for backend, costs in site.costs.items() if wanted in ("auto", backend)]
        if site.device.board:
            # Unasked, an actor takes no board for itself, and a replay none that has no figures for one.
            is_unfit = role == "actor" or (
                role in ("replay", "sum_tree") and not all(it.costs.alone.sample for it in spots)
            )
            refusal = explain_unusable_board(
                site.device, self._workload.board_requirements(role), is_asked=wanted == "fpga"
            )
            return [] if refusal or role == "evaluator" or (is_unfit and wanted != "fpga") else spots
        if role == FUSED:
            return [spot for spot in spots if spot.costs.alone.learn_with_replay is not None]
        if site.device.kind == "cpu" or role in ("actor", "learner"):
            return spots
        needs = {"replay": "torch", "sum_tree": "opencl"}.get(role)  # an evaluator plays in NumPy, on a CPU
        return [spot for spot in spots if spot.backend == needs]

    def _why_none(self, role: str, pin: Pin) -> str:
        if pin != "auto" and not any(matches_pin(site.device, pin) for site in self._sites):
            return explain_unmatched_pin([site.device for site in self._sites], [pin])
        pinned, where = self._pinned(role, pin), "any device" if pin == "auto" else describe_pin(pin)
        if not pinned:
            return f"resources asks for a GPU, and the {role} is pinned to {where}."
        if not (able := [site for site in pinned if self._on(site, role)]):
            if role in self._workload.spec.fpga_roles and role != "evaluator":
                refusals = (
                    explain_unusable_board(it.device, self._workload.board_requirements(role), is_asked=True)
                    for it in pinned
                )
                pins = " and ".join(map(describe_pin, self._workload.spec.pins)) if role == FUSED else where
                has_boards = any(site.device.board for site in self._sites)
                otherwise = f"It is pinned to {pins}, which is none. Use backend: auto." if has_boards else NO_BOARD
                return f"The {role} cannot go on an FPGA. {next(filter(None, refusals), otherwise)}"
            needs = {
                "replay": "Its rows need a CPU, or torch on an accelerator",
                "sum_tree": "It needs a CPU, or OpenCL on an accelerator",
                "evaluator": "It needs a CPU",
            }.get(
                role,
                f"No back end that the spec allows can run this there ({self._workload.spec.constraint_for(role).backend})",
            )
            return f"The {role} cannot go on {where}. {needs}. The Devices page says what each device has."
        return f"The {role} needs {where}, and {able[0].device.name} is {able[0].device.unavailable_reason or 'full'}."


def _is_open(site: ProfiledDevice) -> bool:
    return not site.device.unavailable_reason and site.cores > 0
