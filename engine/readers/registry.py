"""Which reader a file goes to. Its content decides, never its extension; a reader is imported when it is chosen."""

from collections.abc import Callable
from importlib import import_module

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.places.disk import File
from tensorloupe.engine.readers.common import limits

HEAD = 512


def is_safetensors(head: bytes) -> bool:
    opening = head[8:].lstrip(b" \t\r\n")
    return 2 <= int.from_bytes(head[:8], "little") < 100 * limits.HEADER_BYTES and opening.startswith(b"{")


def _is_onnx(head: bytes) -> bool:
    """It has no magic number, but starts with its version and then one of a few fields."""
    return head[:1] == b"\x08" and head[2:3] in (b"\x12", b"\x1a", b"\x22", b"\x28", b"\x32", b"\x3a", b"\x42")


def declares_pickle(head: bytes) -> bool:
    return head[:1] == b"\x80" and head[1:2] in (b"\2", b"\3", b"\4", b"\5")


def may_be_tar(head: bytes) -> bool:
    """An old tar has no magic number, only a checksum in octal; and `torch.load` tries tar on any file."""
    checksum = head[148:156]
    in_octal = checksum.partition(b"\0")[0].strip().lower().lstrip(b"+0o").replace(b"_", b"").isdigit()
    return len(head) >= 512 and (in_octal or checksum.startswith(b"\x80\0\0\0"))


_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def is_torch_legacy(head: bytes) -> bool:
    return _LEGACY_MAGIC.to_bytes(10, "little") in head[:24] or head.startswith(b"L%d" % _LEGACY_MAGIC)


# Modules, in order: a safetensors length can start like anything that has no magic number.
READERS: dict[str, Callable[[bytes], bool]] = {
    "torch.mobile.flatbuffer": lambda head: head[4:8] == b"PTMF",
    "archives": lambda head: head.startswith(b"PK\x03\x04"),
    "gguf.reading": lambda head: head.startswith(b"GGUF"),
    "numpy.npy": lambda head: head.startswith(b"\x93NUMPY"),
    "safetensors.reading": is_safetensors,
    "torch.legacy_format": is_torch_legacy,
    "torch.tar_format": lambda head: head[257:262] == b"ustar",
    "pickles.plain_file": declares_pickle,
    "onnx.model": _is_onnx,
}
# What has no mark at all, such as a pickle of protocol 0, is tried last.
LAST_RESORT = "pickles.plain_file"


def reader_for(head: bytes) -> str | None:
    return next((module for module, matches in READERS.items() if matches(head)), None)


def read_file(file: File) -> Checkpoint:
    module = reader_for(file.head(HEAD)) or LAST_RESORT
    checkpoint: Checkpoint = import_module(f"{__package__}.{module}").read(file)
    return checkpoint


def is_model(file: File) -> bool:
    """For a file whose name does not say so. Most archives are something else."""
    head = file.head(HEAD)
    reader = reader_for(head)
    if reader in ("archives", "torch.tar_format"):
        return any(member in head.lower() for member in (b".pkl", b".npy", b"/data/", b"sys_info", b"storages"))
    return reader is not None
