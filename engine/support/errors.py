"""What goes wrong. Every message names the file, the cause and the remedy."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct, structs

# These are error codes of Windows. A file in use is a sharing violation, a lock violation or mapped into memory.
_IN_USE = (32, 33, 1224)
_ACCESS_DENIED = 5


class Option(Struct, frozen=True):
    """A setting that gets past an error. The command line words it as a flag, and the window as a button."""

    name: str  # This is spelt as the Python functions spell it, such as `keep_dtype`.
    value: str | None = None  # This is None for a switch, and for a value that only the user can give.


class TensorloupeError(Exception):
    """The job cannot be done at all.

    Args:
        cause: What is wrong, as a sentence.
        remedy: What the user can do about it, as a sentence that names no flag.
        where: The file or folder concerned.
        options: The settings that would carry out the remedy. They are alternatives.
    """

    metadata: Mapping[str, Any] = {}  # This is whatever could be read of the model before the failure.

    def __init__(self, cause: str, remedy: str = "", *, where: object = None, options: Iterable[Option] = ()) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.options = cause, remedy, tuple(options)
        self.where = None if where is None else str(where)

    def __str__(self) -> str:
        return _message(self.where, self.cause, self.remedy)


class AlreadyExists(TensorloupeError):
    """A file would be replaced, and that was not asked for."""


ProblemKind = Literal[
    "lost",  # Tensors are missing or cut short.
    "ambiguous",  # Readers could disagree on what the file holds.
    "corrupt",  # A checksum is wrong.
    "excess",  # There are bytes that belong to nothing.
    "notice",  # Anything that leaves the weights alone.
]


class Problem(Struct, frozen=True):
    """Damage in a checkpoint that still opens. Its `cause`, `remedy`, `where` and `options` are as in an error.

    A problem of the kind `lost` or `ambiguous` refuses an export of its `tensors`, or of the whole model if those are
    not known. A `corrupt` one refuses an export unless checksums are ignored.
    """

    cause: str
    remedy: str = ""
    where: str | None = None
    kind: ProblemKind = "notice"
    tensors: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()

    @classmethod
    def from_error(
        cls, error: TensorloupeError, kind: ProblemKind = "notice", tensors: Iterable[str] = ()
    ) -> "Problem":
        """Return the problem of a model, one part of which could not be read."""
        return cls(error.cause, error.remedy, error.where, kind, tuple(tensors), error.options)

    @property
    def message(self) -> str:
        """The place, the cause and the remedy as one text."""
        return _message(self.where, self.cause, self.remedy)

    def as_error(self) -> TensorloupeError:
        """Return the error with which this problem refuses a job."""
        return TensorloupeError(self.cause, self.remedy, where=self.where, options=self.options)

    def as_dict(self) -> dict[str, Any]:
        """Return the fields and the message, for JSON."""
        return {"message": self.message, **structs.asdict(self)}


def _message(where: str | None, cause: str, remedy: str) -> str:
    place = f"{where}: " if where else ""
    return f"{place}{cause} {remedy}".rstrip()


DOWNLOAD_AGAIN = "Download or copy the file again."


def from_os(error: OSError, path: object) -> TensorloupeError:
    """Return the error for a failure of the operating system on a path."""
    windows_code = getattr(error, "winerror", None)
    if windows_code in _IN_USE:
        return TensorloupeError("another program has this file open.", "Close it there, and try again.", where=path)
    if windows_code == _ACCESS_DENIED and error.filename2:  # Replacing a file that is open fails with this code too.
        cause = "another program has this file open, or it is read-only."
        return TensorloupeError(cause, "Close it there, or choose another name.", where=path)
    remedies = {
        FileNotFoundError: "Check the path.",
        FileExistsError: "Check the path.",
        NotADirectoryError: "Check the path.",
        PermissionError: "Check its permissions.",
    }
    remedy = remedies.get(type(error), "Check the disk and its free space.")
    return TensorloupeError(f"{error.strerror or error}.", remedy, where=path)
