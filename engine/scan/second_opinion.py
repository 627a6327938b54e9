"""What picklescan makes of a name, and of a whole pickle."""

import io
import logging
from functools import lru_cache
from typing import TYPE_CHECKING

from picklescan.scanner import SafetyLevel, scan_pickle_bytes

from tensorloupe.engine import jobs
from tensorloupe.engine.readers.pickles.nodes import Pickle

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# picklescan holds every instruction in memory. Past this size it is asked about the names alone.
WHOLE_PICKLE = 2 << 20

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


def alarms(pickle: Pickle) -> set[str]:
    """The names that picklescan calls dangerous, by its own reading of the bytes."""
    if pickle.error or pickle.end - pickle.start > WHOLE_PICKLE:
        return {name.name for name in pickle.globals if is_denied(name.module, name.attribute)}
    try:
        return _dangerous(io.BufferedReader(_Paced(pickle.source.read(pickle.start, pickle.end - pickle.start)), 4096))
    except ValueError:
        return {"unknown.unknown"}


def _import_of(module: str, attribute: str) -> bytes:
    texts = (text.encode() for text in (module, attribute))
    return b"".join(b"X" + len(text).to_bytes(4, "little") + text for text in texts) + b"\x93"


def _dangerous(stream: io.BufferedIOBase) -> set[str]:
    found = scan_pickle_bytes(stream, "", multiple_pickles=False).globals
    return {f"{name.module}.{name.name}" for name in found if name.safety is SafetyLevel.Dangerous}


class _Paced(io.BytesIO):
    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        jobs.breathe()
        return super().readinto(buffer)
