"""What picklescan makes of a name, and of bytes that may be a pickle."""

import io
import logging
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from tensorloupe.engine import jobs
from tensorloupe.engine.sources.base import Source

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# picklescan holds every instruction in memory, and is slow. Of a pickle that is known to be longer, it reads the start.
WHOLE_PICKLE = 2 << 20
START_OF_PICKLE = 32 << 10

_IMPORTS = {"GLOBAL", "STACK_GLOBAL", "INST"}
_CALLS = {"REDUCE", "INST", "OBJ", "NEWOBJ", "NEWOBJ_EX"}

logging.getLogger("picklescan").addHandler(logging.NullHandler())


@lru_cache(maxsize=4096)
def is_denied(module: str, attribute: str) -> bool:
    """Whether a name, or a dotted path through it (`torch.serialization.os.system`), is on the denylist."""
    # picklescan takes any name with "unknown" in it for its own marker of a name that it could not resolve.
    parts = f"{module}.{attribute}".replace("unknown", "_").split(".")[:32]
    first = len(module.split("."))
    spellings = {(".".join(parts[:cut]), ".".join(parts[cut:])) for cut in range(first, len(parts))}
    spellings |= {(".".join(parts[:first]), part) for part in parts[first : first + 1]}
    spellings |= {(parts[at], parts[at + 1]) for at in range(first, len(parts) - 1)}
    return bool(_dangerous(io.BytesIO(b"".join(_import_of(*spelling) for spelling in spellings) + b".")))


def sees_a_call(source: Source, start: int, end: int) -> bool:
    """Return whether picklescan's parser finds an import and then a call in the bytes from `start` to `end`.

    That parser is the standard library's, so asking it first spares most files the import of picklescan.
    """
    import pickletools

    has_import = False
    with suppress(ValueError):
        for opcode, _, _ in pickletools.genops(_Reader(_Span(source, start, end), 4096)):
            has_import = has_import or opcode.name in _IMPORTS
            if has_import and opcode.name in _CALLS:
                return True
    return False


def alarms(source: Source, start: int, end: int) -> set[str]:
    """Return the names that picklescan calls dangerous, by its own reading of the bytes from `start` to `end`."""
    try:
        return _dangerous(io.BufferedReader(_Span(source, start, end), 4096))
    except ValueError:
        return {"unknown.unknown"}


def _import_of(module: str, attribute: str) -> bytes:
    texts = (text.encode() for text in (module, attribute))
    return b"".join(b"X" + len(text).to_bytes(4, "little") + text for text in texts) + b"\x93"


def _dangerous(stream: io.BufferedIOBase) -> set[str]:
    from picklescan.scanner import SafetyLevel, scan_pickle_bytes

    found = scan_pickle_bytes(stream, "", multiple_pickles=False).globals
    return {f"{name.module}.{name.name}" for name in found if name.safety is SafetyLevel.Dangerous}


class _Span(io.RawIOBase):
    """A range of a source as a file, which is read only as far as the parser gets."""

    def __init__(self, source: Source, start: int, end: int) -> None:
        self.source, self.start, self.size, self.at = source, start, end - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.at, io.SEEK_END: self.size}
        self.at = origins[whence] + offset
        return self.at

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        jobs.breathe()
        out = memoryview(buffer)[: self.size - self.at]
        self.source.read_into(out, self.start + self.at)
        self.at += len(out)
        return len(out)


class _Reader(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        """Read without allocating whatever length the bytes declare."""
        return super().read(size and min(size, WHOLE_PICKLE))
