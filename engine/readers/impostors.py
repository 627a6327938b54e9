"""What a file really is, when it is not a model that we read, and what to do about it."""

import re
from typing import NoReturn

from tensorloupe.engine.errors import DOWNLOAD_AGAIN, TensorloupeError
from tensorloupe.engine.readers.file_names import has_model_suffix
from tensorloupe.engine.sources.file import File
from tensorloupe.engine.text import shorten, size_text, some

_CONVERT = "which is not supported. Export it to safetensors or ONNX with its own library first."
UNPACK = "Unpack it and open what is inside."
_ARCHIVES = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf\x27\x1c": "7-Zip",
    b"Rar!": "RAR",
}


def refuse(file: File) -> NoReturn:
    raise TensorloupeError(f"{file.path}: {_diagnosis(file, file.head(4096))}")


def _diagnosis(file: File, head: bytes) -> str:
    text = head.decode("utf-8-sig", "replace").strip()
    if not head:
        return f"the file is empty. {DOWNLOAD_AGAIN}"
    if not any(head):
        extent = "is all" if len(head) == file.size else "starts with nothing but"
        return f"the file {extent} zeros, as when space was set aside for a download that never came. {DOWNLOAD_AGAIN}"
    if text.startswith("version https://git-lfs"):
        size = re.search(r"^size ([0-9]{1,20})", text, re.MULTILINE)
        real = f" of {size_text(int(size[1]))} ({size[1]} bytes)" if size else ""
        return f"this is a Git LFS pointer, not the model{real} that it stands for. Run `git lfs pull` to fetch that."
    if text.startswith("<") and (page := re.search(r"<(!doctype html|html|head|body|\?xml)", text, re.IGNORECASE)):
        title = re.search(r"<(?:title|message)[^>]*>([^<]+)", text, re.IGNORECASE)
        kind = "a server's XML reply" if page[1] == "?xml" else "an HTML page"
        says = f' ("{shorten(title[1].strip(), 120)}")' if title else ""
        return f"this is {kind}{says} saved in place of the model. Download it from its direct link, logged in."
    if text.startswith("{") and has_model_suffix(file.path.name):
        says = shorten(" ".join(text.split()), 160)
        return f"this is JSON, probably a server's error saved in place of the model: {says} {DOWNLOAD_AGAIN}"
    if packer := next((name for magic, name in _ARCHIVES.items() if head.startswith(magic)), None):
        return f"this is a {packer} archive, which may wrap a model. {UNPACK}"
    if framework := _framework(file, head):
        return unsupported(framework)
    if len(head) == file.size and text.isprintable() and len(text) < 200:
        return f'this is not a model but a line of text: "{text}". {DOWNLOAD_AGAIN}'
    return "this is not a model in any format that Tensorloupe reads. Check that it is the right file, and whole."


def unsupported(framework: str) -> str:
    return f"this is a {framework} model, {_CONVERT}"


def _framework(file: File, head: bytes) -> str | None:
    name, ending = file.path.name.lower(), bytes(file.read(max(0, file.size - 8), min(8, file.size)))
    is_protobuf = head[:1] in (b"\x08", b"\x0a")
    tests = {
        "Keras (HDF5)": head.startswith(b"\x89HDF\r\n"),
        "TensorFlow Lite (TFLite)": head[4:8] == b"TFL3",
        "GGML (the format before GGUF)": head[:4] in (b"lmgg", b"fmgg", b"tjgg", b"algg"),
        "Core ML": is_protobuf and (name.endswith(".mlmodel") or b"coreml" in head.lower()),
        "TensorFlow": ending == bytes.fromhex("57fb808b247547db")
        or ".data-0" in name
        or (is_protobuf and (name.endswith(".pb") or b"Placeholder" in head or b"tensorflow" in head)),
        "Flax (MessagePack)": re.match(rb"([\x81-\x8f]|\xde..)[\xa1-\xbf]\w", head, re.DOTALL),
    }
    return next((framework for framework, passed in tests.items() if passed), None)


def wrapper(kind: str, names: list[str]) -> str:
    if models := [name for name in names if has_model_suffix(name)]:
        return f"this is a {kind} archive that wraps {some(models)}. {UNPACK}"
    return f"this is a {kind} archive with no model in it ({some(names) or 'it is empty'}). Choose a model file."
