"""A small sound file of each format, made with its reference library."""

import gzip
import io
import pickle
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import framework_files
import gguf
import joblib
import numpy as np
import onnx
import torch
import torch.package
from helpers import weights
from onnx import helper, numpy_helper
from safetensors.torch import save_file


class Inner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(3, 3)
        self.fc.bias.requires_grad = False
        self.register_buffer("mean", torch.rand(3))
        self.plain = torch.rand(3)

    def forward(self, x):
        return (self.fc(x - self.mean) * self.plain).relu()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(Inner(), Inner())

    def forward(self, x, times: int = 2):
        return torch.cat([self.layers(x) * times, x])


def mobile(path, **options):
    torch.jit.script(Net())._save_for_lite_interpreter(str(path), _extra_files={"note.txt": "hello"}, **options)


def rezip(source, target, changes=(), compression=zipfile.ZIP_STORED):
    """`changes` maps members, named from inside the root folder, to new contents, or to None to leave them out."""
    with zipfile.ZipFile(source) as old:
        members = {name.partition("/")[2]: old.read(name) for name in old.namelist()} | dict(changes)
    with zipfile.ZipFile(target, "w", compression) as new:
        for name, data in members.items():
            if data is not None:
                new.writestr(f"renamed/{name}", data)


def write_tar(path, matrix):
    """The matrix, and the transpose of its last rows through a view of its storage."""
    (rows, columns), dumps = matrix.shape, lambda *values: b"".join(pickle.dumps(value, 2) for value in values)
    storages = dumps(1, (1, "cpu", torch.FloatStorage)) + struct.pack("<q", matrix.numel()) + matrix.numpy().tobytes()
    tensors = dumps(2, (7, 1, torch.FloatTensor)) + struct.pack("<ii5q", 2, 0, rows, columns, columns, 1, 0)
    tensors += dumps((8, 2, torch.FloatTensor)) + struct.pack("<ii5q", 2, 0, columns, rows - 1, 1, columns, 0)
    members = {"storages": storages + dumps([(2, 1, columns, matrix.numel() - columns)]), "tensors": tensors}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in (members | {"pickle": b"(dVw\nP7\nsVt\nP8\ns."}).items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def write_gguf(path, tensors, fill=lambda writer: None, **options):
    """A tensor is an array, or an array of blocks and their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    fill(writer)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor[0], raw_dtype=tensor[1]) if isinstance(tensor, tuple) else writer.add_tensor(
            name, tensor
        )
    finish_gguf(writer)


def finish_gguf(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def onnx_model(side=20):
    """With weights as an initializer, as a Constant, in a subgraph and in a function."""
    w, c, inner, local = (
        numpy_helper.from_array(np.full((side, side), n, "f4"), name) for n, name in enumerate("wcil", 1)
    )
    x, y = (helper.make_tensor_value_info(name, 1, ["batch", side]) for name in "xy")
    branch = helper.make_graph([helper.make_node("Add", ["i", "w"], ["y"], "add")], "branch", [], [y], [inner])
    nodes = [
        helper.make_node("Constant", [], ["c"], value=c),
        helper.make_node("Constant", [], ["n"], value_ints=[1, -2]),
    ]
    nodes += [helper.make_node("If", ["x"], ["y"], "if", then_branch=branch)]
    function = helper.make_function("mine", "F", [], ["l"], [helper.make_node("Constant", [], ["l"], value=local)], [])
    return helper.make_model(helper.make_graph(nodes, "g", [x], [y], [w]), functions=[function])


def _everything():
    quantised = torch.quantize_per_channel(torch.rand(2, 3), torch.rand(2), torch.zeros(2).long(), 0, torch.qint8)
    others = {"q": quantised, "sparse": torch.eye(3).to_sparse_csr(), "array": np.ones((2, 2)).T, "n": np.float32(1)}
    return {"model": torch.nn.BatchNorm1d(2), "view": torch.rand(3, 4).t()[1:], **others}


def _gguf(path):
    blocks = gguf.quantize(np.ones((2, 32), "f4"), gguf.GGMLQuantizationType.Q8_0), gguf.GGMLQuantizationType.Q8_0
    write_gguf(path, {"a": np.ones(3, "f2"), "q": blocks}, lambda writer: writer.add_token_list(["a"] * 300))


def _with_file(save):
    def write(path):
        with open(path, "wb") as file:
            save(file)

    return write


def _package(path):
    with torch.package.PackageExporter(str(path)) as exporter:
        exporter.extern("**")
        exporter.save_pickle("models", "model.pkl", torch.nn.Linear(2, 3))


def _nemo(path):
    with tarfile.open(path, "w") as archive:
        weights_file = io.BytesIO()
        torch.save(weights(), weights_file)
        for name, data in (
            ("model_config.yaml", b"a: {_target_: b.C}"),
            ("model_weights.ckpt", weights_file.getvalue()),
        ):
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


# These hold a model of another format, or are a dialect of one.
WRAPPERS = {
    "nemo": _nemo,
    "gzip": lambda path: Path(path).write_bytes(gzip.compress(pickle.dumps({"a": np.ones(3)}))),
    "joblib": lambda path: joblib.dump({"a": np.ones((3, 2)), "o": np.array([{}]), "b": np.arange(4)}, path),
}
WRAPPED_FORMATS = {"nemo": "torch-zip", "gzip": "pickle", "joblib": "pickle"}
RUNTIMES = Path(__file__).parent / "data/runtimes"  # scripts/frameworks/runtime_samples.py makes these.


def _copy_of(name, folder=framework_files.FOLDER):
    return lambda path: shutil.copyfile(folder / name, path)


def put_runtime_data(path):
    """Put the weights beside a path that an OpenVINO, ExecuTorch or Core ML sample would look for there."""
    shutil.copyfile(RUNTIMES / "model.bin", path.with_suffix(".bin"))
    shutil.copyfile(RUNTIMES / "_default_external_constant.ptd", path.with_suffix(".ptd"))
    weights = RUNTIMES / "iOS18.mlpackage/Data/com.apple.CoreML/weights"
    shutil.copytree(weights, path.with_name("weights"), dirs_exist_ok=True)


WRITERS = {
    "tflite": _copy_of("model.tflite", RUNTIMES),
    "ort": _copy_of("model.ort", RUNTIMES),
    "executorch": _copy_of("xnnpack.pte", RUNTIMES),
    "coreml": _copy_of("network.mlmodel", RUNTIMES),
    "torch-package": _package,
    "safetensors": lambda path: save_file(weights(), path, {"a": "b"}),
    "torch-zip": lambda path: torch.save(_everything(), path),
    "torch-legacy": lambda path: torch.save(_everything(), path, _use_new_zipfile_serialization=False),
    "torch-tar": lambda path: write_tar(path, torch.rand(3, 2)),
    "pickle": lambda path: Path(path).write_bytes(pickle.dumps({"a": np.ones(3), "t": torch.ones(2)}, 2)),
    "torchscript": lambda path: torch.jit.script(Net()).save(str(path)),
    "torch-mobile": lambda path: mobile(path, _save_mobile_debug_info=True),
    "torch-mobile-flatbuffer": lambda path: mobile(path, _use_flatbuffer=True),
    "torch-export": _with_file(lambda file: torch.export.save(torch.export.export(Inner(), (torch.ones(1, 3),)), file)),
    "onnx": lambda path: onnx.save(onnx_model(17), str(path)),
    "keras": _copy_of("int8.keras"),
    "keras-h5": _copy_of("keras2.h5"),
    "tf-checkpoint": _copy_of("version1.ckpt"),
    "tf-graph": _copy_of("frozen.pb"),
    "flax": _copy_of("flax.msgpack"),
    "gguf": _gguf,
    "npy": _with_file(lambda file: np.save(file, np.arange(6).reshape(2, 3).T)),
    "npz": _with_file(lambda file: np.savez_compressed(file, a=np.ones(9), o=np.array({"k": np.ones(2)}))),
}
