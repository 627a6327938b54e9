"""What a competent user would write instead: python scripts.py JOB ARGUMENT..."""

import os
import sys


def tensors_of(path):
    import torch
    from safetensors.torch import load_file

    if path.endswith(".gguf"):
        import gguf

        return {t.name: torch.from_numpy(gguf.dequantize(t.data, t.tensor_type)) for t in gguf.GGUFReader(path).tensors}
    return torch.load(path, mmap="deflated" not in path) if path.endswith(".pt") else load_file(path)


def info(path):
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


def scan(folder):
    for name in os.listdir(folder):
        info(os.path.join(folder, name))


def stats(path):
    for tensor in tensors_of(path).values():
        for part in (chunk.float() for chunk in tensor.flatten().split(1 << 20)):
            part.aminmax(), part.mean(), part.std(), part.isfinite().all(), part.count_nonzero()


def diff(first, second):
    others = tensors_of(second)
    for name, tensor in tensors_of(first).items():
        for a, b in zip(tensor.flatten().split(1 << 20), others[name].flatten().split(1 << 20), strict=True):
            a, b = a.float(), b.float()
            (a - b).abs().max(), a @ a, a @ b, b @ b


def convert(source, target, dtype=None):
    import torch
    from safetensors.torch import save_file

    tensors = {name.removeprefix("model."): tensor.contiguous() for name, tensor in tensors_of(source).items()}
    save_file({name: t.to(getattr(torch, dtype)) for name, t in tensors.items()} if dtype else tensors, target)
    with open(target, "r+b") as file:
        os.fsync(file.fileno())


def read(*paths):
    """The floor of a job that looks at every value, on one core."""
    buffer = bytearray(1 << 20)
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def copy(source, target):
    import shutil

    shutil.copyfile(source, target)
    with open(target, "r+b") as file:
        os.fsync(file.fileno())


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
    bytearray(30 << 20)  # once it has freed a large block, glibc stops mapping fresh pages for each chunk
    globals()[sys.argv[1]](*sys.argv[2:])
