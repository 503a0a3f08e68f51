"""Installs programs from conda-forge in Triga's cache folder, without root."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

_COMPLETE = ".complete"


class InstallFailed(Exception):
    pass


def cache_dir() -> Path:
    return Path(os.environ.get("TRIGA_CACHE_DIR") or platformdirs.user_cache_dir("triga")).absolute()


def installed(name: str) -> Path | None:
    prefix = cache_dir() / name
    return prefix if (prefix / _COMPLETE).exists() else None


def install(name: str, packages: list[str], description: str) -> Path:
    """Returns the prefix that holds `packages`, and downloads them first if it must."""
    prefix = cache_dir() / name
    if installed(name):
        return prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{prefix}.lock"):
            if not installed(name):
                print(f"Installing {description} from conda-forge into {prefix} ...", file=sys.stderr, flush=True)
                shutil.rmtree(prefix, ignore_errors=True)
                command = [sys.executable, "-P", "-m", __name__, str(prefix), *packages]
                if failure := subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.strip():
                    raise InstallFailed(failure)
    except OSError as error:
        raise InstallFailed(str(error)) from error
    if not installed(name):
        raise InstallFailed("the installer ended early")
    return prefix


async def _download(prefix: Path, packages: list[str]) -> None:
    from rattler import VirtualPackage, install, solve

    channel = os.environ.get("TRIGA_CONDA_CHANNEL", "conda-forge")
    records = await solve([channel], packages, virtual_packages=VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"  {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr, flush=True)
    await install(records, prefix, show_progress=True)
    (prefix / _COMPLETE).touch()


if __name__ == "__main__":
    try:
        asyncio.run(_download(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        print(" ".join(str(error).split())[:300].rstrip(".") or type(error).__name__, flush=True)
    os._exit(0)  # rattler's threads can abort an interpreter as it shuts down, so it gets a process of its own.
