"""Bitstreams and boards, through the commands. A process keeps its board until it exits, so each run has one."""

import hashlib
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests import harness
from tests.marks import long
from triga.kernels.fpga.design import BitstreamRequirement, Design, Maxima, source_hash
from triga.kernels.fpga.errors import BadBitstream
from triga.workers.backends.fpga import bitstreams, boards, compilers
from triga.workers.daemon.devices import merging, opencl_self_test

SPEC = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 300, "backend": "fpga", "evaluation": {"every": 0}}


def train(folder, *flags, variables=(), **spec):
    path = folder.parent / "spec.json"
    path.write_text(json.dumps(SPEC | spec))
    out = folder.parent / "out"
    result = harness.triga("train", path, "--json", "--out", out, *flags, TRIGA_FPGA_DIR=str(folder), **dict(variables))
    answer = harness.last_json(result)
    return answer["runs"][0] if answer["runs"] else answer["error"]


def edit_manifest(folder, binary=None, **changes):
    (path,) = folder.glob("*.json")
    if binary is not None:
        path.with_suffix(".aocx").write_bytes(binary)
        changes.setdefault("sha256", hashlib.sha256(binary).hexdigest())
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_checkpoint_from_the_board_resumes_on_torch_and_back(own_folder):
    settings = {"hyperparameters": {"prioritized_replay": True}}
    runs = [train(own_folder, **settings)]
    runs.append(train(own_folder, "--resume", steps=400, backend="torch", **settings))
    runs.append(train(own_folder, "--resume", steps=500, backend="fpga", **settings))
    results = [(run["status"], run["backend"], run["updates"], run["emulated"]) for run in runs]
    assert results == [
        ("finished", "fpga", 50, True),
        ("finished", "torch", 75, False),
        ("finished", "fpga", 100, True),
    ]
    assert "emulator" in runs[0]["device_model"]
    assert runs[0]["versions"]["bitstream"] == next(own_folder.glob("*.aocx")).stem


def test_a_spec_past_a_limit_or_with_no_bitstream_is_refused_and_nothing_is_compiled(own_folder):
    assert "(its limit `batch`), and this needs 2,000" in train(own_folder, hyperparameters={"batch_size": 2000})
    next(own_folder.glob("*.json")).unlink()
    assert "There is no bitstream for emulator. `triga fpga build` makes one." in train(own_folder)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"binary": b"for another board" * 100}, "The driver refused it"),
        ({"maxima": {"inputs": 8192, "outputs": 256, "batch": 1024}}, "other kernels, maxima or source"),
    ],
)
def test_a_bad_bitstream_is_a_named_failure(own_folder, changes, reason):
    edit_manifest(own_folder, **changes)
    run = train(own_folder)
    assert (run["status"], run["cause"], reason in run["reason"]) == ("failed", "bitstream", True), run


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"board": "pac_a10"}, "It is for the board pac_a10."),
        ({"binary": b"\x7fELF cut short", "sha256": "0"}, "It is corrupt"),
        ({"suffix": ".xclbin"}, "Its .xclbin file cannot be read"),
        ({"maxima": {"inputs": 16, "outputs": 2, "batch": -5}}, "maxima: batch: Input should be greater than 0"),
        ({"source_hash": "0"}, "It was built from another version's kernels."),
        ({"format": 2}, "Its manifest is faulty. format: Input should be 1."),
        ({"suffix": "/../x"}, "Its manifest is faulty. suffix:"),
    ],
)
def test_a_wrong_bitstream_is_not_offered_and_says_why(own_folder, monkeypatch, changes, problem):
    monkeypatch.setenv("TRIGA_FPGA_DIR", str(own_folder))
    assert len(bitstreams.list_for_board("emulator")[0]) == 1
    edit_manifest(own_folder, **changes)
    assert problem in boards.read_inventory("", "emulator").refusal_reason(BitstreamRequirement(("dqn",)))


def test_a_manifest_that_an_editor_saved_again_is_read_and_one_that_is_not_text_is_named(own_folder, monkeypatch):
    monkeypatch.setenv("TRIGA_FPGA_DIR", str(own_folder))
    (path,) = own_folder.glob("*.json")
    path.write_text(path.read_text(), encoding="utf-8-sig")
    assert [bitstream.name for bitstream in bitstreams.list_for_board("emulator")[0]] == [path.stem]
    path.write_bytes(b"{\xff}")
    assert "Its manifest is not valid JSON" in bitstreams.list_for_board("emulator")[1][0]


def test_a_busy_board_is_a_named_failure_and_is_free_when_its_holder_dies(own_folder, address):
    code = (
        "from triga.kernels.fpga.design import BitstreamRequirement\n"
        "from triga.workers.backends.fpga import boards\n"
        f"boards.acquire({address!r}, BitstreamRequirement())\n"
        "print(flush=True)\n"
        "input()"
    )
    variables = os.environ | {"TRIGA_FPGA_DIR": str(own_folder)}
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables
    ) as holder:
        assert holder.stdout.readline() == b"\n"
        assert train(own_folder)["cause"] == "board_busy"
        holder.kill()
    assert train(own_folder, "--resume")["status"] == "finished"


def test_a_board_that_hangs_is_a_named_failure_and_is_released(own_folder, address, monkeypatch):
    """This bitstream's training unit sends no gradient, so its optimiser waits for ever."""
    monkeypatch.setenv("TRIGA_FPGA_DIR", str(own_folder))
    originals = {path: path.read_bytes() for path in own_folder.glob("*.*")}
    source = Design().source().replace("SEND(gradient_rows, sum);", "if (samples < 0) SEND(gradient_rows, sum);")
    monkeypatch.setattr(Design, "source", lambda _: source)
    compilers.build_for_emulator(Design())
    run = train(own_folder, variables={"TRIGA_FPGA_PATIENCE": "3"})
    assert (run["status"], run["cause"]) == ("failed", "board_hung")
    assert boards.read_inventory(address, "emulator").loaded == ""
    for path, content in originals.items():
        path.write_bytes(content)
    assert train(own_folder, "--resume")["status"] == "finished"
    assert boards.read_inventory(address, "emulator").loaded == bitstreams.name_for("emulator", Design())


def test_a_process_loads_one_bitstream(board, address):
    assert boards.acquire(address, BitstreamRequirement(("sac",))) is board
    with pytest.raises(BadBitstream, match="Another one needs a new process"):
        boards.acquire(address, BitstreamRequirement(("dqn",), batch=2000))


@pytest.mark.parametrize(
    ("serves", "spec"),
    [("a3c", {"algorithm": "a3c"}), long("replay", {"placement": {"replay": "emulator"}, "backend": "torch"})],
)
def test_a_bitstream_of_one_service_works(bitstream_folder, tmp_path, serves, spec):
    folder = tmp_path / "f"
    built = harness.triga("fpga", "build", "--serves", serves, "--inputs", 60, TRIGA_FPGA_DIR=str(folder))
    assert "inputs 64" in built.stdout
    run = train(folder, **spec)
    assert (run["status"], run["emulated"], run["updates"] > 0) == ("finished", True, True), run


@pytest.mark.parametrize(("compiler", "suffix", "calls"), [("aoc", ".aocx", 1), ("v++", ".xclbin", 5)])
def test_a_vendors_compiler_is_used_where_there_is_one(tmp_path, compiler, suffix, calls):
    """A script stands in for the compiler."""
    script = tmp_path / compiler
    script.write_text('#!/bin/sh\necho "$@" >> calls\nwhile [ "$1" != -o ]; do shift; done\necho made > "$2"\n')
    script.chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TRIGA_FPGA_DIR": str(tmp_path)}
    unnamed = harness.triga("fpga", "build", **variables)
    assert (unnamed.returncode, unnamed.stderr.startswith("--board: Name one board")) == (2, True)
    built = harness.triga(
        "fpga", "build", "--board", "u250", "--target", "u250_1", "--serves", "dqn,sac,ddpg", "--batch", 64, **variables
    )
    assert built.returncode == 0, built.stderr
    manifest = json.loads(next(tmp_path.glob("*.json")).read_text())
    assert manifest == {
        "format": 1,
        "board": "u250",
        "kernels": ["identify", "infer", "train", "optimise"],
        "services": ["dqn", "ddpg", "sac"],
        "maxima": Maxima(batch=64)._asdict(),
        "source_hash": source_hash(),
        "compiler": compiler,
        "suffix": suffix,
        "sha256": hashlib.sha256(b"made\n").hexdigest(),
    }
    lines = next(tmp_path.glob("builds/*/calls")).read_text().splitlines()
    assert (len(lines), all("u250_1" in line for line in lines)) == (calls, True)
    script.write_text("#!/bin/sh\nexit 3\n")
    failed = harness.triga("fpga", "build", "--board", "u250", **variables)
    assert (failed.returncode, f"{compiler} ended with status 3" in failed.stderr) == (1, True)


def test_both_vendors_boards_are_discovered(monkeypatch):
    """The stand-in devices have the names that the vendors document for their drivers."""

    def device(platform, name):
        return SimpleNamespace(
            platform=SimpleNamespace(name=platform),
            name=name,
            driver_version="1",
            global_mem_size=2**33,
            type=8,
            extensions="",
        )

    listed = {
        "i#0": device("Intel(R) FPGA SDK for OpenCL(TM)", "pac_a10 : Intel PAC Platform (pac_ee00000)"),
        "e#0": device("Intel(R) FPGA Emulation Platform for OpenCL(TM)", "Intel(R) FPGA Emulation Device"),
        "x#0": device("Xilinx", "xilinx_u250_gen3x16_xdma_shell_4_1"),
        "other#0": device("Some DSP", "dsp"),
    }
    monkeypatch.setattr("triga.kernels.opencl.runtime.list_devices", lambda: listed)
    boards_found = [
        (found.key, found.board.board, found.board.is_emulator)
        for found in merging.merge(opencl_self_test.detect_opencl_devices(), 1)
    ]
    assert boards_found == [
        ("fpga0", "pac_a10", False),
        ("emulator", "emulator", True),
        ("fpga1", listed["x#0"].name, False),
    ]
