"""The structure of an HDF5 file, as a helper process reads it.

HDF5's parser is native code, which a damaged file can crash or hang. So it runs in `hdf5_process`, and asks this
process for each range of bytes that it wants: it is never told where the file is.
"""

import atexit
import struct
import subprocess
import threading
from contextlib import suppress
from typing import IO

import msgspec
from msgspec import Struct

from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.support import jobs, processes
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

_LENGTH = struct.Struct("<Q")
_PROGRAM = "tensorloupe.engine.readers.keras.hdf5_process"


class Chunk(Struct, frozen=True, array_like=True, gc=False):
    """A block of a dataset. Each set bit of `skipped` stands for a filter that was not applied to it."""

    corner: tuple[int, ...]
    start: int
    size: int
    skipped: int


class Dataset(Struct, omit_defaults=True):
    """Where an array's bytes are: in one run from `start`, in `chunks`, or in its header as `data`.

    Attributes:
        type: NumPy's type string.
        named_type: The dtype that Keras notes beside one that HDF5 lacks.
        fault: Why it cannot be read, as a clause.
        is_outside: Whether that is because its values are in other files.
    """

    name: str
    type: str = ""
    shape: tuple[int, ...] = ()
    named_type: str = ""
    start: int | None = None
    data: bytes | None = None
    chunk_shape: tuple[int, ...] = ()
    chunks: list[Chunk] = []
    filters: tuple[int, ...] = ()
    fault: str = ""
    is_outside: bool = False


class Structure(Struct):
    """What a file holds, or else the `fault` that kept it from opening.

    Attributes:
        attributes: The texts and numbers of the root.
        group_names: The `name` attribute of each group that has one, by its path.
        full_size: The size that the file says it has.
    """

    datasets: list[Dataset] = []
    attributes: dict[str, str] = {}
    group_names: dict[str, str] = {}
    full_size: int = 0
    fault: str = ""


class Request(Struct):
    """The helper's request for some of the file's bytes."""

    start: int
    size: int


class Reply(Struct):
    """One message from the helper."""

    request: Request | None = None
    structure: Structure | None = None


_idle: list[subprocess.Popen[bytes]] = []  # Starting a helper takes far longer than reading a file, so one is kept.
_lock = threading.Lock()


def read_structure(file: Blob) -> Structure:
    """Return a file's structure.

    Raises:
        TensorloupeError: HDF5 refuses the file, crashes on it or hangs.
    """
    with _lock:
        helper = _idle.pop() if _idle else None
    if helper is None or helper.poll() is not None:
        helper = processes.start("-m", _PROGRAM)
    try:
        with many_reads():
            structure = _serve(helper, file)
    except BaseException:
        processes.stop(helper)
        raise
    with _lock:
        _stop_idle()
        _idle.append(helper)
    if structure.fault:
        cause = "the file is cut short." if structure.full_size > file.size else f"{structure.fault}."
        raise TensorloupeError(cause, DOWNLOAD_AGAIN, where=file.path)
    return structure


@atexit.register
def _stop_idle() -> None:
    while _idle:
        processes.stop(_idle.pop())


def _serve(helper: subprocess.Popen[bytes], file: Blob) -> Structure:
    """Tell the helper a file's size and its time limit, and answer its requests until it has the structure."""
    assert helper.stdin and helper.stdout
    served = 0
    with suppress(OSError, EOFError, msgspec.DecodeError):
        send(helper.stdin, msgspec.msgpack.encode((file.size, limits.HDF5_SECONDS)))
        while request := (reply := msgspec.msgpack.decode(receive(helper.stdout), type=Reply)).request:
            jobs.breathe()
            served += request.size
            limits.check(file, "HDF5 structure", served, 2 * file.size + limits.HEADER_BYTES, "bytes")
            send(helper.stdin, file.read(request.start, request.size))
        if reply.structure:
            return reply.structure
    cause = (
        "the HDF5 library crashed or hung on this file, so it is damaged or made to do that. Nothing else was harmed."
    )
    raise TensorloupeError(cause, f"{DOWNLOAD_AGAIN} Do not load this copy elsewhere.", where=file.path)


def send(pipe: IO[bytes], message: bytes | bytearray) -> None:
    """Write one message to the other process."""
    pipe.write(_LENGTH.pack(len(message)) + message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Read one message from the other process. Raises `EOFError` if that has ended, or wrote something else."""
    head = pipe.read(_LENGTH.size)
    if len(head) < _LENGTH.size or (size := _LENGTH.unpack(head)[0]) > 10 * limits.HEADER_BYTES:
        raise EOFError
    return pipe.read(size)
