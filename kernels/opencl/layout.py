"""The layout of a kernel's memory, and the conversion of parameters to and from torch's layout."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.interfaces import Floats, StateDict
from triga.kernels.networks import MlpShape
from triga.kernels.opencl.programs import KernelProgram
from triga.kernels.opencl.runtime import Runtime, Tiling

_ALIGNMENT = 64  # bytes, as the kernels' ALIGNED


class DenseLayout(NamedTuple):
    """The fields of mlp.cl's Dense."""

    inputs: int
    outputs: int
    weight: int  # the offset of its weights in the network's parameters
    bias: int  # the offset of its biases
    row: int  # the first row of its outputs in the network's activations


class PaddedMlp:
    """A network as mlp.cl stores it."""

    def __init__(self, shape: MlpShape, tiling: Tiling) -> None:
        self.layers: list[DenseLayout] = []
        self.parameters = self.units = 0
        for inputs, outputs in shape.layers:
            bias = self.parameters + outputs * tiling.pad(inputs)
            self.layers.append(DenseLayout(inputs, outputs, self.parameters, bias, self.units))
            self.parameters = bias + tiling.pad(outputs)
            self.units += tiling.pad(outputs)

    def views(self, flat: Floats) -> Iterator[tuple[str, Floats]]:
        """Yields each parameter's name and its view of `flat`, without the padding."""
        for index, layer in enumerate(self.layers):
            yield f"{index}.weight", flat[layer.weight : layer.bias].reshape(layer.outputs, -1)[:, : layer.inputs]
            yield f"{index}.bias", flat[layer.bias : layer.bias + layer.outputs]


class ParameterLayout:
    """All of an agent's parameters in one flat array, phase after phase."""

    def __init__(self, config: AgentConfig, tiling: Tiling) -> None:
        self._tiling = tiling
        self._activation = config.networks["actor"].activation
        self.networks = {name: PaddedMlp(shape, tiling) for name, shape in config.networks.items()}
        # The shapes of the parts that are no network, such as log_std.
        self._shapes = {name: np.shape(part) for name, part in config.parts.items() if isinstance(part, list)}
        self._starts: dict[str, int] = {}
        self._phase_ends = []
        self.size = 0
        for phase in config.phases:
            for name in phase:
                self._starts[name] = self.size
                network = self.networks.get(name)
                self.size += network.parameters if network else math.prod(self._padded_shape(name))
            self._phase_ends.append(self.size)

    def defines(self) -> dict[str, object]:
        critics = [name for name in self.networks if name != "actor"]
        defines: dict[str, object] = {
            "PARAMETERS": self.size,
            "PHASES": len(self._phase_ends),
            "PHASE_0_END": self._phase_ends[0],
            "ACTIVATION": self._activation.upper(),
            "CRITICS": len(critics),
            **{f"{name.upper()}_START": self._starts[name] for name in self._shapes},
            **self._network_defines("ACTOR", "actor"),
        }
        if critics:  # they all have one shape, and follow each other
            defines |= self._network_defines("CRITIC", critics[0])
        return defines

    def pack(self, arrays: Mapping[str, Any]) -> Floats:
        """Returns the flat array, with zeros for the parameters that `arrays` lacks."""
        flat = np.zeros(self.size, np.float32)
        parts = {name.partition(".")[0] for name in arrays} & self._starts.keys()
        for name, view in self._views(flat, list(parts)):
            view[...] = arrays.get(name, 0)
        return flat

    def unpack(self, flat: Floats, parts: list[str]) -> StateDict:
        return {name: view.copy() for name, view in self._views(flat, parts)}

    def _network_defines(self, prefix: str, name: str) -> dict[str, object]:
        network = self.networks[name]
        return {
            f"{prefix}_START": self._starts[name],
            f"{prefix}_PARAMETERS": network.parameters,
            f"{prefix}_LAYERS": len(network.layers),
            f"{prefix}_LAYOUT": ",".join("{" + ",".join(map(str, layer)) + "}" for layer in network.layers),
        }

    def _views(self, flat: Floats, parts: list[str]) -> Iterator[tuple[str, Floats]]:
        for name in parts:
            values = flat[self._starts[name] :]
            if name in self.networks:
                yield from ((f"{name}.{key}", view) for key, view in self.networks[name].views(values))
            else:
                padded = self._padded_shape(name)
                yield name, values[: math.prod(padded)].reshape(padded)[..., : self._shapes[name][-1]]

    def _padded_shape(self, name: str) -> tuple[int, ...]:
        *rows, width = self._shapes[name]
        return (*rows, self._tiling.pad(width))


class StructField(NamedTuple):
    offset: int
    dtype: Any
    shape: tuple[int, ...]


class StructLayout:
    """A C struct whose fields are all ALIGNED. Each is given as a number of floats, or as a type and a shape."""

    def __init__(self, **fields: int | tuple[Any, tuple[int, ...]]) -> None:
        self.fields: dict[str, StructField] = {}
        self.size = 0
        for name, field in fields.items():
            dtype, shape = (np.float32, (field,)) if isinstance(field, int) else field
            self.fields[name] = StructField(self.size, dtype, shape)
            self.size += _ALIGNMENT * math.ceil(np.dtype(dtype).itemsize * math.prod(shape) / _ALIGNMENT)


class DeviceStruct:
    """A struct in a device's memory, which the host reads and writes by field."""

    def __init__(self, runtime: Runtime, layout: StructLayout, buffer: Any) -> None:
        self._runtime = runtime
        self._fields = layout.fields
        self._buffer = buffer

    def __getitem__(self, name: str) -> NDArray[Any]:
        offset, dtype, shape = self._fields[name]
        return self._runtime.read(self._buffer, shape, offset, dtype)

    def first_rows(self, name: str, count: int) -> NDArray[Any]:
        offset, dtype, shape = self._fields[name]
        return self._runtime.read(self._buffer, (count, *shape[1:]), offset, dtype)

    def __setitem__(self, name: str, values: Any) -> None:
        offset, dtype, _ = self._fields[name]
        self._runtime.write(self._buffer, np.asarray(values, dtype), offset)


class MemoryLayout:
    """The structs and constants of memory.cl, for one agent on one device."""

    def __init__(
        self, config: AgentConfig, tiling: Tiling, threads: int, program: KernelProgram, has_input_gradient: bool
    ) -> None:
        self.parameters = parameters = ParameterLayout(config, tiling)
        batch_vectors = tiling.pad(config.batch_size) // tiling.vector
        self.chunks = _count_chunks(batch_vectors, threads, tiling)
        self.chunk = chunk = tiling.vector * math.ceil(batch_vectors / self.chunks)  # samples in a chunk
        units = max(network.units for network in parameters.networks.values())
        widest = tiling.pad(max(max(shape.widths[:-1]) for shape in config.networks.values()))
        features, actions, envs = config.features, config.action_size, config.envs
        on_policy = isinstance(config, OnPolicyConfig)
        latent = config.networks["actor"].widths[-2] if config.sde else 0
        self.sample_size = config.observation_size + actions + 4 if on_policy else config.transition_size

        workspace = StructLayout(
            gradient=parameters.size,
            phase_statistics=len(program.statistics) + 1,
            squared_norm=1,
            actor=units * chunk,
            critic=units * chunk,
            deltas=units * chunk,
            transposed=chunk * widest,
            critic_input=(features + actions) * chunk,
            noise=tiling.pad(actions) * chunk,
            action_gradient=actions * chunk,
            critic_action_gradient=actions * chunk,
            values=chunk,
            log_probabilities=chunk,
            weight_variances=actions * tiling.pad(latent),
            noise_weights=actions * tiling.pad(latent),
            variances=actions * chunk if latent else 0,
        )
        self.memory = StructLayout(
            settings=len(program.settings),
            online=parameters.size,
            target=parameters.size,
            first_moment=parameters.size,
            second_moment=parameters.size,
            batch=self.chunks * self.sample_size * chunk,
            slots=self.chunks * chunk,
            td_errors=self.chunks * chunk,
            input_gradients=(np.float32, (config.batch_size if has_input_gradient else 0, features)),
            observation_moments=(np.float64, (3, features)),
            return_moments=(np.float64, (3, 1)),
            running_returns=(np.float64, (envs,)),
            shift=features,
            scale=features,
            reward_scale=1,
            input=tiling.pad(features),
            acting_activations=units,
            action_noise=envs * actions,
            env_states=(np.float32, (envs, 6)),
            thread_barrier=2 * _ALIGNMENT // 4,
            workspaces=threads * workspace.size // 4,
        )
        # The host also reads these fields of the first thread's workspace.
        for name in ("gradient", "phase_statistics"):
            field = workspace.fields[name]
            self.memory.fields[name] = field._replace(offset=self.memory.fields["workspaces"].offset + field.offset)
        self.defines = {
            **parameters.defines(),
            "THREADS": threads,
            "BATCH": config.batch_size,
            "CHUNK": chunk,
            "CHUNKS": self.chunks,
            "UNITS": units,
            "WIDEST": widest,
            "HAS_INPUT_GRADIENT": int(has_input_gradient),
            "SNAPSHOTS": 0,
            "SDE": int(latent > 0),
            "LATENT": latent,
            "FEATURES": features,
            "ACTION_SIZE": actions,
            "OPTIONS": sum(config.choices),
            "OPTION_COUNTS": ",".join(map(str, config.choices)) or 0,
            "MASKED": int(config.masked),
            "ENVS": envs,
            "ON_POLICY": int(on_policy),
            "MEMORY_BYTES": self.memory.size,
        }


def _count_chunks(batch_vectors: int, threads: int, tiling: Tiling) -> int:
    """Chunks are all of one size, so this takes fewer and larger ones where they need less padding."""
    usual = math.ceil(batch_vectors / (threads * tiling.max_columns))
    counts = [threads * per_thread for per_thread in range(usual, (usual - 1) // 2, -1)]
    return min(counts, key=lambda count: count * math.ceil(batch_vectors / count))
