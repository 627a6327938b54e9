"""A zip that is not a model that we read."""

from typing import NoReturn

from tensorloupe.engine.readers.common import impostors
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError


def read(archive: Archive) -> NoReturn:
    names = [name for name, _ in archive.listed]
    if archive.cut:
        cause = f"this zip archive is cut short before its list of tensors ends. {DOWNLOAD_AGAIN}"
    elif "model.weights.h5" in names:
        cause = impostors.unsupported("Keras")
    else:
        cause = impostors.wrapper("zip", names)
    raise TensorloupeError(f"{archive.file.path}: {cause}")
