"""The header of a [64, 64] policy on a microcontroller, under QEMU. With `-s`, it prints each image's size."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from tests.interop.exports import WARNINGS, RandomPolicy, assert_same_actions, c_inputs, run_tool
from triga.interop.c_export import to_c

pytestmark = pytest.mark.long

SOURCES = Path(__file__).with_name("cortex_m")
CORES = {  # QEMU's board, and the compiler's flags
    "M0": ("microbit", ["-mcpu=cortex-m0"]),
    "M4F": ("mps2-an386", ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]),
}
POLICIES = {
    "ppo": (4, spaces.Discrete(2), {}),
    "dqn": (8, spaces.Discrete(4), {"described": {"masks": "action_masks()"}, "layer_norm": True}),
    "sac": (17, spaces.Box(-2, 2, (6,)), {"normalize": True}),
}


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("algorithm", POLICIES)
def test_it_takes_under_32_kb_and_gives_the_same_actions(tmp_path, algorithm, core):
    (features, actions, settings), (board, flags) = POLICIES[algorithm], CORES[core]
    policy = RandomPolicy(algorithm, spaces.Box(-3, 3, (features,)), actions, net_arch=[64, 64], **settings)
    samples = policy.samples(100)
    (tmp_path / "policy.h").write_bytes(to_c(policy.file))
    c_inputs(samples).tofile(tmp_path / "observations.bin")

    compiling = ("-std=c99", *WARNINGS, "-Os", "-mthumb", *flags, "-I.", SOURCES / "firmware.c")
    linking = ("-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections", "-T", SOURCES / "memory.ld", "-lm")
    run_tool("arm-none-eabi-gcc", *compiling, *linking, "-o", "firmware.elf", cwd=tmp_path)
    run_tool("arm-none-eabi-objcopy", "-O", "binary", "firmware.elf", "firmware.bin", cwd=tmp_path)
    size = (tmp_path / "firmware.bin").stat().st_size
    print(f"{algorithm} on a Cortex-{core}: {size:,} bytes of flash")
    assert size < 32_000

    machine = f"-machine {board} -display none -monitor none -serial none -net none -semihosting".split()
    run_tool("qemu-system-arm", *machine, "-kernel", "firmware.bin", cwd=tmp_path, may_warn=True)
    expected = policy.predict(samples)
    assert_same_actions(np.fromfile(tmp_path / "actions.bin", np.float32).reshape(expected.shape), expected)
