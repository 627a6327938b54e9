"""What a competent user would write instead: python scripts.py JOB ARGUMENT..."""

import os
import sys

OUT = "out.safetensors"


def files_of(path):
    return [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]


def form_of(path):
    return path.partition(".")[0].partition("-")[2]


def dequantised(codes, scales):
    """Of ONNX, whose unsigned codes are MatMulNBits' pairs."""
    import numpy as np

    if codes.dtype == "uint8":
        codes = np.stack([codes & 15, codes >> 4], -1).view("int8") - 8
    return codes.reshape(scales.size, -1) * scales.reshape(-1, 1)


def arrays_of(path):
    """None for the formats that need torch."""
    import numpy as np

    match path.rpartition(".")[2]:
        case "gguf":
            import gguf

            return (gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in gguf.GGUFReader(path).tensors)
        case "onnx":
            import onnx

            arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
            return map(dequantised, arrays, arrays) if form_of(path) else arrays
        case "npy":
            return [np.load(path, mmap_mode="r")]
        case "npz":
            return np.load(path).values()
        case "pkl":
            return np.load(path, allow_pickle=True).values()
        case "oneflow":
            return (np.fromfile(file, "f4") for file in files_of(path) if file.endswith("out"))


def tensors_of(path):
    import torch
    from safetensors.torch import load_file

    match path.rpartition(".")[2]:
        case "pt":
            return torch.load(path, mmap=not path.startswith(("deflated", "legacy", "tar")), weights_only=False)
        case "jit" | "ptl":
            global module  # a flatbuffer's tensors do not keep it alive
            return (module := torch.jit.load(path)).state_dict()
        case "pt2":
            return torch.export.load(path).state_dict
        case "distributed":
            from torch.distributed import checkpoint

            described = checkpoint.FileSystemReader(path).read_metadata().state_dict_metadata
            tensors = {name: torch.empty(each.size, dtype=each.properties.dtype) for name, each in described.items()}
            checkpoint.load(tensors, checkpoint_id=path, no_dist=True)
            return tensors
    files = [file for file in files_of(path) if file.endswith(".safetensors")]
    return load_file(path) if files == [path] else {k: v for file in files for k, v in load_file(file).items()}


def listing(path):
    if os.path.isdir(path):
        return all(listing(file) for file in files_of(path) if not file.endswith(".json"))
    if path.endswith(".safetensors"):
        from safetensors import safe_open

        with safe_open(path, "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.offset_keys()}
    if path.endswith(".onnx"):
        import onnx

        return onnx.load(path)
    if path.endswith(".gguf"):
        import gguf

        return gguf.GGUFReader(path)
    import torch
    from picklescan.scanner import scan_file_path

    return scan_file_path(path), torch.load(path, map_location="meta")


def keep_pages():
    """Once it has freed a large block, glibc stops mapping fresh pages for each chunk."""
    bytearray(30 << 20)


def measure_arrays(arrays):
    import numpy as np

    for flat in (array.reshape(-1) for array in arrays):
        for part in (flat[start : start + (1 << 18)] for start in range(0, len(flat), 1 << 18)):
            part.min(), part.max(), part.mean(), part.std(), np.isfinite(part).all(), np.count_nonzero(part == 0)


def health(path):
    keep_pages()
    if (arrays := arrays_of(path)) is not None:
        return measure_arrays(arrays)
    from schemes import SCHEMES, decoded_layers

    tensors, form = tensors_of(path), form_of(path)
    for tensor in decoded_layers(tensors, form) if form in SCHEMES else tensors.values():
        for part in (chunk.float() for chunk in tensor.detach().flatten().split(1 << 20)):
            part.aminmax(), part.mean(), part.std(), part.isfinite().all(), part.count_nonzero()


def extract(base, tuned, rank=16):
    """A tensor at a time, with torch's default two iterations."""
    import torch
    from safetensors import safe_open
    from safetensors.torch import save_file

    keep_pages()
    lora = {}
    with safe_open(base, "pt") as before, safe_open(tuned, "pt") as after:
        for name in before.offset_keys():
            if len(before.get_slice(name).get_shape()) == 2:
                u, s, v = torch.svd_lowrank(after.get_tensor(name).float().sub_(before.get_tensor(name)), rank)
                stem = name.removesuffix("weight")
                lora |= {f"{stem}lora_B.weight": (u * s).contiguous(), f"{stem}lora_A.weight": v.T.contiguous()}
    save_file(lora, OUT)


def average(*paths):
    """A tensor at a time, summed in float32."""
    from safetensors.torch import load_file, save_file

    keep_pages()
    tensors, *others = map(load_file, paths)
    for name, tensor in tensors.items():
        total = tensor.float()
        for other in others:
            total += other[name]
        tensors[name] = total.div_(len(paths)).to(tensor.dtype)
    save_file(tensors, OUT)
    sync()


def track(path):
    """Two steps at a time, a tensor at a time, in pieces that stay in the processor's cache."""
    from safetensors import safe_open

    keep_pages()
    before = None
    for name in sorted(os.listdir(path)):
        current = safe_open(os.path.join(path, name), "pt")
        for key in current.keys():  # noqa: SIM118
            pieces = current.get_tensor(key).flatten().split(1 << 18)
            earlier = before.get_tensor(key).flatten().split(1 << 18) if before else pieces
            for piece, other in zip(pieces, earlier, strict=True):
                wide = piece.float()
                wide.norm().item(), (wide - other).norm().item()
        before = current


def histogram(path):
    """Of the first tensor, as numbers: drawing it would add matplotlib's start."""
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        file.get_tensor(min(file.keys())).float().histc(128)


def compare(first, second):
    keep_pages()
    others = tensors_of(second)
    for name, tensor in tensors_of(first).items():
        for a, b in zip(tensor.flatten().split(1 << 20), others[name].flatten().split(1 << 20), strict=True):
            a, b = a.float(), b.float()
            (a - b).abs().max(), a @ a, a @ b, b @ b


def digest(tensor):
    import hashlib

    import torch

    return hashlib.sha256(tensor.reshape(-1).view(torch.uint8).numpy()).digest()


def learn(first, second):
    """Only the renames: it finds no transposes or fusions, and writes no rules."""
    names = [{digest(tensor): name for name, tensor in tensors_of(path).items()} for path in (first, second)]
    return {name: names[1].get(mark) for mark, name in names[0].items()}


def save(tensors):
    from safetensors.torch import save_file

    save_file(tensors, OUT)
    sync()


def rename(path):
    save({name.removeprefix("model."): tensor.contiguous() for name, tensor in tensors_of(path).items()})


def cast(path):
    save({name: tensor.half() for name, tensor in tensors_of(path).items()})


def float8(path):
    import torch

    save({name: tensor.to(torch.float8_e4m3fn) for name, tensor in tensors_of(path).items()})


def recipe(path):
    import torch

    tensors = tensors_of(path)
    for first, second in (("gate_proj", "up_proj"), ("w0", "w1")):
        for name in [name for name in tensors if first in name]:
            tensors[name.replace(first, "fused")] = torch.cat(
                [tensors.pop(name), tensors.pop(name.replace(first, second))]
            )
    save(tensors)


def join(folder):
    """Of a ZeRO-3 checkpoint, mapping the ranks as DeepSpeed's own script does."""
    import torch

    files = sorted(files_of(folder))
    states = [torch.load(file, mmap=True) for file in files if file.endswith("optim_states.pt")]
    vectors = [state["optimizer_state_dict"]["fp32_flat_groups"][0] for state in states]
    (shapes,) = torch.load(next(file for file in files if file.endswith("model_states.pt")))["param_shapes"]
    tensors, start = {}, 0
    for name, shape in shapes.items():
        share = -(-shape.numel() // len(vectors))
        tensors[name] = torch.cat([vector[start : start + share] for vector in vectors])[: shape.numel()].view(shape)
        start += share
    save(tensors)


def duplicates(folder):
    return {path: hash(frozenset(map(digest, tensors_of(path).values()))) for path in files_of(folder)}


def sync():
    with open(OUT, "r+b") as file:
        os.fsync(file.fileno())


def copy(path):
    import shutil

    if os.path.isdir(path):
        with open(OUT, "wb") as out:
            for name in files_of(path):
                with open(name, "rb") as file:
                    shutil.copyfileobj(file, out, 1 << 20)
    else:
        shutil.copyfile(path, OUT)
    sync()


def sha256(path, start=0):
    import hashlib

    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        return hashlib.file_digest(file, "sha256")


def hashes(path):
    """Of the file, and of its data alone."""
    with open(path, "rb") as file:
        return sha256(path), sha256(path, 8 + int.from_bytes(file.read(8), "little"))


def read(*paths):
    """The floor of a job that looks at every value, on one core."""
    buffer = bytearray(1 << 20)
    for name in (name for path in paths for name in files_of(path)):
        with open(name, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def empty_window():
    from PySide6.QtWidgets import QApplication, QMainWindow, QTableWidget

    app = QApplication([])
    window = QMainWindow()
    window.setCentralWidget(QTableWidget(40, 4))
    window.show()
    app.processEvents()
    os._exit(0)


if __name__ == "__main__":
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # spinning threads would slow torch on a small machine
    (globals() | {"list": listing, "scan": listing, "hash": hashes})[sys.argv[1]](*sys.argv[2:])
