"""Pickles of joblib, JAX, Paddle, torch.package, StyleGAN and OmegaConf."""

import argparse
import json
import os
import pickle
import sys
import types
from pathlib import Path

import joblib
import ml_dtypes
import numpy as np
import pytest
import torch
from helpers import assert_same, values, verdict
from omegaconf import OmegaConf
from torch.package import PackageExporter

from tensorloupe.engine import export_checkpoint, open_checkpoint, remap_checkpoint

MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


class Reduced:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


@pytest.fixture
def stand_in(monkeypatch):
    """Return a function that pickles under another library's name."""

    def function_named(module, name):
        def function():
            pass

        function.__module__, function.__qualname__ = module, name
        parts = module.split(".")
        for length in range(1, len(parts) + 1):
            monkeypatch.setitem(sys.modules, ".".join(parts[:length]), types.SimpleNamespace(**{name: function}))
        return function

    return function_named


def dump(value, name="m.pkl", protocol=4):
    Path(name).write_bytes(pickle.dumps(value, protocol))
    return open_checkpoint(name)


@pytest.mark.parametrize("compress", [0, ("zlib", 3), ("gzip", 3), ("bz2", 3), ("xz", 3), ("lzma", 3)])
@pytest.mark.parametrize("protocol", [2, 4])
def test_joblib(compress, protocol):
    arrays = {"c": MATRIX, "f": np.asfortranarray(MATRIX), "big": np.arange(300_000), "swapped": MATRIX.astype(">f8")}
    others = {"labels": np.array(["a", "bc"]), "objects": np.array([{"k": 1}, None]), "records": np.zeros(3, "i4,f8")}
    joblib.dump(others | arrays | {"last": 7}, "m.joblib", compress=compress, protocol=protocol)
    checkpoint = open_checkpoint("m.joblib")
    for name, array in arrays.items():
        np.testing.assert_array_equal(checkpoint.tensors[name].numpy(), array)
    assert (checkpoint.values["last"], verdict("m.joblib").verdict) == (7, "unverified")


@pytest.mark.parametrize("compress", [0, 3])
def test_a_call_after_or_inside_one_of_joblib_s_arrays_is_found(compress):
    shell = Reduced(os.system, ("true",))
    joblib.dump([MATRIX, shell], "after.joblib", compress=compress)
    joblib.dump([MATRIX, np.array([shell])], "inside.joblib", compress=compress)
    assert verdict("after.joblib").verdict == verdict("inside.joblib").verdict == "dangerous"


def test_jax_arrays_are_judged_by_what_they_call(stand_in):
    rebuild = stand_in("jax._src.array", "_reconstruct_array")
    checkpoint = dump({"w": Reduced(rebuild, (*MATRIX.__reduce__(), {"weak_type": False}))})
    np.testing.assert_array_equal(checkpoint.tensors["w"].numpy(), MATRIX)
    assert verdict("m.pkl").verdict == "safe"
    dump(Reduced(rebuild, (torch.Size, ((),), {"changed": 1}, {})))
    assert verdict("m.pkl").verdict == "unverified"


def test_flax_s_frozen_parameters_in_bfloat16_are_a_plain_tree(stand_in):
    frozen = stand_in("flax.core.frozen_dict", "FrozenDict")
    checkpoint = dump({"params": Reduced(frozen, ({"dense": {"kernel": MATRIX.astype(ml_dtypes.bfloat16)}},))})
    assert list(checkpoint.tensors) == ["params.dense.kernel"] and verdict("m.pkl").verdict == "safe"


def test_paddle_s_bfloat16_pieces_and_pairs():
    codes = MATRIX.astype(ml_dtypes.bfloat16).view(np.uint16)
    pieces = {"big@@.0": MATRIX.ravel()[:8], "big@@.1": MATRIX.ravel()[8:]}
    state = {"w": codes, **pieces, "StructuredToParameterName@@": {"w": "linear_0.w_0"}}
    state["UnpackBigParamInfor@@"] = {"big": {"OriginShape": (3, 4), "slices": list(pieces)}}
    tensors = dump(state, "m.pdparams", protocol=2).tensors
    tensors = {**tensors, **dump({"model": {"w": Reduced(tuple, (("linear_0.w_0", codes),))}}).tensors}
    assert {name: tensor.dtype for name, tensor in tensors.items()} == {
        "w": "bfloat16",
        "big": "float32",
        "model.w": "bfloat16",
    }
    assert all(np.array_equal(tensor.numpy().astype(np.float32), MATRIX) for tensor in tensors.values())
    assert dump({"ids": codes}).tensors["ids"].dtype == "uint16"


def test_modules_that_a_function_rebuilds_from_their_dict(stand_in):
    rebuild = stand_in("torch_utils.persistence", "_reconstruct_persistent_obj")
    layer = torch.nn.Linear(2, 3)

    def persistent(state):
        return Reduced(rebuild, ({"type": "class", "module_src": "import os", "state": state},))

    outer = vars(torch.nn.Module()) | {"_modules": {"mapping": persistent(vars(layer))}}
    assert_same(values(dump({"G": persistent(outer)})), {f"G.mapping.{k}": v for k, v in layer.state_dict().items()})
    assert verdict("m.pkl").verdict == "unverified"


def test_torch_package():
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    with PackageExporter("package.pt") as exporter:
        exporter.extern("**")
        exporter.save_pickle("models", "network", model)
    assert_same(values(open_checkpoint("package.pt")), model.state_dict())
    assert verdict("package.pt").verdict == "unverified"


def test_configs_read_as_plain_trees_and_an_export_can_keep_them():
    settings = {"model": {"sizes": [3, 7], "name": "tiny"}, "layers": [{"width": 4}], "rate": 0.5}
    saved = {"weight": {"w": torch.ones(2)}, "cfg": OmegaConf.create(settings), "args": argparse.Namespace(sr="40k")}
    torch.save(saved | {"device": torch.device("cpu")}, "voice.pth")
    assert open_checkpoint("voice.pth").values["cfg.model.name"] == "tiny"
    export = export_checkpoint(remap_checkpoint("voice.pth", keep_settings=True), "out.safetensors")
    kept = json.loads(open_checkpoint("out.safetensors").metadata["settings"])
    assert kept == {"cfg": settings, "args": {"sr": "40k"}}
    assert any("Left out the settings device" in note for note in export.notes)
