"""The same 210 MB of float32 weights in each format that the other inputs do not cover."""

import pickle
import sys
from pathlib import Path

LAYERS, WIDTH = 50, 1024


def network():
    import torch

    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))


def arrays():
    return {name: tensor.numpy() for name, tensor in network().state_dict().items()}


def samples():
    sys.path.append(str(Path(__file__).parents[1]))
    import samples

    return samples


def legacy(path):
    import torch

    torch.save(network().state_dict(), path, _use_new_zipfile_serialization=False)


def tar(path):
    import torch

    samples().write_tar(path, torch.randn(LAYERS * WIDTH, WIDTH))


def scripted():
    import torch

    return torch.jit.script(network())


def exported(path):
    import torch

    with open(path, "wb") as file:
        torch.export.save(torch.export.export(network(), (torch.ones(1, WIDTH),)), file)


def distributed(path):
    from torch.distributed import checkpoint

    checkpoint.save(network().state_dict(), checkpoint_id=path, no_dist=True)


def onnx(path):
    from onnx import helper, numpy_helper, save

    weights = [numpy_helper.from_array(array, name) for name, array in arrays().items()]
    save(helper.make_model(helper.make_graph([], "g", [], [], weights)), str(path))


def numpy(path, as_one):
    import numpy as np

    with open(path, "wb") as file:
        np.save(file, np.vstack(list(arrays().values()))) if as_one else np.savez(file, **arrays())


def oneflow(path):
    for name, array in arrays().items():
        (path / name).mkdir(parents=True)
        array.tofile(path / name / "out")
        dims = "".join(f"dim: {length}\n" for length in array.shape)
        (path / name / "meta").write_text(f"shape {{\n{dims}}}\ndata_type: kFloat\n")


def diffusers(path):
    from safetensors.torch import save_file

    for name, half in (("unet", network()[: LAYERS // 2]), ("vae", network()[LAYERS // 2 :])):
        (path / name).mkdir(parents=True)
        (path / name / "config.json").write_text("{}")
        save_file(half.state_dict(), path / name / "diffusion_pytorch_model.safetensors")
    (path / "model_index.json").write_text('{"unet": ["diffusers", "UNet"], "vae": ["diffusers", "VAE"]}')


WRITERS = {
    "legacy.pt": legacy,
    "tar.pt": tar,
    "arrays.pkl": lambda path: path.write_bytes(pickle.dumps(arrays())),
    "script.jit": lambda path: scripted().save(str(path)),
    "mobile.ptl": lambda path: scripted()._save_for_lite_interpreter(str(path)),
    "flatbuffer.ptl": lambda path: scripted()._save_for_lite_interpreter(str(path), _use_flatbuffer=True),
    "export.pt2": exported,
    "distributed": distributed,
    "graph.onnx": onnx,
    "plain.gguf": lambda path: samples().write_gguf(path, arrays()),
    "array.npy": lambda path: numpy(path, as_one=True),
    "arrays.npz": lambda path: numpy(path, as_one=False),
    "oneflow": oneflow,
    "diffusers": diffusers,
}
