"""Tests the soak's verdict, and guards against a leak that the soak found."""

import platform
import subprocess
import sys

import pytest

from benchmarks import soak

MEMORY, FILES = ("web", "memory, MB"), ("temporary folder", "files")
THREADS_THAT_ALLOCATE = """
import ctypes, threading

libc, barrier = ctypes.CDLL(None), threading.Barrier(6)
libc.malloc_stats()
libc.write(2, b"after", 5)
threads = [threading.Thread(target=lambda: (bytearray(10_000), barrier.wait())) for _ in range(6)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
libc.malloc_stats()
"""


def rounds_of(key, *values):
    """Makes a round of samples from each list, and a round of one sample from each number."""
    rounds = [value if isinstance(value, list) else [value] for value in values]
    return [[{key: value} for value in samples] for samples in rounds]


@pytest.mark.parametrize(
    ("rounds", "holds"),
    [
        (rounds_of(MEMORY, 100, 150, 200, 201, 202, 203), True),
        (rounds_of(MEMORY, 100, 100, [100, 900, 100]), True),
        (rounds_of(MEMORY, 100, 106, 112, 118, 124, 130), False),
        (rounds_of(FILES, 0, 1, 1), True),
        (rounds_of(FILES, 0, 1, 2), False),
    ],
    ids=["warm-up", "spike", "creep", "one file for good", "a file a round"],
)
def test_only_lasting_growth_after_the_warm_up_fails(rounds, holds, capsys):
    assert soak.report(soak.measure_growth(rounds)) == holds
    assert ("LEAK" in capsys.readouterr().out) != holds


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these arenas.")
@pytest.mark.parametrize(
    "start",
    [
        "import triga.webapp.asgi",
        "from triga.workers.daemon.runners.runner_pool import RunnerPool; RunnerPool('', [], {})",
    ],
    ids=["web", "worker"],
)
def test_threads_make_no_malloc_arenas_of_their_own(start):
    command = [sys.executable, "-c", start + THREADS_THAT_ALLOCATE]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    before, after = (part.count("Arena") for part in result.stderr.split("after"))
    assert 0 < before == after
