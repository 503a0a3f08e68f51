"""What admission learns of an experiment by probing its environment, from which the composer's input is built."""

import hashlib
import json
from collections.abc import Collection
from typing import Self

from triga.core.errors import BadInput
from triga.core.placement_constraints import FUSED
from triga.core.protocol import BackendCosts, BackendName, Message, ProbeAnswer
from triga.core.spec import Spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.webapp.scheduling.feasibility import MemoryFootprint
from triga.webapp.scheduling.placement.cost_estimates import estimate_backend_costs
from triga.webapp.scheduling.placement.types import Workload

# The settings that change what a primitive costs. Rates and schedules do not, so a sweep is measured once.
_COST_SETTINGS = (
    *("n_envs", "net_arch", "activation_fn", "batch_size", "n_steps", "n_epochs", "n_critics", "policy_delay"),
    *("double_q", "prioritized_replay", "normalize", "action_masks", "features_extractor", "features_extractor_kwargs"),
    *("use_sde", "cnn", "cnn_output_dim", "precision", "layer_norm"),
    *("n_quantiles", "top_quantiles_to_drop_per_net", "batch_norm"),
    *("rnn_type", "lstm_hidden_size", "n_lstm_layers", "enable_critic_lstm", "shared_lstm"),
)


class ProbedWorkload(Message):
    """An experiment stores this as JSON, so its fields keep their names."""

    format: int = 1
    shapes: AlgorithmShapes
    env_step: float
    env_busy: float
    is_native: bool  # The environment can be compiled into the kernel.
    is_gymnasiums: bool  # The environment is one of Gymnasium's own.
    digest: str  # It is the same for specs whose primitives cost the same.
    render_obstacle: str = ""  # why no video can be recorded
    # For a plug-in, neither is set if the probe did not try to compile it, ran out of time, or was one of 0.1.0.
    has_compiled: bool = False
    compile_problem: str = ""

    @classmethod
    def from_probe(cls, spec: Spec, shapes: AlgorithmShapes, answer: ProbeAnswer, code_digest: str = "") -> Self:
        """Raises BadInput if the spec needs opencl, and its plug-in cannot be compiled."""
        if answer.compile_problem and (field := _field_requiring_opencl(spec)):
            raise BadInput.at(field, f"This needs opencl, which cannot run the spec. {answer.compile_problem}")
        settings = _cost_settings(spec, answer)
        inputs = [spec.env, spec.env_kwargs, spec.wrappers, spec.algorithm, settings, answer.env_digest, code_digest]
        inputs.append(bool(spec.hyperparameters.get("dropout_rate")))
        if spec.has_hindsight:
            inputs.append(spec.hyperparameters.get("replay_buffer_kwargs"))
        return cls(
            shapes=shapes,
            env_step=answer.env_step,
            env_busy=answer.env_busy,
            is_native=not (answer.compiled_env_problem or answer.compile_problem or spec.is_asynchronous),
            is_gymnasiums=answer.is_gymnasiums,
            render_obstacle=answer.render_obstacle,
            has_compiled=answer.has_compiled,
            compile_problem=answer.compile_problem,
            digest=hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest(),
        )

    @property
    def warnings(self) -> list[str]:
        if not self.compile_problem:
            return []
        return [f"It will train on torch, which is slower. {self.compile_problem}"]

    def may_need_torch(self, spec: Spec) -> bool:
        return spec.has_plugin_network and not self.has_compiled

    def should_batch_runs(self, spec: Spec, runs: int, kind: str) -> bool:
        if not self.is_native or (spec.together == "auto" and self.may_need_torch(spec)):
            return False
        return spec.should_batch_runs(runs, kind, self.shapes.update_flops)

    def to_workload(self, spec: Spec, footprint: MemoryFootprint, steps: int) -> Workload:
        if spec.is_asynchronous:  # The throughput model does not cover its split, so only a pin adds actors.
            return Workload(spec, self.shapes, footprint, steps, may_add_instances=False)
        if spec.has_hindsight and spec.curriculum:  # It must train in one process.
            return Workload(spec, self.shapes, footprint, steps, may_add_instances=False)
        if self.shapes.is_on_policy:  # The run finishes its last rollout.
            steps += -steps % self.shapes.steps_per_round
        # A spec that needs only one instance at a time may be of a simulator that allows no more.
        needs_one = self.shapes.envs == 1 and spec.evaluation_interval >= spec.steps
        return Workload(spec, self.shapes, footprint, steps, may_add_instances=self.is_gymnasiums or not needs_one)

    def estimate_costs(self, spec: Spec, kind: str, backends: Collection[str]) -> dict[BackendName, BackendCosts]:
        needs_torch = spec.needs_torch or self.compile_problem
        allowed: list[BackendName] = ["torch", "fpga"] if needs_torch else ["opencl", "torch", "fpga"]
        return {
            backend: estimate_backend_costs(self.shapes, kind, backend, self.env_step, self.env_busy, self.is_native)
            for backend in allowed
            if backend in backends
        }


def _field_requiring_opencl(spec: Spec) -> str | None:
    if spec.backend == "opencl":
        return "backend"
    for role, constraint in spec.constraints.items():
        if role in (FUSED, "actor", "learner") and constraint.backend == "opencl":
            return f"placement.{role}"
    return spec.field_requiring_compiled_env


def _cost_settings(spec: Spec, answer: ProbeAnswer) -> object:
    """Returns the hyperparameters that may change what a primitive costs."""
    hyperparameters = spec.hyperparameters
    if spec.is_plugin:  # Its own settings are unknown here, but a real number is no size.
        return {name: value for name, value in hyperparameters.items() if not isinstance(value, float)}
    if spec.uses_plugins and not answer.is_gymnasiums:  # require_unchanged_source compares such digests of 0.1.0.
        return hyperparameters
    return list(map(hyperparameters.get, _COST_SETTINGS))
