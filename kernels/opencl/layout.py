"""The layout of a kernel's memory."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.kernels.compiler.compiled import CompiledAgent
from triga.kernels.config import AgentConfig, OnPolicyConfig
from triga.kernels.opencl.parameters import ParameterLayout, padded_size
from triga.kernels.opencl.programs import SCHEDULE_TABLE_SHAPE
from triga.kernels.opencl.runtime import Runtime, Tiling

_ALIGNMENT = 64  # bytes, as the kernels' ALIGNED
# On a CPU, a network with a layer this wide takes other loops. Each chunk fetches its weights from beyond the L2 cache,
# so its chunks have this many samples, however few a vector holds.
_WIDE_LAYER, _WIDE_CHUNK = 768, 128
_PANEL, _MAX_RUNNING = 4, 12  # the vectors in a panel of scan.cl's weights, and the sequences that share it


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

    def __setitem__(self, name: str, values: Any) -> None:
        offset, dtype, _ = self._fields[name]
        self._runtime.write(self._buffer, np.asarray(values, dtype), offset)


class SharedStruct:
    """A struct in memory that the host shares with the device. Reading a field gives a view of it."""

    def __init__(self, layout: StructLayout, memory: NDArray[np.uint8]) -> None:
        self._views = {
            name: np.ndarray(shape, dtype, memory.data, offset)
            for name, (offset, dtype, shape) in layout.fields.items()
        }

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._views[name]

    def __setitem__(self, name: str, values: Any) -> None:
        self._views[name].flat[:] = values


class MemoryLayout:
    """The structs and constants of memory.cl, for one agent on one device."""

    def __init__(
        self,
        config: AgentConfig,
        compiled: CompiledAgent,
        tiling: Tiling,
        threads: int,
        settings: int,
        has_input_gradient: bool = False,
    ) -> None:
        """`settings` is the number of the program's run-time settings."""
        self.parameters = parameters = ParameterLayout(compiled, tiling)
        batch_vectors = tiling.pad(config.batch_size) // tiling.vector
        has_wide_layers = tiling.lanes == 1 and compiled.widest >= _WIDE_LAYER
        max_columns = _WIDE_CHUNK // tiling.vector if has_wide_layers else tiling.max_columns
        self.chunks = _count_chunks(batch_vectors, threads, max_columns)
        self.chunk = chunk = tiling.vector * math.ceil(batch_vectors / self.chunks)  # samples in a chunk
        features, actions, options, envs = config.features, config.action_size, sum(config.choices), config.envs
        is_on_policy = isinstance(config, OnPolicyConfig)
        observation = config.observation_size
        self.sample_size = observation + actions + (4 if is_on_policy else observation + 3)
        states = config.state_size
        self.sample_size += states + 1 if states else 0
        phases, widest = len(compiled.stages), tiling.pad(compiled.widest)
        rows, kept_rows = max(1, compiled.rows), max(1, compiled.kept_rows)  # C has no empty arrays.
        scratch = padded_size(compiled.scratch, tiling)
        constants = padded_size([(rows, width) for rows, width, _ in compiled.constants], tiling)
        last_batch_is_short = is_on_policy and config.capacity % config.batch_size > 0

        workspace = StructLayout(
            gradient=parameters.size,
            squared_norm=1,
            observations=tiling.pad(features),
            masks=tiling.pad(options + 1),
            results=tiling.pad(compiled.results),
            scratch=scratch,
            rows=rows * chunk,
            transposed=chunk * widest,
            **_recurrent_workspace(states, compiled.cell, tiling),
        )
        self.memory = StructLayout(
            settings=settings,
            optimisers=phases * len(config.optimiser.kernel_values()),
            constants=constants,
            online=parameters.size,
            target=parameters.size,
            first_moment=parameters.size,
            second_moment=parameters.size,
            batch=self.chunks * self.sample_size * chunk,
            kept=self.chunks * kept_rows * chunk,
            slots=self.chunks * chunk,
            td_errors=self.chunks * chunk,
            input_gradients=(np.float32, (self.chunks if has_input_gradient else 0, features, chunk)),
            applies=(np.int32, (1,)),
            observation_moments=(np.float64, (3, features)),
            return_moments=(np.float64, (3, 1)),
            running_returns=(np.float64, (envs,)),
            shift=features,
            scale=features,
            reward_scale=1,
            action_noise=envs * actions,
            env_states=(np.float32, (envs, 6)),
            states=(np.float32, (envs, states)),
            next_states=(np.float32, (envs, states)),
            schedules=(np.float32, SCHEDULE_TABLE_SHAPE),
            thread_barrier=2 * _ALIGNMENT // 4,
            workspaces=threads * workspace.size // 4,
        )
        # The host also reads the first thread's gradient, with which its workspace begins.
        workspaces = self.memory.fields["workspaces"]
        self.memory.fields["gradient"] = workspace.fields["gradient"]._replace(offset=workspaces.offset)
        self.defines = {
            "PARAMETERS": parameters.size,
            "PHASES": phases,
            "PHASE_ENDS": ",".join(map(str, parameters.phase_ends)),
            "STAGE_COUNTS": ",".join(map(str, compiled.stages)),
            "STATISTICS": len(compiled.statistics),
            "ACTIVATION": compiled.activation.upper(),
            "CONSTANTS": constants,
            "SCRATCH": scratch,
            "ROWS": rows,
            "KEPT_ROWS": kept_rows,
            "RESULTS": compiled.results,
            "WIDEST": widest,
            "HAS_WIDE_LAYERS": int(has_wide_layers),
            "THREADS": threads,
            "BATCH": config.batch_size,
            "CHUNK": chunk,
            "CHUNKS": self.chunks,
            "HAS_SHORT_CHUNKS": int(
                config.partial_batches or last_batch_is_short or self.chunks * chunk > config.batch_size
            ),
            "HAS_INPUT_GRADIENT": int(has_input_gradient),
            "FEATURES": features,
            "ACTION_SIZE": actions,
            "OPTIONS": options,
            "OPTION_COUNTS": ",".join(map(str, config.choices)) or 0,
            "MASKED": int(config.masked),
            "STATE_SIZE": states,
            **(compiled.cell and {**compiled.cell, "PANEL": _PANEL, "MAX_RUNNING": _MAX_RUNNING}),
            "ENVS": envs,
            "ON_POLICY": int(is_on_policy),
            "MEMORY_BYTES": self.memory.size,
        }


def _recurrent_workspace(states: int, cell: dict[str, int], tiling: Tiling) -> dict[str, int]:
    if not states:
        return {}
    panel = _PANEL * tiling.vector
    gates = cell["CELL_GATES"] * panel * math.ceil(cell["CELL_WIDTH"] / panel)
    return {
        "states": tiling.pad(states),
        "next_states": tiling.pad(states),
        "scan_weights": tiling.pad(cell["CELL_WIDTH"]) * gates,
        "scan_bias": gates,
        "scan_products": _MAX_RUNNING * gates,
    }


def _count_chunks(batch_vectors: int, threads: int, max_columns: int) -> int:
    """Chunks are all of one size, so this takes fewer and larger ones where they need less padding."""
    usual = math.ceil(batch_vectors / (threads * max_columns))
    counts = [threads * per_thread for per_thread in range(usual, (usual - 1) // 2, -1)]
    return min(counts, key=lambda count: count * math.ceil(batch_vectors / count))
