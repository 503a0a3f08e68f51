"""What every torch agent shares: its parts, optimisers, statistics and state."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from triga.kernels import acting, draws, networks
from triga.kernels.config import Config
from triga.kernels.interfaces import Floats, State
from triga.kernels.normaliser import Normaliser
from triga.kernels.pytorch.networks import Mlp, to_arrays, to_tensors

C = TypeVar("C", bound=Config)
Part = nn.Module | nn.Parameter

# Where torch's optimisers keep the two moments.
_MOMENTS = {
    torch.optim.Adam: {networks.FIRST_MOMENT: "exp_avg", networks.SECOND_MOMENT: "exp_avg_sq"},
    torch.optim.RMSprop: {networks.SECOND_MOMENT: "square_avg"},
}


class TorchAgent(ABC, Generic[C]):
    """A subclass gives `phases`, `actor_outputs` and `loss`. Its parts are then attributes of `online`."""

    norm_names = ("grad_norm",)  # the statistic of each phase's gradient

    def __init__(self, config: C, device: str) -> None:
        self.config = config
        self.device = torch.device(device)
        self.normaliser = Normaliser(config)
        self.updates_at_once = max(1, min(64, int(2e9 / (config.update_flops or 1e8))))
        self._sums: dict[str, tuple[Any, int]] = {}
        self._first_sample = 0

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
        self.steps = [0] * len(phases)

    def phases(self) -> list[dict[str, Part]]:
        """What each optimiser trains, by name."""
        return [
            {
                name: Mlp(part) if isinstance(part, networks.Mlp) else nn.Parameter(torch.tensor(part))
                for name, part in phase.items()
            }
            for phase in self.config.phases
        ]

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
        return self.steps[0]

    @torch.no_grad()
    def outputs(self, observations: Floats) -> Floats:
        return self.actor_outputs(self.tensor(observations)).cpu().numpy()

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
        optimiser.param_groups[0]["lr"] = self.config.learning_rate.at(progress)
        optimiser.step()
        self.steps[phase] += 1
        self.stepped(phase)

    def update_target(self) -> None:
        pass  # an on-policy agent has none

    def finish(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def normals(self, phase: int, like: Tensor) -> Tensor:
        """Standard normal noise for a loss. It depends on the seed and the update alone."""
        counter, first = 2 * self.updates + phase, self._first_sample
        shape = (first + len(like), *like.shape[1:]) if first else like.shape
        noise = draws.normals(self.config.seed, draws.Stream.UPDATE, counter, *shape)
        return self.tensor(noise[first:] if first else noise)

    def greedy(self, observations: Floats) -> Floats:
        return acting.greedy(self.config, self.outputs(observations), observations)

    def record(self, **statistics: Tensor | float) -> None:
        """Each becomes the curve train/NAME. Summed on the device, so that an update never waits for it."""
        for name, value in statistics.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + (value.detach() if isinstance(value, Tensor) else value), count + 1

    def take_statistics(self) -> dict[str, float]:
        sums, self._sums = self._sums, {}
        return {name: float(total) / count for name, (total, count) in sums.items()}

    def state(self) -> State:
        state = {networks.STEPS: np.array(self.steps, np.int64), **self.normaliser.state()}
        state |= networks.with_prefix(networks.ONLINE, to_arrays(self.online.state_dict()))
        state |= networks.with_prefix(networks.TARGET, to_arrays(self.target.state_dict()))
        for parameters, optimiser in zip(self.parameters, self.optimisers, strict=True):
            for moment in (networks.FIRST_MOMENT, networks.SECOND_MOMENT):
                key = _MOMENTS[type(optimiser)].get(moment)
                held = {name: optimiser.state.get(it, {}).get(key, 0 * it) for name, it in parameters.items()}
                state |= networks.with_prefix(moment, to_arrays(held))
        return state

    def load_state(self, state: State) -> None:
        self.steps = state[networks.STEPS].tolist()
        self.load_weights(state)
        self.target.load_state_dict(to_tensors(networks.under_prefix(networks.TARGET, state)))
        for parameters, optimiser, steps in zip(self.parameters, self.optimisers, self.steps, strict=True):
            for name, parameter in parameters.items():
                saved = {key: state[f"{moment}.{name}"] for moment, key in _MOMENTS[type(optimiser)].items()}
                optimiser.state[parameter] = {
                    key: torch.tensor(array, dtype=torch.float32, device=self.device)
                    for key, array in {**saved, "step": steps}.items()
                }

    def load_weights(self, state: State) -> None:
        """As much as acting needs."""
        self.normaliser.load_state(state)
        self.online.load_state_dict(to_tensors(networks.under_prefix(networks.ONLINE, state)))

    def policy(self) -> State:
        """Only a plug-in might act with a part that is called a critic."""
        weights = self.online.state_dict()
        return to_arrays({name: it for name, it in weights.items() if self.config.plugin or name[:6] != "critic"})

    def load_policy(self, state: State) -> None:
        self.online.load_state_dict(to_tensors(state), strict=False)

    def normaliser_state(self) -> State:
        return self.normaliser.state()

    def load_normaliser(self, state: State) -> None:
        self.normaliser.load_state(state)

    def _set_training(self, training: bool) -> None:
        if self.config.extractor or self.config.plugin:  # only these can hold dropout or batch statistics
            self.online.train(training)


HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
