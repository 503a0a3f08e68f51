"""The base class of every torch agent, which holds its networks, optimisers and statistics."""

import copy
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from triga.kernels import acting, networks, random_numbers
from triga.kernels.config import AgentConfig, PartSpec
from triga.kernels.encoders import CombinedShape
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.pytorch import graphs, optimisers
from triga.kernels.pytorch.graphs import Arrays, GraphInputs, GraphRecorder, GraphRunner
from triga.kernels.pytorch.networks import Cnn, CombinedEncoder, Mlp, to_arrays, to_tensors
from triga.kernels.pytorch.recurrent import Rnn
from triga.kernels.replay.agents import BufferAgent

C = TypeVar("C", bound=AgentConfig)
Part = nn.Module | nn.Parameter


class TorchAgent(BufferAgent, Generic[C]):
    """A subclass defines `phases`, `actor_outputs` and `loss`. The parts in `phases` become attributes of `online`."""

    norm_names: tuple[str, ...] = ("grad_norm",)  # the name of the statistic for each phase's gradient norm
    errors: Tensor | None = None  # the TD errors of the last batch

    def __init__(self, config: C, device: str) -> None:
        self.config = config
        self.device = torch.device(device)
        self.updates_at_once = max(1, min(64, int(2e9 / (config.update_flops or 1e8))))
        self.remarks: list[str] = []  # lines for the run's log on how the agent uses an accelerator
        self._sums: dict[str, Tensor] = {}
        self._counts: Counter[str] = Counter()
        self._steps: Counter[int] = Counter()  # optimiser steps, by phase
        self._first_sample = 0
        self._runner: GraphRunner | None = None
        self._graph_inputs: GraphInputs = {}  # filled only during an update that runs as a graph

        # These are the agents that may draw from torch's generator, or behave otherwise in training mode.
        self._is_stochastic = bool(config.plugin or config.extractor) or config.has_dropout

        torch.manual_seed(config.seed)
        phases = self.phases()
        self.online: Any = nn.Module()
        self.target: Any = nn.Module()
        self._create_networks(phases)
        self.parameters = [self._trainable_parameters(phase) for phase in phases]
        self.optimisers = [self.optimiser(parameters.values()) for parameters in self.parameters]
        if self.device.type == "cuda":  # ROCm devices have this type too.
            torch.cuda.set_device(self.device)
            # cuDNN would otherwise use TF32 by default.
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = config.precision == "tf32"
            self.accelerate(graphs.CudaGraphRecorder(self.device))
        elif self.device.type != "cpu":
            self.accelerate(None)

    def accelerate(self, recorder: GraphRecorder | None) -> None:
        """Switches to the path for a device with its own memory. With a recorder, updates are replayed as graphs."""
        obstacle = self.graph_obstacle() if recorder else None
        if obstacle:
            recorder = None
            self.remarks.append(f"Updates are not captured as graphs, because {obstacle}.")
        elif recorder:
            self.remarks.append("Each update is replayed as one graph.")
            for optimiser in self.optimisers:
                optimiser.param_groups[0]["capturable"] = self.device.type == "cuda"
        self._runner = GraphRunner(graphs.TensorUploader(self.device), recorder, [self._steps, self._counts])

    def graph_obstacle(self) -> str | None:
        """Returns the reason why an update cannot be captured as a graph, or None if it can."""
        return "a plug-in's code may differ from call to call" if self.config.plugin or self.config.extractor else None

    def noise_shapes(self) -> list[tuple[int, ...]]:
        """Returns the shape that each phase asks of `normals`, so that a graph can be given its noise in advance."""
        return []

    def cuda_graph_key(self) -> Hashable:
        """Returns a value that identifies the next update's control flow. Each value gets a graph of its own."""
        return None

    def phases(self) -> list[dict[str, Part]]:
        """Returns the modules and parameters that each optimiser trains, by name."""
        return [{name: self._build_part(part) for name, part in phase.items()} for phase in self.config.phases]

    def targets(self) -> list[str]:
        """Returns the names of the parts that `target` holds a copy of."""
        return self.config.targets

    def optimiser(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        """Returns the optimiser of one phase. Its learning rate is set from the schedule before each step."""
        return optimisers.create(self.config.optimiser, parameters)

    @abstractmethod
    def actor_outputs(self, observations: Tensor) -> Tensor:
        """Returns a score for each option of each discrete choice, and then any Box values before squashing."""

    @abstractmethod
    def loss(self, phase: int, batch: Any, progress: float) -> Tensor | None:
        """Returns the phase's loss, or None to skip the phase."""

    def stepped(self, phase: int) -> None:
        """This hook is called after each optimiser step."""

    @property
    def updates(self) -> int:
        return self._steps[0]

    def act(self, observations: Floats, step: int, exploration: float) -> Floats:
        self._seed_generator(random_numbers.Stream.POLICY, step)
        # A subclass inherits this from the class that holds its replay or rollout.
        return super().act(observations, step, exploration)  # type: ignore[misc, no-any-return]

    def outputs(self, observations: Floats) -> Floats:
        return self._infer(self.actor_outputs, observations)

    def update(self, batch: Any, progress: float) -> bool:
        if not self._runner:
            return self._run_phases(batch, progress)

        def assemble(inputs: GraphInputs) -> Any:
            return type(batch)(*(inputs[name] for name in batch._fields))

        return self._update_on_device(batch._asdict(), assemble, progress)

    def gradients(self, phase: int, batch: Any, progress: float, first: int = 0) -> Mapping[str, Any]:
        self._first_sample = first
        if phase == 0 and not self._graph_inputs:
            self._seed_generator(random_numbers.Stream.UPDATE, self.updates, first)
        self._set_training(True)
        with self.current_numbers(progress):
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
        self.record(**{self.norm_name(phase): norm})
        optimiser.param_groups[0]["lr"] = self.scheduled("learning_rate", progress)
        optimiser.step()
        self._steps[phase] += 1
        with self.current_numbers(progress):
            self.stepped(phase)

    def norm_name(self, phase: int) -> str:
        return self.norm_names[phase] if phase < len(self.norm_names) else f"grad_norm_{phase}"

    def update_target(self) -> None:
        """Does nothing here, as an on-policy agent has no target network."""

    def finish(self) -> None:
        if self.device.type != "cpu":
            getattr(torch, self.device.type).synchronize()

    def tensor(self, array: Any) -> Tensor:
        if self._runner and isinstance(array, np.ndarray) and array.ndim:
            return self._runner.uploader.send(array)
        return torch.as_tensor(array, device=self.device)

    def normals(self, phase: int, like: Tensor) -> Tensor:
        """Returns standard normal noise for each sample of a loss. It depends only on the seed and the update."""
        if first := self._first_sample:
            return self.tensor(self._sample_noise(self.updates, phase, (first + len(like), *like.shape[1:]))[first:])
        return self.shared_normals(phase, like)

    def shared_normals(self, phase: int, like: Tensor) -> Tensor:
        """Returns standard normal noise that is the same for every part of a batch."""
        if self._graph_inputs:
            return self._graph_inputs[f"noise {phase}"]
        return self.tensor(self._sample_noise(self.updates, phase, like.shape))

    def scheduled(self, name: str, progress: float) -> Any:
        """Returns the current value of a schedule in the config: a number, or a tensor within a graph."""
        return self._graph_inputs[name] if self._graph_inputs else getattr(self.config, name).at(progress)

    @contextmanager
    def current_numbers(self, progress: float) -> Iterator[None]:
        """Gives the agent a config in which a scheduled number, such as `ent_coef`, has its current value."""
        config = self.config
        if names := config.scheduled_numbers:
            self.config = replace(config, **{name: self.scheduled(name, progress) for name in names})
        try:
            yield
        finally:
            self.config = config

    def greedy(self, observations: Floats) -> Floats:
        return acting.greedy(self.config, self.outputs(observations), observations)

    def record(self, **statistics: Tensor | float) -> None:
        """Adds each value to the curve train/NAME. The sums stay on the device, so an update never waits for it."""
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
            state |= optimisers.state_of(optimiser, parameters)
        return state

    def load_state(self, state: StateDict) -> None:
        steps_by_phase = state[networks.STEPS].tolist()
        self._steps.clear()
        self._steps.update(dict(enumerate(steps_by_phase)))
        if self._runner:
            self._runner.discard_graphs()
        self.load_weights(state)
        self.target.load_state_dict(to_tensors(networks.under_prefix(networks.TARGET, state)))
        for parameters, optimiser, steps in zip(self.parameters, self.optimisers, steps_by_phase, strict=True):
            optimisers.load_state(optimiser, parameters, state, steps)

    def load_weights(self, state: StateDict) -> None:
        """Loads only the online networks and the normaliser, which is enough for acting."""
        self.normaliser.load_state(state)
        self.online.load_state_dict(to_tensors(networks.under_prefix(networks.ONLINE, state)))

    def policy(self) -> StateDict:
        return self.config.acting_weights(to_arrays(self.online.state_dict()))

    def load_policy(self, state: StateDict) -> None:
        self.online.load_state_dict(to_tensors(state), strict=False)

    def _build_part(self, part: PartSpec) -> Part:
        if isinstance(part, networks.MlpShape):
            return Mlp(part, self.config.precision)
        if isinstance(part, networks.CnnShape):
            return Cnn(part, self.config.precision)
        if isinstance(part, networks.RnnShape):
            return Rnn(part)
        if isinstance(part, CombinedShape):
            return CombinedEncoder(part, self.config.precision)
        return nn.Parameter(torch.tensor(part))

    def _create_networks(self, phases: list[dict[str, Part]]) -> None:
        """Fills `online` and `target`. The config's parts start from the weights that every back end starts from."""
        for phase in phases:
            for name, part in phase.items():
                setattr(self.online, name, part)
        initial_weights = networks.under_prefix(networks.ONLINE, self.config.initial_state())
        self.online.load_state_dict(to_tensors(initial_weights), strict=False)
        for name in self.targets():
            setattr(self.target, name, copy.deepcopy(getattr(self.online, name)).requires_grad_(False))
        self.online.to(self.device).eval()
        self.target.to(self.device).eval()

    def _trainable_parameters(self, phase: dict[str, Part]) -> dict[str, nn.Parameter]:
        parameters = self.online.named_parameters()
        return {name: tensor for name, tensor in parameters if tensor.requires_grad and name.split(".")[0] in phase}

    @torch.no_grad()
    def _infer(self, network: Callable[[Tensor], Tensor], observations: Floats) -> Floats:
        if self._runner and len(observations) == self.config.envs:
            arrays = {"observations": observations}
            result: Tensor = self._runner.run(network, arrays, lambda inputs: network(inputs["observations"]))
        else:
            result = network(self.tensor(observations))
        return result.cpu().numpy().copy()

    def _run_phases(self, batch: Any, progress: float) -> bool:
        updates_before = self.updates
        for phase in range(len(self.optimisers)):
            if gradients := self.gradients(phase, batch, progress):
                self.apply(phase, gradients, progress)
        return self.updates > updates_before

    def _update_on_device(self, arrays: Arrays, assemble: Callable[[GraphInputs], Any], progress: float) -> bool:
        """Uploads the arrays to the accelerator, where `assemble` makes the batch from them, and runs the update."""
        assert self._runner
        updates_before = self.updates
        is_graph = bool(self._runner.recorder)
        key = (*((name, array.shape) for name, array in arrays.items()), self.cuda_graph_key())
        if is_graph:
            arrays = {**arrays, **self._schedules_and_noise(progress)}
            self._seed_generator(random_numbers.Stream.UPDATE, self.updates)  # This cannot be done during a capture.

        def work(inputs: GraphInputs) -> Tensor | None:
            self._graph_inputs = inputs if is_graph else {}
            self._run_phases(assemble(inputs), progress)
            self._graph_inputs = {}
            return None if self.errors is None else self.errors.detach()

        self.errors = self._runner.run(key, arrays, work)
        return self.updates > updates_before

    def _schedules_and_noise(self, progress: float) -> Arrays:
        """Returns the values that change with each update, which a graph would otherwise freeze at its capture."""
        arrays = {name: np.array(schedule.at(progress), np.float32) for name, schedule in self.config.schedules.items()}
        for phase, shape in enumerate(self.noise_shapes()):
            updates = self.updates if phase == 0 else self.updates + 1  # The first phase counts the update.
            arrays[f"noise {phase}"] = self._sample_noise(updates, phase, shape)
        return arrays

    def _sample_noise(self, updates: int, phase: int, shape: Iterable[int]) -> Floats:
        return random_numbers.normals(self.config.seed, random_numbers.Stream.UPDATE, 2 * updates + phase, *shape)

    def _seed_generator(self, stream: random_numbers.Stream, counter: int, first_sample: int = 0) -> None:
        """Makes torch's next draws depend only on the seed and the counter, so a checkpoint needs no generator."""
        if self._is_stochastic:
            # The indices from 2³² on are apart from those of Triga's own numbers in this stream.
            seed = random_numbers.bits(self.config.seed, stream, counter, 2**32 + first_sample)
            torch.default_generator.manual_seed(seed)
            if self.device.type != "cpu":
                getattr(torch, self.device.type).manual_seed(seed)

    def _set_training(self, training: bool) -> None:
        if self._is_stochastic:
            self.online.train(training)
