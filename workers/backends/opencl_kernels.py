"""Creates an agent's OpenCL kernel, and first checks it against torch if it is new.

A built-in algorithm is traced and checked in a subprocess, so that its run never holds torch's memory. A file in the
cache records that the check passed.
"""

import gc
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from triga.core.work_sizes import useful_groups
from triga.kernels.compiler import settings
from triga.kernels.compiler.cache import cache_path, compile_agent
from triga.kernels.compiler.errors import CompileError
from triga.kernels.config import AgentConfig, CompiledEnv
from triga.kernels.opencl.external_loop import ExternalLoopAgent
from triga.kernels.opencl.network_service import NetworkService
from triga.kernels.opencl.role_agent import FusedRoleAgent
from triga.kernels.opencl.runtime import Runtime, find_threaded_device
from triga.kernels.torch_lock import TORCH_LOCK
from triga.workers.backends.interface import find_opencl_device

_REFUSED = 3  # The subprocess exits with this status after it has printed a CompileError's reason.
_checked_in_this_process: set[object] = set()


class KernelRequest(NamedTuple):
    config: AgentConfig
    address: str
    threads: int = 1
    compiled_env: CompiledEnv | None = None


def create_runtime(address: str, threads: int = 1, precompiles: bool = True) -> Runtime:
    device = find_opencl_device(address) if threads == 1 else find_threaded_device(find_opencl_device(address), threads)
    assert device, "thread_count has found one"
    return Runtime(device, precompiles=precompiles)


# Batched runs share one runtime. Otherwise each of thousands of runs would have a command queue.
shared_runtime = cache(create_runtime)


def update_flops(config: AgentConfig) -> int:
    return (
        compile_agent(config).update_flops(config.batch_size)
        if settings.has_users_code(config)
        else config.update_flops
    )


def create_kernel(request: KernelRequest, runtime: Runtime) -> FusedRoleAgent | NetworkService | ExternalLoopAgent:
    """Returns an agent with launches of its own. With a CNN, it has only the networks that follow that."""
    config, threads = request.config, request.threads
    if config.external_loop:
        return ExternalLoopAgent(config, runtime, threads)
    if config.cnn or config.snapshots:
        return NetworkService(config, runtime)
    if runtime.tiling.lanes > 1 and not config.partial_batches:
        threads = useful_groups(update_flops(config), config.batch_size, runtime.device.max_compute_units)
    return FusedRoleAgent(config, runtime, request.compiled_env, threads)


def require_checked(request: KernelRequest) -> None:
    """Raises CompileError if the kernel differs from torch."""
    config, device = request.config, find_opencl_device(request.address)
    variant = (device.name, device.driver_version, config.batch_size, config.partial_batches, request.threads)
    with TORCH_LOCK:  # Batched runs all ask at once.
        if settings.has_users_code(config):
            compiled = compile_agent(config)
            key = (compiled.source, repr(compiled.constants), tuple(compiled.optimisers), variant)
            if key not in _checked_in_this_process:
                _check(request, precompiles=True)
                _checked_in_this_process.add(key)
            return
        marker = cache_path(config, variant).with_suffix(".checked")
        if marker in _checked_in_this_process or marker.exists():
            return
        with _lock_beside(marker):  # A sweep's runs start together, and one of them compiles for all.
            if "torch" not in sys.modules and not marker.exists():
                _check_in_subprocess(request)
            elif not marker.exists():
                _check(request, precompiles=True)
            with suppress(OSError):  # Without a cache, each process checks.
                marker.touch()
        _checked_in_this_process.add(marker)


@contextmanager
def _lock_beside(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # The cache may be read-only.
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        yield


def _check(request: KernelRequest, precompiles: bool) -> None:
    from triga.kernels.compiler.check import check_kernel

    check_kernel(create_kernel(request, create_runtime(request.address, request.threads, precompiles)), request.config)


def _check_in_subprocess(request: KernelRequest) -> None:
    command = [sys.executable, "-P", "-m", __name__]
    result = subprocess.run(command, input=pickle.dumps(request), capture_output=True)
    if result.returncode == _REFUSED:
        raise CompileError(result.stdout.decode(errors="replace").strip())
    if -result.returncode in (signal.SIGINT, signal.SIGTERM):  # This says nothing about the kernel.
        raise InterruptedError("A signal ended the process that compiles the kernel.")
    if result.returncode:
        last_lines = " ".join(result.stderr.decode(errors="replace").strip().splitlines()[-3:])
        raise CompileError(f"The process that compiles the kernel ended with status {result.returncode}. {last_lines}")


def _main() -> None:
    gc.disable()  # Collecting takes a fifth of the time that torch needs to load.
    request: Any = pickle.load(sys.stdin.buffer)  # noqa: S301, because the parent process wrote it
    try:
        _check(request, precompiles=False)
    except CompileError as error:
        print(error.reason)
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main()
