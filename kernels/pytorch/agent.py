"""What every torch agent shares: its parts, optimisers, statistics and state."""

import copy
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from triga.kernels import acting, networks, random_numbers
from triga.kernels.config import AgentConfig, LinearSchedule
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.pytorch.graphs import (
    Arrays,
    CudaGraphRecorder,
    GraphInputs,
    GraphRecorder,
    GraphRunner,
    TensorUploader,
)
from triga.kernels.pytorch.networks import Cnn, Mlp, to_arrays, to_tensors
from triga.kernels.replay.agents import BufferAgent

C = TypeVar("C", bound=AgentConfig)
Part = nn.Module | nn.Parameter


def _moments(optimiser: torch.optim.Optimizer) -> dict[str, str]:
    """Where it keeps them."""
    if isinstance(optimiser, torch.optim.RMSprop):
        return {networks.SECOND_MOMENT: "square_avg"}
    return {networks.FIRST_MOMENT: "exp_avg", networks.SECOND_MOMENT: "exp_avg_sq"}


class TorchAgent(BufferAgent, Generic[C]):
    """A subclass gives `phases`, `actor_outputs` and `loss`. Its parts are then attributes of `online`."""

    norm_names = ("grad_norm",)  # the statistic of each phase's gradient
    errors: Tensor | None = None

    def __init__(self, config: C, device: str) -> None:
        self.config = config
        self.device = torch.device(device)
        self.updates_at_once = max(1, min(64, int(2e9 / (config.update_flops or 1e8))))
        self.remarks: list[str] = []  # how it uses an accelerator, for the run's log
        self._sums: dict[str, Tensor] = {}
        self._counts: Counter[str] = Counter()
        self._steps: Counter[int] = Counter()  # by phase
        self._first_sample = 0
        self._routines: GraphRunner | None = None
        self._given: GraphInputs = {}  # within an update that is a graph: what differs from one to the next

        torch.manual_seed(config.seed)
        phases = self.phases()
        self.online: Any = nn.Module()
        self.target: Any = nn.Module()
        for phase in phases:
            for name, part in phase.items():
                setattr(self.online, name, part)
        self.online.load_state_dict(
            to_tensors(networks.under_prefix(networks.ONLINE, config.initial_state())), strict=False
        )
        for name in self.targets():
            setattr(self.target, name, copy.deepcopy(getattr(self.online, name)).requires_grad_(False))
        self.online.to(self.device).eval()
        self.target.to(self.device).eval()
        trained = [(name, parameter) for name, parameter in self.online.named_parameters() if parameter.requires_grad]
        self.parameters = [{name: it for name, it in trained if name.split(".")[0] in phase} for phase in phases]
        self.optimisers = [self.optimiser(parameters.values()) for parameters in self.parameters]
        if self.device.type == "cuda":  # ROCm's too
            torch.cuda.set_device(self.device)
            # cuDNN would otherwise take TF32 unasked.
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = config.precision == "tf32"
            self.accelerate(CudaGraphRecorder(self.device))
        elif self.device.type != "cpu":
            self.accelerate(None)

    def accelerate(self, recorder: GraphRecorder | None) -> None:
        """From now on, work as suits a device that is apart from its host."""
        if recorder and (obstacle := self.graph_obstacle()):
            recorder = None
            self.remarks.append(f"Updates are not captured as graphs, because {obstacle}.")
        elif recorder:
            self.remarks.append("Each update is replayed as one graph.")
            for optimiser in self.optimisers:
                optimiser.param_groups[0]["capturable"] = self.device.type == "cuda"
        self._routines = GraphRunner(TensorUploader(self.device), recorder, (self._steps, self._counts))

    def graph_obstacle(self) -> str | None:
        return "a plug-in's code may differ from call to call" if self.config.plugin or self.config.extractor else None

    def noise_shapes(self) -> list[tuple[int, ...]]:
        """What each phase asks of `normals`. A graph is given it in advance."""
        return []

    def branches(self) -> Hashable:
        """Whatever decides which way the next update's code goes. Each way is a graph."""
        return None

    def phases(self) -> list[dict[str, Part]]:
        """What each optimiser trains, by name."""

        def build(part: Any) -> Part:
            kind = {networks.MlpShape: Mlp, networks.CnnShape: Cnn}.get(type(part))
            return kind(part, self.config.precision) if kind else nn.Parameter(torch.tensor(part))

        return [{name: build(part) for name, part in phase.items()} for phase in self.config.phases]

    def targets(self) -> list[str]:
        """The parts that `target` holds a copy of."""
        return self.config.targets

    def optimiser(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Adam | torch.optim.RMSprop:
        return torch.optim.Adam(parameters, fused=True)

    @abstractmethod
    def actor_outputs(self, observations: Tensor) -> Tensor:
        """A score for each option of each choice, or a box's action before any squashing."""

    @abstractmethod
    def loss(self, phase: int, batch: Any, progress: float) -> Tensor | None:
        """None skips the phase."""

    def stepped(self, phase: int) -> None:
        """Follows each optimiser step."""

    @property
    def updates(self) -> int:
        return self._steps[0]

    def outputs(self, observations: Floats) -> Floats:
        return self._infer(self.actor_outputs, observations)

    def update(self, batch: Any, progress: float) -> bool:
        if not self._routines:
            return self._run_phases(batch, progress)
        return self._update_from(batch._asdict(), lambda given: type(batch)(*map(given.get, batch._fields)), progress)

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        self._first_sample = first
        self._set_training(True)
        loss = self.loss(phase, type(batch)(*map(self.tensor, batch)), progress)
        self._set_training(False)
        if loss is None:
            return {}
        parameters = self.parameters[phase]
        gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
        return dict(zip(parameters, gradients, strict=True))

    def apply(self, phase: int, gradients: Mapping[str, Any], progress: float) -> None:
        parameters, optimiser = self.parameters[phase], self.optimisers[phase]
        for name, parameter in parameters.items():
            parameter.grad = self.tensor(gradients[name]).clone(memory_format=torch.contiguous_format)
        norm = nn.utils.clip_grad_norm_(parameters.values(), min(self.config.max_grad_norm, 3e38))
        self.record(**{self.norm_names[phase] if len(self.norm_names) > phase else f"grad_norm_{phase}": norm})
        optimiser.param_groups[0]["lr"] = self.scheduled("learning_rate", progress)
        optimiser.step()
        self._steps[phase] += 1
        self.stepped(phase)

    def update_target(self) -> None:
        pass  # an on-policy agent has none

    def finish(self) -> None:
        if self.device.type != "cpu":
            getattr(torch, self.device.type).synchronize()

    def tensor(self, array: Any) -> Tensor:
        if self._routines and isinstance(array, np.ndarray) and array.ndim:
            return self._routines.uplink.send(array)
        return torch.as_tensor(array, device=self.device)

    def normals(self, phase: int, like: Tensor) -> Tensor:
        """Standard normal noise for a loss. It depends on the seed and the update alone."""
        if not (first := self._first_sample):
            return self.shared_normals(phase, like)
        return self.tensor(self._draw(self.updates, phase, (first + len(like), *like.shape[1:]))[first:])

    def shared_normals(self, phase: int, like: Tensor) -> Tensor:
        """The same for every part of a batch."""
        return (
            self._given[f"noise {phase}"] if self._given else self.tensor(self._draw(self.updates, phase, like.shape))
        )

    def scheduled(self, name: str, progress: float) -> Any:
        """A Schedule of the config, as a number or as a graph's tensor."""
        return self._given[name] if self._given else getattr(self.config, name).at(progress)

    def greedy(self, observations: Floats) -> Floats:
        return acting.greedy(self.config, self.outputs(observations), observations)

    def record(self, **statistics: Tensor | float) -> None:
        """Each becomes the curve train/NAME. Summed on the device, so that an update never waits for it."""
        for name, value in statistics.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros(1, device=self.device)
            self._sums[name].add_(value.detach() if isinstance(value, Tensor) else value)
            self._counts[name] += 1

    def take_statistics(self) -> dict[str, float]:
        means = {name: float(self._sums[name]) / count for name, count in self._counts.items()}
        for name in means:
            self._sums[name].zero_()
        self._counts.clear()
        return means

    def state(self) -> StateDict:
        steps = [self._steps[phase] for phase in range(len(self.optimisers))]
        state = {networks.STEPS: np.array(steps, np.int64), **self.normaliser.state()}
        state |= networks.with_prefix(networks.ONLINE, to_arrays(self.online.state_dict()))
        state |= networks.with_prefix(networks.TARGET, to_arrays(self.target.state_dict()))
        for parameters, optimiser in zip(self.parameters, self.optimisers, strict=True):
            for moment in (networks.FIRST_MOMENT, networks.SECOND_MOMENT):
                key = _moments(optimiser).get(moment)
                held = {name: optimiser.state.get(it, {}).get(key, 0 * it) for name, it in parameters.items()}
                state |= networks.with_prefix(moment, to_arrays(held))
        return state

    def load_state(self, state: StateDict) -> None:
        taken = state[networks.STEPS].tolist()
        self._steps.clear()
        self._steps.update(dict(enumerate(taken)))
        if self._routines:
            self._routines.forget()
        self.load_weights(state)
        self.target.load_state_dict(to_tensors(networks.under_prefix(networks.TARGET, state)))
        for parameters, optimiser, steps in zip(self.parameters, self.optimisers, taken, strict=True):
            for name, parameter in parameters.items():
                saved = {key: state[f"{moment}.{name}"] for moment, key in _moments(optimiser).items()}
                optimiser.state[parameter] = {
                    key: torch.tensor(array, dtype=torch.float32, device=self.device)
                    for key, array in {**saved, "step": steps}.items()
                }

    def load_weights(self, state: StateDict) -> None:
        """As much as acting needs."""
        self.normaliser.load_state(state)
        self.online.load_state_dict(to_tensors(networks.under_prefix(networks.ONLINE, state)))

    def policy(self) -> StateDict:
        """Only a plug-in might act with a part that is called a critic."""
        weights = self.online.state_dict()
        return to_arrays({name: it for name, it in weights.items() if self.config.plugin or name[:6] != "critic"})

    def load_policy(self, state: StateDict) -> None:
        self.online.load_state_dict(to_tensors(state), strict=False)

    @torch.no_grad()
    def _infer(self, network: Callable[[Tensor], Tensor], observations: Floats) -> Floats:
        if self._routines and len(observations) == self.config.envs:
            arrays = {"observations": observations}
            result: Tensor = self._routines.run(network, arrays, lambda given: network(given["observations"]))
        else:
            result = network(self.tensor(observations))
        return result.cpu().numpy().copy()

    def _run_phases(self, batch: Any, progress: float) -> bool:
        before = self.updates
        for phase in range(len(self.optimisers)):
            if gradients := self.gradients(phase, batch, progress):
                self.apply(phase, gradients, progress)
        return self.updates > before

    def _update_from(self, arrays: Arrays, assemble: Callable[[GraphInputs], Any], progress: float) -> bool:
        """On an accelerator, where `assemble` makes the batch from these arrays."""
        assert self._routines
        before, is_graph = self.updates, bool(self._routines.recorder)
        key = (*((name, array.shape) for name, array in arrays.items()), self.branches())

        def work(given: GraphInputs) -> Tensor | None:
            self._given = given if is_graph else {}
            self._run_phases(assemble(given), progress)
            self._given = {}
            return None if self.errors is None else self.errors.detach()

        self.errors = self._routines.run(key, {**arrays, **(self._changing(progress) if is_graph else {})}, work)
        return self.updates > before

    def _changing(self, progress: float) -> Arrays:
        """What a graph would otherwise keep as it was at its capture. Later phases see the update counted."""
        schedules = {name: it for name, it in vars(self.config).items() if isinstance(it, LinearSchedule)}
        arrays = {name: np.array(schedule.at(progress), np.float32) for name, schedule in schedules.items()}
        for phase, shape in enumerate(self.noise_shapes()):
            arrays[f"noise {phase}"] = self._draw(self.updates + (phase > 0), phase, shape)
        return arrays

    def _draw(self, updates: int, phase: int, shape: Iterable[int]) -> Floats:
        return random_numbers.normals(self.config.seed, random_numbers.Stream.UPDATE, 2 * updates + phase, *shape)

    def _set_training(self, training: bool) -> None:
        if self.config.extractor or self.config.plugin:  # only these can hold dropout or batch statistics
            self.online.train(training)
