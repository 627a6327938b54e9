"""What a file really is, when it is not a model that we read, and what to do about it."""

import re
from typing import NoReturn

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common.file_names import has_model_suffix
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError
from tensorloupe.engine.support.text import shorten, size_text, some, wide_encoding

_CONVERT = "which is not supported. Export it to safetensors or ONNX with its own library first."
_CHOOSE = "Choose the file that holds the weights, or the model's folder."
UNPACK = "Unpack it and open what is inside."
_ARCHIVES = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf\x27\x1c": "7-Zip",
    b"Rar!": "RAR",
}


def refuse(file: Blob) -> NoReturn:
    raise TensorloupeError(f"{file.path}: {_diagnosis(file, file.head(4096))}")


def refuse_zip(file: Blob, names: list[str], is_cut: bool) -> NoReturn:
    """Raise the error for a zip archive that is no model, given the names of its members."""
    if is_cut:
        cause = f"this zip archive is cut short before its list of tensors ends. {DOWNLOAD_AGAIN}"
    elif "model.weights.h5" in names:
        cause = unsupported("Keras")
    else:
        cause = wrapper("zip", names)
    raise TensorloupeError(cause, where=file.path)


def _diagnosis(file: Blob, head: bytes) -> str:
    if not head:
        return f"the file is empty. {DOWNLOAD_AGAIN}"
    if not any(head):
        extent = "is all" if len(head) == file.size else "starts with nothing but"
        return f"the file {extent} zeros, as when space was set aside for a download that never came. {DOWNLOAD_AGAIN}"
    if packer := next((name for magic, name in _ARCHIVES.items() if head.startswith(magic)), None):
        return f"this is a {packer} archive, which may wrap a model. {UNPACK}"
    if b"version https://git-lfs" in head[:32]:
        size = re.search(rb"^size ([0-9]{1,20})", head, re.MULTILINE)
        real = f" of {size_text(int(size[1]))} ({int(size[1])} bytes)" if size else ""
        return f"this is a Git LFS pointer, not the model{real} that it stands for. Run `git lfs pull` to fetch that."
    if framework := _framework(file, head):
        return unsupported(framework)
    if encoding := wide_encoding(head):
        return (
            f"this is {encoding} text, not a model. PowerShell's > turns whatever it saves into that: "
            "if this was a model, fetch it again without a redirection."
        )
    return (
        newer_pickle(head)
        or _text_diagnosis(file, head)
        or "this is not a model in any format that Tensorloupe reads. Check that it is the right file. "
        "If another program loads it, export it from there as safetensors or ONNX."
    )


def _text_diagnosis(file: Blob, head: bytes) -> str | None:
    text = head.decode("utf-8-sig", "replace").strip()
    # Text is a failed download only under a model's name. Under its own, it is just the wrong file.
    is_named_as_model = has_model_suffix(file.path.name)
    if text.startswith("<") and (page := re.search(r"<(!doctype html|html|head|body|\?xml)", text, re.IGNORECASE)):
        if page[1] == "?xml" and not is_named_as_model and "<Error" not in text:
            return f"this is an XML document, not a model. {_CHOOSE}"
        title = re.search(r"<(?:title|message)[^>]*>([^<]+)", text, re.IGNORECASE)
        kind = "a server's XML reply" if page[1] == "?xml" else "an HTML page"
        says = f' ("{shorten(title[1].strip(), 120)}")' if title else ""
        return f"this is {kind}{says} saved in place of the model. Download it from its direct link, logged in."
    if text.startswith("{"):
        if not is_named_as_model:
            return f"this is JSON, not a model. {_CHOOSE}"
        says = shorten(" ".join(text.split()), 160)
        return f"this is JSON, probably a server's error saved in place of the model: {says} {DOWNLOAD_AGAIN}"
    is_text = text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text
    if is_text and len(head) == file.size and len(text) < 200:
        return f'this is not a model but a line of text: "{text}". {DOWNLOAD_AGAIN if is_named_as_model else _CHOOSE}'
    return None


def newer_pickle(head: bytes) -> str | None:
    """Return what to say of a pickle that starts with one of the next few protocols, or None for anything else."""
    if len(head) >= 2 and head[0] == 0x80 and head[1] in range(6, 16):
        return f"pickle protocol {head[1]} is not known to Tensorloupe. Save the model again with protocol 5 or lower."
    return None


def unsupported(framework: str) -> str:
    article = "an" if framework[0] in "AEIOU" else "a"
    return f"this is {article} {framework} model, {_CONVERT}"


def _framework(file: Blob, head: bytes) -> str | None:
    name, ending = file.path.name.lower(), bytes(file.read(max(0, file.size - 8), min(8, file.size)))
    is_protobuf = head[:1] in (b"\x08", b"\x0a")
    tests = {
        "Keras (HDF5)": head.startswith(b"\x89HDF\r\n"),
        "TensorFlow Lite (TFLite)": head[4:8] == b"TFL3",
        "ExecuTorch": re.fullmatch(rb"(ET|FT)[0-9]{2}", head[4:8]),
        "ONNX Runtime (.ort)": head[4:8] == b"ORTM",
        "GGML (the format before GGUF)": head[:4] in (b"lmgg", b"fmgg", b"tjgg", b"algg"),
        "TensorRT": head[:4] in (b"ptrt", b"ftrt"),
        "OpenVINO": _is_openvino(head) or (name.endswith(".bin") and _is_openvino(_head_of_twin(file, ".xml"))),
        "Core ML": (is_protobuf and (name.endswith(".mlmodel") or b"coreml" in head.lower()))
        or "com.apple.CoreML" in str(file.path),
        "TensorFlow": ending == bytes.fromhex("57fb808b247547db")
        or ".data-0" in name
        or head.startswith(b"model_checkpoint_path:")
        or (is_protobuf and (name.endswith(".pb") or b"Placeholder" in head or b"tensorflow" in head)),
        "Flax (MessagePack)": re.match(rb"([\x81-\x8f]|\xde..)[\xa1-\xbf]\w", head, re.DOTALL),
    }
    return next((framework for framework, passed in tests.items() if passed), None)


def _is_openvino(head: bytes) -> bool:
    return bool(re.match(rb"\s*(<\?xml[^>]*>\s*)?<net\s", head))


def _head_of_twin(file: Blob, suffix: str) -> bytes:
    """Return the first bytes of the file with the same stem and this suffix, or none if it cannot be read."""
    try:
        return file.path.with_name(file.path.stem + suffix).open_blob().head(512)
    except TensorloupeError:
        return b""


def wrapper(kind: str, names: list[str]) -> str:
    if models := [name for name in names if has_model_suffix(name)]:
        return f"this is a {kind} archive that wraps {some(models)}. {UNPACK}"
    return f"this is a {kind} archive with no model in it ({some(names) or 'it is empty'}). Choose a model file."
