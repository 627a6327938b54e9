"""Opening a file of weights that a model names. One that cannot be had costs only its own tensors."""

from msgspec import Struct

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places.folders import inside
from tensorloupe.engine.readers.common import file_names, impostors
from tensorloupe.engine.support.errors import TensorloupeError

_LARGEST_POINTER = 1024  # Git LFS allows no more bytes in a pointer.


class DataFile(Struct, frozen=True):
    """A file that a model names. Its `path` is None if that leads out of the model's folder."""

    path: Location | None
    source: Blob | Missing


def open_data(folder: Location, name: str, cause: str, remedy: str) -> DataFile:
    """Open a file inside a folder. `cause` and `remedy` are what to say if it is not there."""
    path = None
    try:
        path = inside(folder, name)
        if not path.is_present():
            return DataFile(path, Missing(cause, remedy, str(path)))
        file = path.open_blob()
        if file.size <= _LARGEST_POINTER and file.head(file.size).startswith(file_names.LFS_POINTER):
            impostors.refuse(file)
        return DataFile(path, file)
    except TensorloupeError as error:
        return DataFile(path, Missing.from_error(error))
