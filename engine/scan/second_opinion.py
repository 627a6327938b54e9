"""Asking picklescan about a name, and about bytes that may be a pickle."""

import io
import logging
import re
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import IO, TYPE_CHECKING

from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.support import jobs

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# picklescan holds every instruction in memory, and is slow. Of a pickle that is known to be longer, it reads the start.
WHOLE_PICKLE = 2 << 20
START_OF_PICKLE = 32 << 10
REMEMBERED_PICKLE = 512 << 10

OPCODES = b"().012BCFGIJKLMNPQRSTUVX]abcdeghijlopqrstu}" + bytes(range(0x80, 0x99))
_IMPORTS = {"GLOBAL", "STACK_GLOBAL", "INST"}
_CALLS = {"REDUCE", "INST", "OBJ", "NEWOBJ", "NEWOBJ_EX"}
_DOTTED_NAME = re.compile(r"\w+(\.\w+)+", re.ASCII)
_HARMFUL = "Its library calls what this config names, and this can run programs, or reach files or the network."

logging.getLogger("picklescan").addHandler(logging.NullHandler())


@lru_cache(maxsize=4096)
def is_denied(module: str, attribute: str) -> bool:
    """Return whether a name, or a dotted path through it (`torch.serialization.os.system`), is on the denylist."""
    # picklescan takes any name with "unknown" in it for its own marker of a name that it could not resolve.
    parts = f"{module}.{attribute}".replace("unknown", "_").split(".")[:32]
    spellings = _spellings(parts, module_length=len(module.split(".")))
    pickle = b"".join(_import_of(*spelling) for spelling in spellings) + b"."
    return bool(_dangerous(io.BytesIO(pickle)))


def called_by_config(name: str, reason: str, where: str) -> ScanFinding:
    """Return the finding about a name that a config has called. `reason` is for one that is not on the denylist."""
    module, _, attribute = name.rpartition(".")
    if _DOTTED_NAME.fullmatch(name) and is_denied(module, attribute):
        return ScanFinding("dangerous", name, _HARMFUL, f"{name}(…)", where)
    return ScanFinding("unverified", name, reason, None, where)


def _spellings(parts: list[str], module_length: int) -> set[tuple[str, str]]:
    """Return the (module, attribute) pairs that a dotted path may lead through, if its first parts are its module."""
    module_parts, attributes = parts[:module_length], parts[module_length:]
    # Any attribute may itself be a module.
    spellings = {(".".join(parts[:cut]), ".".join(parts[cut:])) for cut in range(module_length, len(parts))}
    if attributes:
        spellings.add((".".join(module_parts), attributes[0]))
    spellings.update(pairwise(attributes))
    return spellings


def sees_a_call(source: Source, start: int, end: int) -> bool:
    """Return whether picklescan's parser finds an import and then a call in the bytes from `start` to `end`.

    That parser is the standard library's, so asking it first spares most files the import of picklescan.
    """
    if source.read(start, 1)[0] not in OPCODES:
        return False
    first_bytes = io.BytesIO(source.read(start, min(START_OF_PICKLE, end - start)))
    if _has_call(first_bytes):
        return True
    return first_bytes.tell() == START_OF_PICKLE and _has_call(_paced(source.read(start, end - start)))


def _has_call(stream: IO[bytes]) -> bool:
    """Return whether the standard library's parser reads an import and then a call before it fails."""
    import pickletools

    seen: set[str] = set()
    with suppress(ValueError, MemoryError, OverflowError):  # The parser trusts any length.
        for opcode, _, _ in pickletools.genops(stream):
            if opcode.name in ("INST", "OBJ") and "MARK" not in seen:
                return False  # Python fails here. Otherwise "int main" would call `nt.main`.
            seen.add(opcode.name)
            if opcode.name in _CALLS and seen & _IMPORTS:
                return True
    return False


def alarms(source: Source, start: int, end: int) -> set[str]:
    """Return the names that picklescan calls dangerous, by its own reading of the bytes from `start` to `end`."""
    if end <= start:  # A false length before the pickle has put it past the end of its file.
        return set()
    judge = _remembered_alarms if end - start <= REMEMBERED_PICKLE else _alarms
    return set(judge(bytes(source.read(start, end - start))))


def _alarms(pickle: bytes) -> set[str]:
    try:
        return _dangerous(_paced(pickle))
    except ValueError:
        return {"unknown.unknown"}


# The values lie outside a checkpoint's pickle, so the models of one architecture often have the very same one.
_remembered_alarms = lru_cache(maxsize=32)(_alarms)


def _import_of(module: str, attribute: str) -> bytes:
    """Return the opcodes that import a name. They are only ever given to picklescan's parser."""
    texts = (text.encode() for text in (module, attribute))
    return b"".join(b"X" + len(text).to_bytes(4, "little") + text for text in texts) + b"\x93"


def _dangerous(stream: io.BufferedIOBase) -> set[str]:
    """Return the names in a pickle that picklescan calls dangerous."""
    from picklescan.scanner import SafetyLevel, scan_pickle_bytes

    names = scan_pickle_bytes(stream, "", multiple_pickles=False).globals
    return {f"{name.module}.{name.name}" for name in names if name.safety is SafetyLevel.Dangerous}


def _paced(data: bytes | bytearray) -> io.BufferedReader:
    return io.BufferedReader(_Paced(data), 4096)


class _Paced(io.BytesIO):
    """Bytes in memory that let the job be cancelled while another library reads them."""

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        jobs.breathe()
        return super().readinto(buffer)
