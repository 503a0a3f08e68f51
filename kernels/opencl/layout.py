"""Where things lie in a kernel's memory, and how they move to and from torch's layout."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.networks import MlpShape
from triga.kernels.opencl.runtime import Runtime, Tiling

_ALIGNMENT = 64


class Dense(NamedTuple):
    """mlp.cl's struct of the same name."""

    inputs: int
    outputs: int
    weight: int
    bias: int
    row: int


class PaddedMlp:
    """A network as mlp.cl stores it."""

    def __init__(self, shape: MlpShape, tiling: Tiling) -> None:
        self.layers: list[Dense] = []
        self.parameters = self.units = 0
        for inputs, outputs in shape.layers:
            bias = self.parameters + outputs * tiling.pad(inputs)
            self.layers.append(Dense(inputs, outputs, self.parameters, bias, self.units))
            self.parameters = bias + tiling.pad(outputs)
            self.units += tiling.pad(outputs)

    def views(self, flat: Floats) -> Iterator[tuple[str, Floats]]:
        for index, layer in enumerate(self.layers):
            yield f"{index}.weight", flat[layer.weight : layer.bias].reshape(layer.outputs, -1)[:, : layer.inputs]
            yield f"{index}.bias", flat[layer.bias : layer.bias + layer.outputs]


class ParameterLayout:
    """All of an agent's parts in one flat array, phase after phase."""

    def __init__(self, config: AgentConfig, tiling: Tiling) -> None:
        self._tiling = tiling
        self._values = {name: part for name, part in config.parts.items() if isinstance(part, list)}
        self._activation = config.networks["actor"].activation
        self.networks = {name: PaddedMlp(shape, tiling) for name, shape in config.networks.items()}
        self._starts: dict[str, int] = {}
        self._phase_ends = []
        self.size = 0
        for phase in config.phases:
            for name in phase:
                self._starts[name], network = self.size, self.networks.get(name)
                self.size += network.parameters if network else math.prod(self._padded(self._values[name]))
            self._phase_ends.append(self.size)

    def defines(self) -> dict[str, object]:
        critics = [name for name in self.networks if name != "actor"]
        defines: dict[str, object] = {
            "PARAMETERS": self.size,
            "PHASES": len(self._phase_ends),
            "PHASE_0_END": self._phase_ends[0],
            "ACTIVATION": self._activation.upper(),
            "CRITICS": len(critics),
            **{f"{name.upper()}_START": start for name, start in self._starts.items() if name not in self.networks},
        }
        for role, name in zip(("ACTOR", "CRITIC"), ("actor", *critics), strict=False):
            network = self.networks[name]
            defines |= {
                f"{role}_START": self._starts[name],
                f"{role}_PARAMETERS": network.parameters,
                f"{role}_LAYERS": len(network.layers),
                f"{role}_LAYOUT": ",".join("{" + ",".join(map(str, layer)) + "}" for layer in network.layers),
            }
        return defines

    def pack(self, arrays: Mapping[str, Any]) -> Floats:
        """Zeros stand for the parts that are absent."""
        flat = np.zeros(self.size, np.float32)
        for name, view in self._views(flat, list({name.partition(".")[0] for name in arrays} & self._starts.keys())):
            view[...] = arrays.get(name, 0)
        return flat

    def unpack(self, flat: Floats, parts: list[str]) -> StateDict:
        return {name: view.copy() for name, view in self._views(flat, parts)}

    def _views(self, flat: Floats, parts: list[str]) -> Iterator[tuple[str, Floats]]:
        for name in parts:
            own = flat[self._starts[name] :]
            if name in self.networks:
                yield from ((f"{name}.{key}", view) for key, view in self.networks[name].views(own))
            else:
                padded = self._padded(part := self._values[name])
                yield name, own[: math.prod(padded)].reshape(padded)[..., : self._width(part)]

    def _width(self, values: list[Any]) -> int:
        return len(values[0] if isinstance(values[0], list) else values)

    def _padded(self, values: list[Any]) -> tuple[int, ...]:
        """The shape of a vector or a matrix, with padded rows."""
        rows = (len(values),) if isinstance(values[0], list) else ()
        return (*rows, self._tiling.pad(self._width(values)))


class StructField(NamedTuple):
    offset: int
    dtype: Any
    shape: tuple[int, ...]


class StructLayout:
    """Fields that are each ALIGNED, given as a number of floats, or as a type and a shape."""

    def __init__(self, **fields: int | tuple[Any, tuple[int, ...]]) -> None:
        self.fields: dict[str, StructField] = {}
        self.size = 0
        for name, form in fields.items():
            dtype, shape = (np.float32, (form,)) if isinstance(form, int) else form
            self.fields[name] = StructField(self.size, dtype, shape)
            self.size += _ALIGNMENT * math.ceil(np.dtype(dtype).itemsize * math.prod(shape) / _ALIGNMENT)


class DeviceStruct:
    """A struct on a device, read and written by field."""

    def __init__(self, runtime: Runtime, struct: StructLayout, buffer: Any) -> None:
        self._runtime = runtime
        self._fields = struct.fields
        self.buffer = buffer

    def __getitem__(self, name: str) -> NDArray[Any]:
        offset, dtype, shape = self._fields[name]
        return self._runtime.read(self.buffer, shape, offset, dtype)

    def first_rows(self, name: str, count: int) -> NDArray[Any]:
        offset, dtype, shape = self._fields[name]
        return self._runtime.read(self.buffer, (count, *shape[1:]), offset, dtype)

    def __setitem__(self, name: str, values: Any) -> None:
        offset, dtype, _ = self._fields[name]
        self._runtime.write(self.buffer, np.asarray(values, dtype), offset)


class MemoryLayout:
    """memory.cl's structs, for one agent on one device."""

    def __init__(
        self, config: AgentConfig, tiling: Tiling, threads: int, settings: int, statistics: int, is_fed: bool = False
    ) -> None:
        self.parameters = parameters = ParameterLayout(config, tiling)
        vectors = tiling.pad(config.batch_size) // tiling.vector
        usual = math.ceil(vectors / (threads * tiling.max_columns))
        # Chunks are equal, so fewer and larger ones are better where they need less padding.
        counts = [threads * each for each in range(usual, (usual - 1) // 2, -1)]
        self.chunks = min(counts, key=lambda count: count * math.ceil(vectors / count))
        self.chunk = chunk = tiling.vector * math.ceil(vectors / self.chunks)
        units = max(network.units for network in parameters.networks.values())
        widest = tiling.pad(max(max(shape.widths[:-1]) for shape in config.networks.values()))
        features, actions, envs = config.features, config.action_size, config.envs
        on_policy = isinstance(config, OnPolicyConfig)
        latent = config.networks["actor"].widths[-2] if config.sde else 0
        self.chunk_rows = config.observation_size + actions + 4 if on_policy else config.transition_size

        workspace = StructLayout(
            gradient=parameters.size,
            tallies=statistics + 1,
            squares=1,
            actor=units * chunk,
            critic=units * chunk,
            deltas=units * chunk,
            turned=chunk * widest,
            critic_input=(features + actions) * chunk,
            noise=tiling.pad(actions) * chunk,
            action_gradient=actions * chunk,
            candidate=actions * chunk,
            values=chunk,
            log_probabilities=chunk,
            **dict.fromkeys(("weight_variances", "noise_weights"), actions * tiling.pad(latent)),
            variances=actions * chunk if latent else 0,
        )
        self.memory = StructLayout(
            settings=settings,
            **dict.fromkeys(("online", "target", "first_moment", "second_moment"), parameters.size),
            batch=self.chunks * self.chunk_rows * chunk,
            slots=self.chunks * chunk,
            errors=self.chunks * chunk,
            input_gradients=(np.float32, (is_fed * config.batch_size, features)),
            observation_moments=(np.float64, (3, features)),
            return_moments=(np.float64, (3, 1)),
            running_returns=(np.float64, (envs,)),
            shift=features,
            scale=features,
            reward_scale=1,
            input=tiling.pad(features),
            acting=units,
            action_noise=envs * actions,
            worlds=(np.float32, (envs, 6)),
            gate=2 * _ALIGNMENT // 4,
            workspaces=threads * workspace.size // 4,
        )
        for name in ("gradient", "tallies"):  # the first thread's
            own = workspace.fields[name]
            self.memory.fields[name] = own._replace(offset=self.memory.fields["workspaces"].offset + own.offset)
        self.defines = {
            **parameters.defines(),
            "THREADS": threads,
            "BATCH": config.batch_size,
            "CHUNK": chunk,
            "CHUNKS": self.chunks,
            "UNITS": units,
            "WIDEST": widest,
            "FED": int(is_fed),
            "SNAPSHOTS": 0,
            "SDE": int(bool(latent)),
            "LATENT": latent,
            "FEATURES": features,
            "ACTION_SIZE": actions,
            "OPTIONS": sum(config.choices),
            "OPTIONS_OF_EACH": ",".join(map(str, config.choices)) or 0,
            "MASKED": int(config.masked),
            "ENVS": envs,
            "ON_POLICY": int(on_policy),
            "MEMORY_BYTES": self.memory.size,
        }
