"""The registry of formats, which finds the format of a file by its content and never by its suffix."""

from collections.abc import Iterator
from functools import cache

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.readers.containers import zip_archive
from tensorloupe.engine.readers.format import Candidate, Format
from tensorloupe.engine.readers.formats import tensorflow, torch
from tensorloupe.engine.readers.formats.coreml import CoreMl
from tensorloupe.engine.readers.formats.diffusers import Diffusers
from tensorloupe.engine.readers.formats.executorch import ExecuTorch
from tensorloupe.engine.readers.formats.flax import Flax
from tensorloupe.engine.readers.formats.gguf import Gguf
from tensorloupe.engine.readers.formats.keras import Keras, KerasH5
from tensorloupe.engine.readers.formats.numpy import Npy, Npz
from tensorloupe.engine.readers.formats.oneflow import OneFlow
from tensorloupe.engine.readers.formats.onnx import Onnx
from tensorloupe.engine.readers.formats.openvino import OpenVino
from tensorloupe.engine.readers.formats.ort import Ort
from tensorloupe.engine.readers.formats.plain_pickle import PlainPickle
from tensorloupe.engine.readers.formats.safetensors import Safetensors
from tensorloupe.engine.readers.formats.tflite import Tflite
from tensorloupe.engine.readers.formats.unsupported import UnsupportedFolder
from tensorloupe.engine.readers.pickles import marks
from tensorloupe.engine.support.errors import TensorloupeError

ENTRY_POINT_GROUP = "tensorloupe.formats"

_PLAIN_PICKLE = PlainPickle()
# The first that recognises a file reads it. A safetensors length can start like anything that has no magic number.
BUILT_IN: tuple[Format, ...] = (
    torch.MobileFlatbuffer(),
    Tflite(),
    Ort(),
    ExecuTorch(),
    torch.ExportedProgram(),
    torch.Mobile(),
    torch.TorchScript(),
    torch.TorchZip(),
    torch.Package(),
    Keras(),
    Npz(),
    Gguf(),
    Npy(),
    Safetensors(),
    KerasH5(),
    torch.TorchLegacy(),
    torch.TorchTar(),
    _PLAIN_PICKLE,
    OpenVino(),
    CoreMl(),
    tensorflow.SavedModel(),
    Onnx(),
    tensorflow.FrozenGraph(),
    Flax(),
    tensorflow.TensorFlowCheckpoint(),
    Diffusers(),
    torch.Distributed(),
    OneFlow(),
    UnsupportedFolder(),
)
_WITH_ENTRIES = [format for format in BUILT_IN if type(format).entry_for is not Format.entry_for]
_MODEL_MEMBERS = (b".pkl", b".npy", b"/data/", b"sys_info", b"storages")


class Packed(TensorloupeError):
    """A file is no model itself, but an archive or compressed. `locate` can open the model inside."""

    def __init__(self, file: Candidate) -> None:
        cause = "this is an archive or a compressed file, which cannot be one part of a model."
        super().__init__(cause, "Unpack it.", where=file.blob.path)
        self.file = file


@cache
def added_formats() -> tuple[Format, ...]:
    """Return the formats that other packages add. Finding them takes as long as a listing, so it is done last.

    Raises:
        TensorloupeError: One of them cannot be loaded.
    """
    from importlib.metadata import entry_points

    formats = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            formats.append(entry_point.load()())
        except Exception as error:
            raise TensorloupeError(
                f"the added format {entry_point.name} cannot be loaded ({error!r}).",
                "Upgrade or uninstall its package.",
                where=entry_point.value,
            ) from error
    return tuple(formats)


def all_formats() -> Iterator[Format]:
    """Yield the built-in formats and then, only if more are asked for, the added ones."""
    yield from BUILT_IN
    yield from added_formats()


def named(name: str) -> Format:
    """Return the format with this name. For one that is not registered, that is a format of which nothing is known."""
    for format in all_formats():
        if format.name == name:
            return format
    unknown = Format()
    unknown.name = name
    return unknown


def by_start(head: bytes) -> Format | None:
    """Return the first built-in format whose files can start with these bytes."""
    return next((format for format in BUILT_IN if format.matches_start(head)), None)


def entry_for(path: Location) -> Location | None:
    """Return the file that opens the model which a file is part of, if a built-in format knows it by its name."""
    return next((entry for format in _WITH_ENTRIES if (entry := format.entry_for(path))), None)


def read_file(blob: Blob) -> Checkpoint:
    """Describe one file, whatever its format.

    Raises:
        Packed: It is an archive, or is compressed.
        TensorloupeError: It is not a model. The message says what it is.
    """
    file = Candidate(blob)
    for format in all_formats():
        if format.recognises(file):
            return format.read(file)
    from tensorloupe.engine.readers.common import impostors
    from tensorloupe.engine.readers.containers import compressed

    if file.head.startswith(zip_archive.MAGIC):
        archive = file.parsed(zip_archive.of_candidate)
        if archive.is_cut and not file_names.is_archive(blob.path.name):
            impostors.refuse_cut_zip(blob)
        raise Packed(file)
    if marks.is_tar(file.head) or compressed.is_compressed(file.head):
        raise Packed(file)
    return _PLAIN_PICKLE.read(file)  # The oldest protocols have no mark.


def looks_like_model(blob: Blob) -> bool:
    """Return whether a file whose name has none of the usual suffixes is a model."""
    file = Candidate(blob)
    format = by_start(file.head)
    if format and format.container not in ("zip", "tar"):
        return True
    # Most archives are something else, and their first member is enough to tell.
    if format and any(member in file.head.lower() for member in _MODEL_MEMBERS):
        return True
    if file_names.is_archive(blob.path.name):
        from tensorloupe.engine.readers.archives.unpacking import seems_to_hold_model

        return seems_to_hold_model(file)
    return any(blob.path.name.lower().endswith(added.suffixes) or added.recognises(file) for added in added_formats())
