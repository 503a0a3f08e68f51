"""Fills PoCL's cache from a subprocess, because its compiler takes 350 MB that a process never frees."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyopencl as cl

POCL = "Portable Computing Language"


def precompile(device: cl.Device, text: str, options: Sequence[str], kernel: str, lanes: int) -> None:
    """Builds and launches the kernel in a subprocess. The kernel must do nothing when its buffers are all zeros.

    This only saves memory. If it fails, the caller's own build compiles, and reports any error.
    """
    if device.platform.name != POCL:
        return
    request = json.dumps([device.name, device.driver_version, text, options, kernel, lanes]).encode()
    # The marker is in PoCL's cache folder, so that clearing the cache clears it too.
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pocl" / "kcache"
    marker = Path(os.environ.get("POCL_CACHE_DIR") or home) / "triga" / hashlib.sha256(request).hexdigest()
    command = [sys.executable, "-P", "-m", __name__]
    if not marker.exists() and subprocess.run(command, input=request, capture_output=True).returncode == 0:
        with suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


if __name__ == "__main__":
    name, _, text, options, kernel_name, lanes = json.load(sys.stdin)
    devices = (device for platform in cl.get_platforms() if platform.name == POCL for device in platform.get_devices())
    context = cl.Context([next(device for device in devices if device.name == name)])
    kernel = cl.Kernel(cl.Program(context, text).build(options), kernel_name)
    zeros = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(4096))
    # PoCL makes the machine code at the first launch.
    kernel(cl.CommandQueue(context), (lanes,), (lanes,), *[zeros] * kernel.num_args).wait()
