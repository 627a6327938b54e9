import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import samples
from helpers import convert, problems, read, refusal, symlink
from onnx import helper, numpy_helper

from tensorloupe.engine import copy_checkpoint, open_checkpoint, scan_paths
from tensorloupe.engine.core.sources.blob import Blob

TYPES = [number for name, number in onnx.TensorProto.DataType.items() if name not in ("UNDEFINED", "STRING")]


def save(*initializers, **more):
    onnx.save(helper.make_model(helper.make_graph([], "g", [], [], list(initializers), **more)), "m.onnx")
    return open_checkpoint("m.onnx").tensors


def save_external(folder="m"):
    Path(folder).mkdir()
    options = {"save_as_external_data": True, "convert_attribute": True, "size_threshold": 100, "location": "w.bin"}
    onnx.save(samples.onnx_model(), f"{folder}/model.onnx", **options)


@pytest.mark.parametrize("length", [5, 3001])
@pytest.mark.parametrize("kind", TYPES)
def test_every_type_raw_and_typed(kind, length):
    array = np.random.default_rng(kind).uniform(-2, 7, length).astype(helper.tensor_dtype_to_np_dtype(kind))
    tensors = save(numpy_helper.from_array(array, "raw"), helper.make_tensor("typed", kind, array.shape, array))
    for proto in onnx.load("m.onnx").graph.initializer:
        expected = numpy_helper.to_array(proto).astype(complex)
        np.testing.assert_array_equal(tensors[proto.name].numpy().astype(complex), expected)


def test_tensors_nodes_and_interface():
    onnx.save(samples.onnx_model(), "m.onnx")
    checkpoint = open_checkpoint("m.onnx")
    firsts = {name: tensor.item() for name, tensor in checkpoint.tensors.items()}
    assert firsts == {"w": 1, "c": 2, "n": 1, "if/then_branch/i": 3, "F/l": 4}
    assert checkpoint.details["input_types"] == {"x": "float32[batch, 20]"}
    assert [node.inputs for node in checkpoint.graph().all_nodes() if node.operator == "Add"] == [
        ("if/then_branch/i", "w")
    ]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse(indices):
    values, indices = numpy_helper.from_array(np.float32([7, 8]), "s"), numpy_helper.from_array(np.int64(indices))
    tensors = save(sparse_initializer=[helper.make_sparse_tensor(values, indices, [2, 3])])
    assert tensors["s"].numpy().tolist() == [[0, 7, 0], [0, 0, 8]]


def test_listing_skips_the_weights(monkeypatch):
    onnx.save(samples.onnx_model(1000), "m.onnx")
    lengths, real = [], Blob.read_into
    monkeypatch.setattr(Blob, "read_into", lambda file, out, at: (lengths.append(len(out)), real(file, out, at)))
    assert len(open_checkpoint("m.onnx").tensors) == 5 and sum(lengths) < 200_000


def test_a_cut_model_lists_what_is_before_the_cut():
    save(*(numpy_helper.from_array(np.ones(900, "f4"), name) for name in "abc"))
    os.truncate("m.onnx", 5000)
    assert "cut short" in problems("m.onnx") and list(open_checkpoint("m.onnx").tensors) == ["a", "b"]
    assert "cut short" in refusal(convert, "m.onnx", drop=["b"])
    assert list(convert("m.onnx", select=["a"])) == ["a"]


def test_copying_takes_each_external_file_once():
    save_external()
    assert open_checkpoint("m/model.onnx").details["external_files"] == ["w.bin"]
    assert [entry.verdict for entry in scan_paths("m")] == ["safe"]
    assert [path.name for path in copy_checkpoint(open_checkpoint("m/model.onnx"), "moved")] == ["w.bin", "model.onnx"]
    assert read("moved/model.onnx")["c"].mean() == 2
    assert "--force" in refusal(copy_checkpoint, open_checkpoint("m/model.onnx"), "moved")


@pytest.mark.parametrize("fault", ["missing", "outside"])
def test_data_that_is_missing_or_outside_stops_a_copy(fault):
    save_external()
    os.rename("m/w.bin", "private")
    if fault == "outside":
        symlink("../private", "m/w.bin")
    assert fault in refusal(copy_checkpoint, open_checkpoint("m/model.onnx"), "moved") and not Path("moved").exists()
