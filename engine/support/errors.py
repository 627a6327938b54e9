"""What goes wrong. Every message names the file, the cause and the remedy."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct


class Option(Struct, frozen=True):
    """A setting that gets past an error. The command line words it as a flag, and the window as a button."""

    name: str  # as the Python functions spell it, such as `keep_dtype`
    value: str | None = None  # None for a switch, and for a value that only the user can give


class TensorloupeError(Exception):
    """The job cannot be done at all.

    Args:
        cause: What is wrong, as a sentence.
        remedy: What the user can do about it, as a sentence that names no flag.
        where: The file or folder concerned.
        options: The settings that would carry out the remedy. They are alternatives.
    """

    metadata: Mapping[str, Any] = {}  # whatever could be read of the model before that

    def __init__(self, cause: str, remedy: str = "", *, where: object = None, options: Iterable[Option] = ()) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.options = cause, remedy, tuple(options)
        self.where = None if where is None else str(where)

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        return f"{place}{self.cause} {self.remedy}".rstrip()


class AlreadyExists(TensorloupeError):
    """A file would be replaced, and that was not asked for."""


class Problem(Struct, frozen=True):
    """Damage in a checkpoint that still opens.

    `lost`: tensors are missing or cut short. `ambiguous`: readers could disagree on what the file holds. Both stop an
    export of the `tensors` concerned, or of the whole model where those are not known. `corrupt`: a checksum is wrong,
    which stops an export unless checksums are ignored. `excess`: bytes that belong to nothing. `notice`: anything that
    leaves the weights alone.
    """

    message: str
    kind: Literal["lost", "ambiguous", "corrupt", "excess", "notice"] = "notice"
    tensors: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()


DOWNLOAD_AGAIN = "Download or copy the file again."


def from_os(error: OSError, path: object) -> TensorloupeError:
    remedies = {
        FileNotFoundError: "Check the path.",
        NotADirectoryError: "Check the path.",
        PermissionError: "Check its permissions.",
    }
    remedy = remedies.get(type(error), "Check the disk and its free space.")
    return TensorloupeError(f"{path}: {error.strerror or error}. {remedy}")
