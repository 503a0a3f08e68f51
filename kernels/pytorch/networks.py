"""Networks and their optimiser, to and from the shared state format."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from triga.kernels import networks
from triga.kernels.interfaces import State

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}
_MOMENTS = {networks.FIRST_MOMENT: "exp_avg", networks.SECOND_MOMENT: "exp_avg_sq"}


class Mlp(nn.Sequential):
    def __init__(self, shape: networks.Mlp, device: torch.device) -> None:
        super().__init__(*(nn.Linear(inputs, outputs, device=device) for inputs, outputs in shape.layers))
        self.activation = _ACTIVATIONS[shape.activation]

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self
        for layer in hidden:
            x = self.activation(layer(x))
        output: Tensor = last(x)
        return output

    def arrays(self) -> State:
        return _to_arrays(self.named_parameters())

    def load_arrays(self, arrays: State) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def adam_state(adam: torch.optim.Adam, network: Mlp) -> State:
    state: State = {}
    for copy, key in _MOMENTS.items():
        moments = ((name, adam.state[parameter][key]) for name, parameter in network.named_parameters())
        state |= networks.with_prefix(copy, _to_arrays(moments))
    return state


def load_adam_state(adam: torch.optim.Adam, network: Mlp, state: State) -> None:
    for name, parameter in network.named_parameters():
        saved = {key: state[f"{copy}.{name}"] for copy, key in _MOMENTS.items()} | {"step": state[networks.UPDATES]}
        adam.state[parameter] = {
            key: torch.tensor(array, dtype=torch.float32, device=parameter.device) for key, array in saved.items()
        }


def _to_arrays(tensors: Iterable[tuple[str, Tensor]]) -> State:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors}
