import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from triga.core import checkpoints
from triga.core.errors import BadInput

CHECKPOINT = checkpoints.Checkpoint(
    {"weight": np.arange(6, dtype=np.float32).reshape(2, 3).T, "updates": np.array(3)}, {"step": 7}
)


def test_a_checkpoint_comes_back_whole(tmp_path):
    checkpoints.save(tmp_path / "a", CHECKPOINT)
    loaded = checkpoints.load(tmp_path / "a")
    np.testing.assert_equal(loaded.arrays, CHECKPOINT.arrays)
    assert loaded.metadata == {"step": 7}


def test_a_cut_or_altered_file_is_never_loaded(tmp_path):
    path = tmp_path / "a"
    checkpoints.save(path, CHECKPOINT)
    whole = path.read_bytes()
    for damaged in (
        *(whole[:length] for length in range(0, len(whole), 7)),
        whole.replace(b": 7", b": 8"),
        whole[:-1] + b"x",
    ):
        path.write_bytes(damaged)
        with pytest.raises(checkpoints.DamagedCheckpoint):
            checkpoints.load(path)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(arrays, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    checkpoints.save(tmp_path / "a", CHECKPOINT)
    monkeypatch.setattr(checkpoints, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        checkpoints.save(tmp_path / "a", CHECKPOINT)
    assert [checkpoints.load(path).metadata for path in tmp_path.iterdir()] == [{"step": 7}]


def test_a_file_of_another_kind_is_refused_as_such(tmp_path):
    (tmp_path / "policy.h").write_text("#include <math.h>")
    with pytest.raises(BadInput, match=r"policy\.h is not a policy or a checkpoint"):
        checkpoints.load_weights(tmp_path / "policy.h", "path")


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path):
    checkpoints.save(tmp_path / "a", checkpoints.Checkpoint({}, {"format": checkpoints.FORMAT + 1}))
    with pytest.raises(BadInput, match="newer Triga"):
        checkpoints.load(tmp_path / "a")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [(None, "weights that Triga did not save"), ({"triga": '{"format": 1}'}, "cannot be read|checksum")],
)
def test_another_librarys_weights_are_refused_whatever_their_type(tmp_path, metadata, message):
    """NumPy can read bfloat16 only once some library, such as onnx, has taught it."""
    save_file({"weight": torch.ones(2, dtype=torch.bfloat16)}, tmp_path / "a", metadata)
    with pytest.raises(BadInput, match=message):
        checkpoints.load_weights(tmp_path / "a", "path")
