"""What identifies a bitstream."""

from triga.kernels.fpga import design
from triga.kernels.fpga.design import Design
from triga.workers.backends.fpga import bitstreams


def test_a_bitstream_built_by_release_0_1_0_is_still_recognised():
    """After an edit of the source, see _EQUIVALENT_HASHES. If the edit changes the circuit, delete this test."""
    assert design.source_hash() == "8288e8c32cde73867fb51ffc9474db83258a88c89c9c989f132efbb368ff95d9"
    assert bitstreams.name_for("emulator", Design()) == "emulator-a3c-dqn-ddpg-sac-replay-7ccb30"


def test_any_other_source_has_another_hash(monkeypatch):
    current, read_sources = design.source_hash(), design.read_sources
    monkeypatch.setattr(design, "read_sources", lambda paths: read_sources(paths).replace("0.999f", "0.99f"))
    assert design.source_hash.__wrapped__() != current
