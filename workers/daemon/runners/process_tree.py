"""Tracks every process that a run has started, including those that left its session or lost their parent."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import psutil

from triga.workers.envs.current_call import FOLDER_VARIABLE

_KILL_ROUNDS = 20  # A process may fork between the search for it and its death.
_COMPILER_MODULES = ("triga.workers.backends.opencl_kernels", "triga.kernels.opencl.precompile")


class ProcessTree:
    """A process is a member if its parent is, if it is in the root's session, or if it inherited the marker."""

    def __init__(self, root: int, marker: Path, unrelated: Iterable[int] = ()) -> None:
        """`marker` is the root's FOLDER_VARIABLE. The `unrelated` processes are known not to belong."""
        self._root = root
        self._marker = str(marker)
        self._lock = threading.Lock()
        self._unrelated = set(unrelated) - {root}
        self._members: dict[int, psutil.Process] = {}
        with contextlib.suppress(psutil.NoSuchProcess):
            self._members[root] = psutil.Process(root)

    def members(self) -> list[psutil.Process]:
        """Returns the living members. Each of the host's processes is examined only once, so this is cheap."""
        with self._lock:
            pids = set(psutil.pids())
            self._unrelated &= pids
            self._members = {pid: process for pid, process in self._members.items() if process.is_running()}
            parents = {}
            for pid in pids - self._unrelated - self._members.keys():
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(pid)
                    parents[process] = process.ppid()
            joining = [child for child, parent in parents.items() if parent in self._members or self._is_marked(child)]
            while joining:
                self._members |= {process.pid: process for process in joining}
                parents = {process: parent for process, parent in parents.items() if process not in joining}
                joining = [process for process, parent in parents.items() if parent in self._members]
            self._unrelated = pids - self._members.keys()
            return [process for process in self._members.values() if _is_alive(process)]

    def descendants(self) -> list[psutil.Process]:
        return [process for process in self.members() if process.pid != self._root]

    def kill(self) -> None:
        """Kills every member but the calling process."""
        killed = {psutil.Process()}
        for _ in range(_KILL_ROUNDS):
            found = [process for process in self.members() if process not in killed]
            if not found:
                return
            killed.update(found)
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.kill()

    def memory(self, limit: int = 0) -> int:
        """Returns the members' bytes. Shared pages count once, and mapped files, such as libraries, do not count.

        Nor does a subprocess that compiles a kernel, which lives for seconds, even in the middle of a split run.
        Counting takes a walk through the pages, so a quick upper bound is returned where that is within `limit`.
        """
        members, resident = self.members(), 0
        for process in members:
            with contextlib.suppress(psutil.Error):
                resident += process.memory_info().rss
        if resident <= limit:
            return resident
        used = self._total_share(members)
        if used <= limit:
            return used
        # A fork or an exit during the walk makes the shares add up to too much.
        return min(used, self._total_share(self.members()))

    def _total_share(self, members: list[psutil.Process]) -> int:
        return sum(self._share_of_memory(process) for process in members if not _is_compiler(process))

    def _is_marked(self, process: psutil.Process) -> bool:
        try:
            if os.getsid(process.pid) == self._root:
                return True
            return process.uids().real == os.getuid() and process.environ().get(FOLDER_VARIABLE) == self._marker
        except (psutil.Error, OSError):
            return False

    def _share_of_memory(self, process: psutil.Process) -> int:
        with contextlib.suppress(OSError, KeyError):  # Linux has had these figures since 5.3.
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:]
            kilobytes = {name: int(amount) for name, amount, *_ in map(str.split, lines)}
            shared = 1024 * kilobytes["Pss_Shmem:"]
            return 1024 * kilobytes["Pss_Anon:"] + max(0, shared - _link_buffer_bytes(process.pid))
        with contextlib.suppress(psutil.Error):
            # The root stands for the pages that its forks share, and each other process for its own.
            memory = process.memory_info()
            private: int = memory.rss - getattr(memory, "shared", 0)
            if process.pid != self._root:
                with contextlib.suppress(psutil.AccessDenied):
                    return min(private, process.memory_full_info().uss)
            return private
        return 0


def kill_tree(root: int, folder: Path) -> None:
    """Cleans up after a runner whose worker has died. `folder` is the runner's FOLDER_VARIABLE."""
    ProcessTree(root, folder).kill()
    shutil.rmtree(folder, ignore_errors=True)


def process_and_children(pid: int) -> list[psutil.Process]:
    """Unlike a ProcessTree, this follows only the present links from parent to child."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _link_buffer_bytes(pid: int) -> int:
    """Returns a process's half of the buffers between a split run's roles, which no reservation includes."""
    total = 0
    for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
        if "memfd:triga-link" in line:
            start, end = line.split()[0].split("-")
            total += int(end, 16) - int(start, 16)
    return total // 2


def _is_compiler(process: psutil.Process) -> bool:
    try:
        return any(flag == "-m" and name in _COMPILER_MODULES for flag, name in pairwise(process.cmdline()))
    except psutil.Error:
        return False


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


if __name__ == "__main__":
    kill_tree(int(sys.argv[1]), Path(sys.argv[2]))
