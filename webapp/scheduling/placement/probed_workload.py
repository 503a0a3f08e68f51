"""From what a probe found to what the composer is shown."""

import hashlib
import json
from collections.abc import Collection

from triga.core.protocol import BackendCosts, BackendName, Message, ProbeAnswer
from triga.core.spec import Spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.placement.cost_estimates import estimate
from triga.webapp.scheduling.placement.types import Workload

# The settings that change what a primitive costs. Rates and schedules do not, so a sweep is measured once.
_SHAPING = (
    *("n_envs", "net_arch", "activation_fn", "batch_size", "n_steps", "n_epochs", "n_critics", "policy_delay"),
    *("double_q", "prioritized_replay", "normalize", "action_masks", "features_extractor", "features_extractor_kwargs"),
    *("use_sde", "cnn", "precision"),
)


class ProbedWorkload(Message):
    format: int = 1
    shapes: AlgorithmShapes
    env_step: float
    env_busy: float
    is_native: bool
    is_gymnasiums: bool
    digest: str  # the same for specs whose primitives cost the same
    render_obstacle: str = ""

    @classmethod
    def from_probe(
        cls, spec: Spec, shapes: AlgorithmShapes, answer: ProbeAnswer, code_digest: str = ""
    ) -> "ProbedWorkload":
        settings = spec.hyperparameters if spec.uses_plugins else [spec.hyperparameters.get(it) for it in _SHAPING]
        what = [spec.env, spec.env_kwargs, spec.wrappers, spec.algorithm, settings, answer.env_digest, code_digest]
        return cls(
            shapes=shapes,
            env_step=answer.env_step,
            env_busy=answer.env_busy,
            is_native=not answer.native_obstacle and not spec.is_asynchronous,
            is_gymnasiums=answer.is_gymnasiums,
            render_obstacle=answer.render_obstacle,
            digest=hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest(),
        )

    def to_workload(self, spec: Spec, footprint: MemoryFootprint, steps: int) -> Workload:
        """A spec that needs only one instance at a time may be of a simulator that allows no more."""
        needs_one = self.shapes.envs == 1 and spec.evaluation_interval >= spec.steps
        may_add = (self.is_gymnasiums or not needs_one) and not spec.is_asynchronous  # whose split is not modelled
        if self.shapes.is_on_policy and not spec.is_asynchronous:  # It finishes its last rollout.
            steps = -(-steps // self.shapes.steps_per_round) * self.shapes.steps_per_round
        return Workload(spec, self.shapes, footprint, steps, may_add_instances=may_add)

    def estimate_costs(self, spec: Spec, kind: str, backends: Collection[str]) -> dict[BackendName, BackendCosts]:
        names: list[BackendName] = [name for name in ("opencl", "torch", "fpga") if name in backends]
        usable = [name for name in names if name != "opencl" or not spec.needs_torch]
        return {
            name: estimate(self.shapes, kind, name, self.env_step, self.env_busy, self.is_native) for name in usable
        }
