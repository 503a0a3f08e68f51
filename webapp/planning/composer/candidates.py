"""The devices that each role may take, best first, or why there are none."""

from collections.abc import Callable, Sequence

from triga.webapp.planning.composer.model import acting
from triga.webapp.planning.composer.views import Site, Spot, Workload
from triga.webapp.planning.suitability import NO_BOARD, board_obstacle, meets, misplaced
from triga.workers.pins import FUSED, Pin, pin_text
from triga.workers.problems import BadInput


class Candidates:
    def __init__(self, workload: Workload, sites: Sequence[Site]) -> None:
        self._workload = workload
        self._sites = sites
        self._found: dict[tuple[str, Pin], list[Spot]] = {}

    def require(self, role: str, pin: Pin) -> list[Spot]:
        """Raises BadInput."""
        if not (spots := self.find(role, pin)):
            field = f"placement.{role}" if role in self._workload.spec.wishes else "placement"
            raise BadInput.at(field, self._why_none(role, pin))
        return spots

    def find(self, role: str, pin: Pin) -> list[Spot]:
        if (role, pin) not in self._found:
            spots = [spot for site in self._pinned(role, pin) if _is_open(site) for spot in self._on(site, role)]
            if any(it.site.device.board and not it.site.device.is_emulator for it in spots):
                spots = [it for it in spots if not it.site.device.is_emulator]
            cost, need = self.cost_of(role), self._workload.need_of(role)
            self._found[role, pin] = sorted(spots, key=lambda it: (cost(it), it.site.delay(need)))
        return self._found[role, pin]

    def cost_of(self, role: str) -> Callable[[Spot], float]:
        workload, ratio = self._workload, self._workload.shapes.updates_per_step

        def cost(spot: Spot) -> float:
            alone = spot.costs.alone
            if role in ("replay", "sum_tree"):
                return alone.insert + ratio * (alone.sample + alone.priority_update)
            if role in ("actor", "evaluator"):
                return acting(alone, workload)[0]
            speedup = max((it for threads, it in spot.costs.speedups.items() if threads <= spot.site.cores), default=1)
            return ratio * alone.learn / max(1, speedup) + (acting(alone, workload)[0] if role == FUSED else 0)

        return cost

    def _pinned(self, role: str, pin: Pin) -> list[Site]:
        spec, sites = self._workload.spec, list(self._sites)
        for each in spec.pins if role == FUSED else [pin] * (pin != "auto"):
            sites = [site for site in sites if meets(site.device, each)]
        if role in (FUSED, "learner") and spec.needs_gpu:
            return [site for site in sites if site.device.kind == "gpu"]
        return sites

    def _on(self, site: Site, role: str) -> list[Spot]:
        spec = self._workload.spec
        wanted = spec.fused_backend if role == FUSED else spec.wish(role).backend
        if role in ("replay", "sum_tree", "evaluator"):  # these train nothing, so the spec's own back end is not theirs
            wanted = spec.wishes[role].backend if role in spec.wishes else "auto"
        spots = [Spot(site, backend, costs) for backend, costs in site.costs.items() if wanted in ("auto", backend)]
        if site.device.board:
            # Unasked, an actor takes no board for itself, and a replay none that has no figures for one.
            is_unfit = role == "actor" or (
                role in ("replay", "sum_tree") and not all(it.costs.alone.sample for it in spots)
            )
            refusal = board_obstacle(site.device, self._workload.need_of(role), is_asked=wanted == "fpga")
            return [] if refusal or role == "evaluator" or (is_unfit and wanted != "fpga") else spots
        if role == FUSED:
            return [spot for spot in spots if spot.costs.alone.learn_with_replay is not None]
        if site.device.kind == "cpu" or role in ("actor", "learner"):
            return spots
        needs = {"replay": "torch", "sum_tree": "opencl"}.get(role)  # an evaluator plays in NumPy, on a CPU
        return [spot for spot in spots if spot.backend == needs]

    def _why_none(self, role: str, pin: Pin) -> str:
        if pin != "auto" and not any(meets(site.device, pin) for site in self._sites):
            return misplaced([site.device for site in self._sites], [pin])
        pinned, where = self._pinned(role, pin), "any device" if pin == "auto" else pin_text(pin)
        if not pinned:
            return f"resources asks for a GPU, and the {role} is pinned to {where}."
        if not (able := [site for site in pinned if self._on(site, role)]):
            if role in self._workload.spec.roles_on_boards and role != "evaluator":
                refusals = (board_obstacle(it.device, self._workload.need_of(role), is_asked=True) for it in pinned)
                pins = " and ".join(map(pin_text, self._workload.spec.pins)) if role == FUSED else where
                has_boards = any(site.device.board for site in self._sites)
                otherwise = f"It is pinned to {pins}, which is none. Use backend: auto." if has_boards else NO_BOARD
                return f"The {role} cannot go on an FPGA. {next(filter(None, refusals), otherwise)}"
            needs = {
                "replay": "Its rows need a CPU, or torch on an accelerator",
                "sum_tree": "It needs a CPU, or OpenCL on an accelerator",
                "evaluator": "It needs a CPU",
            }.get(
                role, f"No back end that the spec allows can run this there ({self._workload.spec.wish(role).backend})"
            )
            return f"The {role} cannot go on {where}. {needs}. The Devices page says what each device has."
        return f"The {role} needs {where}, and {able[0].device.name} is {able[0].device.obstacle or 'full'}."


def _is_open(site: Site) -> bool:
    return not site.device.obstacle and site.cores > 0
