"""What goes wrong. Every message names the file, the cause and the remedy."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct


class TensorloupeError(Exception):
    """The job cannot be done at all."""

    metadata: Mapping[str, Any] = {}  # whatever could be read of the model before that


class AlreadyExists(TensorloupeError):
    """A file would be replaced, and that was not asked for."""


class Problem(Struct, frozen=True):
    """Damage in a checkpoint that still opens.

    `lost`: tensors are missing or cut short. `ambiguous`: readers could disagree on what the file holds. Both stop an
    export of the `tensors` concerned, or of the whole model where those are not known. `excess`: bytes that belong to
    nothing. `notice`: anything that leaves the weights alone.
    """

    message: str
    kind: Literal["lost", "ambiguous", "excess", "notice"] = "notice"
    tensors: tuple[str, ...] = ()


DOWNLOAD_AGAIN = "Download or copy the file again."


def from_os(error: OSError, path: object) -> TensorloupeError:
    remedies = {
        FileNotFoundError: "Check the path.",
        NotADirectoryError: "Check the path.",
        PermissionError: "Check its permissions.",
    }
    remedy = remedies.get(type(error), "Check the disk and its free space.")
    return TensorloupeError(f"{path}: {error.strerror or error}. {remedy}")
