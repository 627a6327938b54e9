"""Which reader a file goes to. Its content decides, never its extension; a reader is imported when it is chosen."""

from collections.abc import Callable
from importlib import import_module

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.readers import limits
from tensorloupe.engine.sources.file import File

HEAD = 512


def _is_safetensors(head: bytes) -> bool:
    opening = head[8:].lstrip(b" \t\r\n")
    return 2 <= int.from_bytes(head[:8], "little") < 100 * limits.HEADER_BYTES and opening.startswith(b"{")


# In order: a safetensors length can start like anything that has no magic number.
READERS: dict[str, Callable[[bytes], bool]] = {
    "archives": lambda head: head.startswith(b"PK\x03\x04"),
    "safetensors": _is_safetensors,
}


def reader_for(head: bytes) -> str | None:
    return next((module for module, matches in READERS.items() if matches(head)), None)


def read_file(file: File) -> Checkpoint:
    module = reader_for(file.head(HEAD)) or "impostors"
    checkpoint: Checkpoint = import_module(f"{__package__}.{module}").read(file)
    return checkpoint


def is_model(file: File) -> bool:
    """For a file whose name does not say so. Most zips are something else."""
    head = file.head(HEAD)
    reader = reader_for(head)
    return (
        any(member in head.lower() for member in (b".pkl", b".npy", b"/data/"))
        if reader == "archives"
        else bool(reader)
    )
