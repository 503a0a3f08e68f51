"""A model's zip file and the files of torch inside it."""

import io
import json
import pickle
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import torch

from triga.core.errors import BadInput
from triga.interop.sb3.archive import Archive, read_archive, write_archive
from triga.interop.sb3.limits import Budget
from triga.interop.sb3.records import Name, Unreadable
from triga.interop.sb3.schedules import ScheduleTable
from triga.interop.sb3.torch_files import read_torch_file, write_torch_file

WEIGHTS = write_torch_file({"weight": np.ones(2, np.float32)})


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return output.getvalue()


@pytest.mark.parametrize("is_zip", [True, False])
def test_tensors_pass_to_and_from_torch(is_zip):
    grid = torch.arange(12.0).reshape(3, 4)
    tensors = OrderedDict(grid=grid, view=grid.T[1:], step=torch.tensor(3), none=torch.zeros(0, 2), mask=grid > 4)
    saved = io.BytesIO()
    torch.save(tensors | {"parameter": torch.nn.Parameter(grid)}, saved, _use_new_zipfile_serialization=is_zip)
    arrays = read_torch_file(saved.getvalue(), Budget(saved.tell()))
    again = torch.load(io.BytesIO(write_torch_file(arrays)), weights_only=True)
    torch.testing.assert_close(again, tensors | {"parameter": grid}, rtol=0, atol=0)


def test_an_archive_is_read_as_it_was_written():
    data = {"gamma": 0.9, "policy_kwargs": {"activation_fn": Name("torch.nn", "ReLU")}, "learning_rate": 1}
    table = ScheduleTable(np.array([0.0, 1.0]), np.array([2.0, 3.0]))
    written = Archive(data, {"policy": {"bias": np.ones(1)}}, {"none": None}, "2.9.2", None, {"learning_rate": table})
    assert repr(read_archive(write_archive(written))) == repr(written)


def test_a_model_that_was_unpacked_and_compressed_again_is_read():
    archive = read_archive(zipped({"m/": "", "m/data": '{"a": 1}', "m/policy.pth": WEIGHTS, "__MACOSX/m/._x.pth": "x"}))
    assert (archive.data, list(archive.params)) == ({"a": 1}, ["policy"])


def test_one_damaged_attribute_leaves_the_others_readable():
    data = read_archive(zipped({"data": json.dumps({"a": {":serialized:": "AAAA"}, "b": 2}), "p.pth": WEIGHTS})).data
    assert (type(data["a"]), data["b"]) == (Unreadable, 2)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (lambda: {"data": "[]"}, "data: This is not a JSON object"),
        (lambda: {"data": '{"a":' * 60 + "1" + "}" * 60}, "data: The JSON is nested"),
        (lambda: {"data": "[" * 100_000}, "data: The JSON is nested"),
        (lambda: {"data": "[" + "[]," * 300_000}, "data: The file has more than"),
        (lambda: {"data": bytes(20 << 20)}, "unpacks to more than"),
        (lambda: {str(index): "" for index in range(100)}, "more than 100 members"),
        (lambda: {"policy.pth": pickle.dumps({})}, "policy.pth: This is not a file of torch"),
        (lambda: {"policy.pth": WEIGHTS[:-30]}, "policy.pth: This is not a zip file"),
        (lambda: {"policy.pth": zipped({"a/data.pkl": bytes(10_000)})}, "policy.pth: The zip file unpacks to"),
        (lambda: {"policy.pth": write_torch_file([1])}, "policy.pth: This is not a state dict"),
        (lambda: {"triga_schedules.json": '{"format": 2}'}, "a later version of Triga"),
        (lambda: {"parameter_list": ""}, "Stable Baselines 2"),
    ],
)
def test_a_bad_archive_is_refused_with_its_cause(members, cause):
    with pytest.raises(BadInput, match=cause):
        read_archive(zipped({"policy.pth": WEIGHTS} | members()))


def test_other_files_are_refused():
    refusals = {b"": "not a zip file", zipped({"a.csv": ""}): "no policy.pth"}
    refusals[zipped({"policy.pth": WEIGHTS}, zipfile.ZIP_BZIP2)] = "otherwise than by deflate"
    for content, cause in refusals.items():
        with pytest.raises(BadInput, match=cause):
            read_archive(content)
