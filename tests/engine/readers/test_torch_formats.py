import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
import torch.distributed.checkpoint as distributed
from helpers import Calls, assert_same, convert, problems, read, refusal, verdict, weights
from torch.distributed.checkpoint import metadata

from tensorloupe.engine import open_checkpoint, remap_checkpoint


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_plain_pickle_of_tensors_and_arrays(protocol):
    big = torch.randn(40, 40)
    Path("m").write_bytes(pickle.dumps({"t": big.t(), "a": np.arange(900.0)}, protocol))
    assert_same(read("m"), {"t": big.t(), "a": torch.arange(900).double()})
    assert verdict("m").verdict == "safe"


def test_python_2_strings():
    dtype = b"cnumpy\ndtype\n(U\x02u1K\x00K\x01tR"
    array = b"cnumpy.core.multiarray\n_reconstruct\n)R(K\x01K\x02\x85" + dtype + b"\x89U\x02\xff\x80tb"
    Path("m").write_bytes(b"\x80\x02ccollections\nOrderedDict\n]](U\x02\xc3\xa9" + array + b"ea\x85R.")
    assert read("m")["é"].tolist() == [255, 128]


def test_tar():
    samples.write_tar("m", matrix := torch.randn(3, 2))
    assert_same(read("m"), {"w": matrix, "t": matrix[1:].t()})
    assert_same(read("m"), torch.load("m", weights_only=False))


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2])
def test_quantised_tensors_export_their_values(dtype):
    x = torch.randn(5, 7)
    tensors = {"whole": torch.quantize_per_tensor(x, 0.0371, 3, dtype)}
    if dtype != torch.quint4x2:
        tensors["rows"] = torch.quantize_per_channel(x, torch.rand(7).double() / 9, torch.arange(7), 1, dtype)
    torch.save(tensors, "m")
    assert open_checkpoint("m").tensors["whole"].dtype == str(dtype).removeprefix("torch.")
    assert_same(convert("m"), {name: tensor.dequantize() for name, tensor in tensors.items()})


def test_sparse_tensors_are_dense():
    dense = torch.randn(4, 6).relu()
    tensors = {"coo": dense.to_sparse(), "hybrid": dense.to_sparse(1), "csr": dense.to_sparse_csr()}
    tensors |= {"csc": dense.to_sparse_csc(), "bsr": dense.to_sparse_bsr((2, 3)), "bsc": dense.to_sparse_bsc((2, 2))}
    tensors |= {"batch": torch.stack([dense, dense * 2]).to_sparse_csr(), "none": torch.zeros(2, 2).to_sparse()}
    torch.save(tensors | {"repeated": torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], (2,))}, "m")
    assert_same(read("m"), {name: t.to_dense() for name, t in tensors.items()} | {"repeated": torch.tensor([0, 5.0])})


def test_meta_tensors_list_but_do_not_export():
    torch.save({"w": torch.empty(3, 4, device="meta"), "b": torch.ones(1)}, "m")
    assert open_checkpoint("m").tensors["w"].shape == (3, 4) and "meta" in refusal(convert, "m")
    assert list(convert("m", drop=["w"])) == ["b"]


def test_big_endian():
    tensors = {"f": torch.randn(3, 4).t(), "z": torch.randn(3, dtype=torch.complex64)}
    torch.save(tensors, "m")
    swapped = {
        f"data/{n}": np.frombuffer(zipfile.ZipFile("m").read(f"m/data/{n}"), "u4").byteswap().tobytes() for n in "01"
    }
    samples.rezip("m", "big", swapped | {"byteorder": b"big"})
    assert_same(read("big"), tensors)


def test_zips_that_were_repacked(monkeypatch):
    tensors = weights() | {"large": torch.randn(900, 700).t()}
    torch.save(tensors, "m")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    pickled = zipfile.ZipFile("m").read("m/data.pkl")
    samples.rezip("m", "deflated", {"data.pkl": None, "DATA.PKL": pickled}, zipfile.ZIP_DEFLATED)
    assert_same(convert("deflated"), tensors)
    data = bytearray(Path("deflated").read_bytes())
    data[len(data) // 2] ^= 1
    Path("deflated").write_bytes(data)
    assert "damaged" in refusal(convert, "deflated")


def test_without_checksums():
    torch.serialization.set_crc32_options(False)
    torch.save(weights(), "m")
    torch.serialization.set_crc32_options(True)
    assert_same(read("m"), weights())


@pytest.mark.parametrize("zipped", [True, False])
def test_a_cut_file_lists_and_gives_its_whole_tensors(zipped):
    tensors = {f"w{n}": torch.randn(3000) for n in range(4)}
    torch.save(tensors, "m", _use_new_zipfile_serialization=zipped)
    os.truncate("m", os.path.getsize("m") - 18_000)
    listed = open_checkpoint("m").tensors
    whole = [name for name, tensor in listed.items() if not tensor.missing]
    assert (len(listed), len(whole)) == (4, 2) and "cut short" in refusal(convert, "m")
    assert zipped or "18,000 bytes" in problems("m")
    assert_same(convert("m", select=whole), {name: tensors[name] for name in whole})


def test_torchscript():
    scripted = torch.jit.script(samples.Net())
    scripted.save("m", _extra_files={"Note.txt": "hello"})
    checkpoint = open_checkpoint("m")
    roles = [checkpoint.tensors[f"layers.1.{name}"].role for name in ("fc.bias", "mean", "plain")]
    assert (
        roles == ["weight", "buffer", "attribute"]
        and checkpoint.sections[0].texts["extra/Note.txt"].read(99) == "hello"
    )
    assert_same(convert("m"), scripted.state_dict())
    torch.jit.freeze(scripted.eval()).save("frozen")
    assert any(
        torch.equal(tensor, scripted.state_dict()["layers.0.fc.weight"]) for tensor in convert("frozen").values()
    )


def test_exported_program():
    model = samples.Inner()
    model.fc.weight = torch.nn.Parameter(torch.randn(3, 3).t())
    torch.export.save(torch.export.export(model, (torch.ones(1, 3),)), "m.pt2")
    assert_same(read("m.pt2"), model.state_dict() | {"plain": model.plain})
    assert verdict("m.pt2").verdict == "unverified"


def test_distributed_chunks_are_reassembled():
    whole = torch.randn(6, 8)
    boxes = [((0, 0), (2, 8)), ((2, 0), (4, 3)), ((2, 3), (4, 5))]
    parts = {f"p{n}": whole[r : r + h, c : c + w].clone() for n, ((r, c), (h, w)) in enumerate(boxes)}
    distributed.save(parts, checkpoint_id="run", no_dist=True)
    table = pickle.loads(Path("run/.metadata").read_bytes())
    chunks = [metadata.ChunkStorageMetadata(*map(torch.Size, box)) for box in boxes]
    table.state_dict_metadata = {"w": metadata.TensorStorageMetadata(metadata.TensorProperties(), whole.shape, chunks)}
    table.storage_data = {
        metadata.MetadataIndex("w", boxes[int(i.fqn[1])][0]): p for i, p in table.storage_data.items()
    }
    Path("run/.metadata").write_bytes(pickle.dumps(table))
    assert_same(convert("run"), {"w": whole})
    chunks.pop(1)
    Path("run/.metadata").write_bytes(pickle.dumps(table))
    assert "add up" in problems("run")


def test_a_distributed_training_run():
    distributed.save(
        {"model": weights(), "optimizer": {"m": torch.ones(2)}, "epoch": 4}, checkpoint_id="run", no_dist=True
    )
    assert_same(convert("run"), weights())
    assert open_checkpoint("run").values == {"epoch": 4} and verdict("run").verdict == "safe"
    distributed.save({"w": torch.ones(2), "x": Calls(os.system, "x")}, checkpoint_id="bad", no_dist=True)
    assert verdict("bad").verdict == "dangerous"


@pytest.mark.parametrize("layout", ["folders", "pickled_data", "one pickle"])
def test_oneflow(layout):
    arrays = {name: tensor.numpy() for name, tensor in weights().items()}
    Path("run/model").mkdir(parents=True)
    entries = b""
    for number, (name, array) in enumerate(arrays.items()):
        folder = Path("run/model", name if layout == "folders" else f"tensor_{number}")
        state = {"data": array} if layout == "one pickle" else {"path": folder.name}
        entries += b"V%s\nconeflow.nn\nParameter\n)\x81%sbs" % (name.encode(), pickle.dumps(state, 2)[2:-1])
        if layout != "one pickle":
            folder.mkdir()
            (folder / "out").write_bytes(array.tobytes())
            (folder / "meta").write_text(
                "shape {\n" + "".join(f"  dim: {n}\n" for n in array.shape) + "}\ndata_type: kFloat\n"
            )
    name = {"folders": "snapshot_done", "pickled_data": "pickled_data", "one pickle": "m.pkl"}[layout]
    Path("run/model", name).write_bytes(
        b"" if layout == "folders" else b"\x80\x02}V__oneflow__\nNsVdata\n}" + entries + b"s."
    )
    assert open_checkpoint("run/model").format == "oneflow"
    assert_same(convert("run/model"), weights())


def test_a_diffusers_pipeline():
    from safetensors.torch import save_file

    for name, stem in (("unet", "diffusion_pytorch_model"), ("text_encoder", "model")):
        Path("p", name).mkdir(parents=True)
        save_file(weights(), f"p/{name}/{stem}.safetensors")
        Path("p", name, "config.json").write_text(
            json.dumps({"_diffusers_version": "1"} if name == "unet" else {"a": 1})
        )
    save_file(weights(1), "p/unet/diffusion_pytorch_model.fp16.safetensors")
    Path("p/scheduler").mkdir()
    Path("p/scheduler/scheduler_config.json").write_text("{}")
    index = {
        "unet": ["diffusers", "UNet"],
        "text_encoder": ["transformers", "CLIP"],
        "scheduler": ["diffusers", "DDIMScheduler"],
    }
    Path("p/model_index.json").write_text(json.dumps(index | {"safety_checker": [None, None]}))
    assert len(read("p")) == 10 and verdict("p").verdict == "safe"
    assert_same(
        {n: t.torch() for n, t in remap_checkpoint(open_checkpoint("p", "fp16"), root="unet").tensors.items()},
        weights(1),
    )
    convert("p", target="out")
    assert_same(read("out"), read("p"))
    assert Path("out/unet/diffusion_pytorch_model.safetensors").exists() and Path("out/scheduler").exists()
    assert "bf16" in refusal(open_checkpoint, "p", "bf16")
