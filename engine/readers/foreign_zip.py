"""A zip that is not a model that we read."""

from typing import NoReturn

from tensorloupe.engine.errors import DOWNLOAD_AGAIN, TensorloupeError
from tensorloupe.engine.readers import impostors
from tensorloupe.engine.readers.torch_archive import Archive


def read(archive: Archive) -> NoReturn:
    names = [name for name, _ in archive.listed]
    if archive.cut:
        cause = f"this zip archive is cut short before its list of tensors ends. {DOWNLOAD_AGAIN}"
    elif "model.weights.h5" in names:
        cause = impostors.unsupported("Keras")
    else:
        cause = impostors.wrapper("zip", names)
    raise TensorloupeError(f"{archive.file.path}: {cause}")
