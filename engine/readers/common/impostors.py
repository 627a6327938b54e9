"""The diagnosis of a file that no reader accepts: what it really is, and what to do about it."""

import re
from typing import NoReturn

from msgspec import Struct

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common.file_names import LFS_POINTER, has_model_suffix
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError
from tensorloupe.engine.support.text import shorten, size_text, wide_encoding

_CHOOSE = "Choose the file that holds the weights, or the model's folder."
_UNPACK = "Unpack it and open what is inside."
_ARCHIVES = {
    b"\x04\x22\x4d\x18": "LZ4",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf\x27\x1c": "7-Zip",
    b"Rar!": "RAR",
}


class Diagnosis(Struct, frozen=True):
    """What a file is, as the cause and the remedy of an error."""

    cause: str
    remedy: str

    def as_error(self, file: Blob) -> TensorloupeError:
        return TensorloupeError(self.cause, self.remedy, where=file.path)


_UNKNOWN = Diagnosis(
    "this is not a model in any format that Tensorloupe reads.",
    "Check that it is the right file. If another program loads it, export it from there as safetensors or ONNX.",
)


def refuse(file: Blob) -> NoReturn:
    """Raise the error that says what a file is, if it is not a model that can be read."""
    raise _diagnosis(file, file.head(4096)).as_error(file)


def refuse_cut_zip(file: Blob) -> NoReturn:
    """Raise the error for a zip archive that ends before any member that would tell its format."""
    raise Diagnosis("this zip archive is cut short before its list of tensors ends.", DOWNLOAD_AGAIN).as_error(file)


def _diagnosis(file: Blob, head: bytes) -> Diagnosis:
    if not head:
        return Diagnosis("the file is empty.", DOWNLOAD_AGAIN)
    if not any(head):
        extent = "is all" if len(head) == file.size else "starts with nothing but"
        cause = f"the file {extent} zeros, as when space was set aside for a download that never came."
        return Diagnosis(cause, DOWNLOAD_AGAIN)
    for magic, kind in _ARCHIVES.items():
        if head.startswith(magic):
            return Diagnosis(f"this is a {kind} archive, which may wrap a model.", _UNPACK)
    if LFS_POINTER in head[:32]:
        return _lfs_pointer(head)
    if re.search(r"\.data-[0-9]{5}-of-[0-9]{5}$", file.path.name) or head.startswith(b"model_checkpoint_path:"):
        cause = "this is part of a TensorFlow checkpoint, whose .index file is missing."
        return Diagnosis(cause, "Put the checkpoint's .index and .data files in one folder.")
    if head.startswith(b"\x89HDF"):
        return Diagnosis("this HDF5 file's line endings were changed, as if it were text.", DOWNLOAD_AGAIN)
    if framework := _framework(file, head):
        return unsupported(framework)
    if encoding := wide_encoding(head):
        return Diagnosis(
            f"this is {encoding} text, not a model.",
            "PowerShell's > turns whatever it saves into that: "
            "if this was a model, fetch it again without a redirection.",
        )
    return newer_pickle(head) or _text_diagnosis(file, head) or _UNKNOWN


def _lfs_pointer(head: bytes) -> Diagnosis:
    model = "the model"
    if match := re.search(rb"^size ([0-9]{1,20})", head, re.MULTILINE):
        size = int(match[1])
        model += f" of {size_text(size)} ({size} bytes)"
    return Diagnosis(f"this is a Git LFS pointer, not {model} that it stands for.", "Run `git lfs pull` to fetch that.")


def _text_diagnosis(file: Blob, head: bytes) -> Diagnosis | None:
    """Return the diagnosis of a web page, JSON or a short line of text, or None for anything else."""
    text = head.decode("utf-8-sig", "replace").strip()
    # Text is a failed download only under a model's name. Under its own, it is just the wrong file.
    is_named_as_model = has_model_suffix(file.path.name)
    if text.startswith("<") and (tag := re.search(r"<(!doctype html|html|head|body|\?xml)", text, re.IGNORECASE)):
        is_xml = tag[1] == "?xml"
        if is_xml and not is_named_as_model and "<Error" not in text:
            return Diagnosis("this is an XML document, not a model.", _CHOOSE)
        page = "a server's XML reply" if is_xml else "an HTML page"
        if title := re.search(r"<(?:title|message)[^>]*>([^<]+)", text, re.IGNORECASE):
            page += f' ("{shorten(title[1].strip(), 120)}")'
        return Diagnosis(f"this is {page} saved in place of the model.", "Download it from its direct link, logged in.")
    if text.startswith("{"):
        if not is_named_as_model:
            return Diagnosis("this is JSON, not a model.", _CHOOSE)
        excerpt = shorten(" ".join(text.split()), 160)
        cause = f"this is JSON, probably a server's error saved in place of the model: {excerpt}"
        return Diagnosis(cause, DOWNLOAD_AGAIN)
    is_text = text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text
    if is_text and len(head) == file.size and len(text) < 200:
        remedy = DOWNLOAD_AGAIN if is_named_as_model else _CHOOSE
        return Diagnosis(f'this is not a model but a line of text: "{text}".', remedy)
    return None


def newer_pickle(head: bytes) -> Diagnosis | None:
    """Return the diagnosis of a pickle that starts with one of the next few protocols, or None for anything else."""
    if len(head) < 2:
        return None
    opcode, protocol = head[:2]
    if opcode != 0x80 or protocol not in range(6, 16):
        return None
    cause = f"pickle protocol {protocol} is not known to Tensorloupe."
    return Diagnosis(cause, "Save the model again with protocol 5 or lower.")


def unsupported(framework: str) -> Diagnosis:
    """Return the diagnosis of a model of a framework that no reader handles."""
    article = "an" if framework[0] in "AEIOU" or framework in ("MXNet", "ncnn") else "a"
    cause = f"this is {article} {framework} model, a format that is not supported. Its contents were not checked."
    return Diagnosis(cause, "Export it to safetensors or ONNX with its own library first.")


def _framework(file: Blob, head: bytes) -> str | None:
    """Return the name of the unsupported framework that wrote a file, if its marks or its name tell."""
    name = file.path.name.lower()
    is_protobuf = head[:1] in (b"\x08", b"\x0a")
    tests = {
        "GGML (the format before GGUF)": head[:4] in (b"lmgg", b"fmgg", b"tjgg", b"algg"),
        "TensorRT": head[:4] in (b"ptrt", b"ftrt") or name.endswith((".engine", ".plan", ".trt")),
        "PaddlePaddle inference": name.endswith((".pdmodel", ".pdiparams")),
        "Caffe": name.endswith((".caffemodel", ".solverstate")) and is_protobuf,
        "MXNet": head[:8] == b"\x12\x01\0\0\0\0\0\0",
        "ncnn": _is_ncnn(head) or (name.endswith(".bin") and _is_ncnn(_head_of_twin(file, ".param"))),
        "TensorFlow (in text form)": head.startswith((b"node {", b"saved_model_schema_version:")),
    }
    return next((framework for framework, passed in tests.items() if passed), None)


def _is_ncnn(head: bytes) -> bool:
    return head.startswith((b"7767517", (7767517).to_bytes(4, "little")))


def _head_of_twin(file: Blob, suffix: str) -> bytes:
    """Return the first bytes of the file with the same stem and this suffix, or none if it cannot be read."""
    try:
        return file.path.with_name(file.path.stem + suffix).open_blob().head(512)
    except TensorloupeError:
        return b""
