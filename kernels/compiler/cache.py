"""Compiles an agent, or finds it compiled. This module loads torch only when it must trace.

A built-in algorithm is kept on disk, by its shapes and the digest of Triga's source. A plug-in's code may depend on
anything, so each process traces it anew. The driver's own cache then knows the source that comes out.
"""

import hashlib
from collections.abc import Hashable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from pydantic import ValidationError

from triga import kernels
from triga.core import conda, files
from triga.core.error_text import describe_exception
from triga.kernels.compiler import settings
from triga.kernels.compiler.compiled import CompiledAgent
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig
from triga.kernels.torch_lock import TORCH_LOCK

_MAX_CACHED = 16
_recent_traces: dict[Hashable, CompiledAgent] = {}


@lru_cache(maxsize=_MAX_CACHED)
def compile_agent(config: AgentConfig) -> CompiledAgent:
    """With a CNN, this compiles the networks that follow it. Raises CompileError."""
    if settings.has_users_code(config):
        return _compile_users_code(config)
    path = cache_path(config).with_suffix(".json")
    with TORCH_LOCK:  # Batched runs all ask at once.
        with suppress(OSError, ValidationError):
            return _read(path)
        compiled = _compile(config)
        with suppress(OSError):  # Without a cache, each run traces.
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write_text(path, compiled.model_dump_json())
        return compiled


def cache_path(config: AgentConfig, *details: object) -> Path:
    """Returns the place of a file about a built-in algorithm's kernel, without a suffix."""
    key = repr((type(config), bool(config.cnn), *settings.traced_fields(config.heads), *details))
    return conda.cache_dir() / "kernels" / _source_digest() / hashlib.sha256(key.encode()).hexdigest()[:32]


def _compile_users_code(config: AgentConfig) -> CompiledAgent:
    """The seeds of an experiment share one trace, unless a seed decides more than the initial weights."""
    from triga.kernels.compiler.tracing.instances import inspect_users_agent

    with TORCH_LOCK:
        agent = inspect_users_agent(config)
        compiled = _recent_traces.pop(agent.identity, None) or _compile(config)
        _recent_traces[agent.identity] = compiled
        if len(_recent_traces) > _MAX_CACHED:
            del _recent_traces[next(iter(_recent_traces))]
    return compiled.model_copy(update={"initial_state": agent.initial_state, "optimisers": agent.optimisers})


def _compile(config: AgentConfig) -> CompiledAgent:
    from triga.kernels.compiler.lowering.program import lower_agent
    from triga.kernels.compiler.tracing.agent import trace_agent

    try:
        return lower_agent(trace_agent(config))
    except CompileError:
        raise
    except Exception as error:
        if not settings.has_users_code(config):
            raise
        cause = f"Compiling it, with a batch of another size, raised {describe_exception(error).rstrip('.')}"
        raise CompileError.at_line(cause) from error


@lru_cache(maxsize=_MAX_CACHED)
def _read(path: Path) -> CompiledAgent:
    return CompiledAgent.model_validate_json(path.read_bytes())


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(kernels.__file__).parent.rglob("*.[pc][yl]")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
