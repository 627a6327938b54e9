"""The layout of Ollama's store.

models/manifests/HOST/OWNER/NAME/TAG   JSON that lists a model's layers by their digests
      /blobs/sha256-DIGEST             the layers, which models share
      /blobs/sha256-DIGEST-partial     a download that has not finished
"""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, ValidationError, convert, structs

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.weight_sets import loose_models
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common.json_files import read_json
from tensorloupe.engine.support.errors import TensorloupeError

_BLOB = r"sha256[-:][0-9a-f]{64}"
_PARTIAL = rf"{_BLOB}-partial(-[0-9]+)?"
# These kinds of layer hold weights, and each adds its text to the model's name.
_WEIGHTS = {"model": "", "projector": " (projector)", "adapter": " (adapter)"}


class _Layer(Struct, rename="camel"):
    digest: str
    media_type: str = ""
    name: str = ""  # A model that is stored tensor by tensor names each.


class _Manifest(Struct):
    layers: list[_Layer]
    config: _Layer | None = None


def is_blob_folder(folder: Location) -> bool:
    """Return whether a folder holds the blobs of a store."""
    return isinstance(folder, Path) and folder.name == "blobs" and (folder.parent / "manifests").is_dir()


def is_partial(name: str) -> bool:
    """Return whether a blob's name is that of a download which has not finished."""
    return re.fullmatch(_PARTIAL, name) is not None


def models_in(blobs: Location) -> Iterator[LocatedModel]:
    """Yield the weights in a store under their manifests' names, even if they are missing, and then the others."""
    names, used = _read_manifests(blobs)
    for blob, given in names.items():
        yield LocatedModel(blobs / blob, blobs / blob, store_name=", ".join(given))
    for model in loose_models(blobs):
        name = model.path.name
        if name not in names and not is_partial(name):
            is_orphan = used is not None and bool(re.fullmatch(_BLOB, name)) and name.replace(":", "-") not in used
            yield structs.replace(model, is_orphan=is_orphan)


def name_of(blob: Location) -> str | None:
    """Return what the manifests call a file, if it is a blob of a store."""
    if not (re.fullmatch(_BLOB, blob.name) and is_blob_folder(blob.parent)):
        return None
    names, _ = _read_manifests(blob.parent)
    return ", ".join(names.get(blob.name, ())) or None


def _read_manifests(blobs: Location) -> tuple[dict[str, list[str]], set[str] | None]:
    """Return the names of each blob of weights, and every blob in use, which is None if a manifest is unreadable."""
    root = blobs.parent / "manifests"
    names: dict[str, list[str]] = {}
    used: set[str] = set()
    is_complete = True
    try:
        paths = [path for path in folders.files_below(root) if not path.name.startswith(".")]
    except TensorloupeError:
        return {}, None
    for path in paths:
        try:
            manifest = convert(read_json(path.open_blob()), _Manifest)
        except (TensorloupeError, ValidationError, UnicodeError):
            is_complete = False
            continue
        for layer in filter(None, (*manifest.layers, manifest.config)):
            if not re.fullmatch(_BLOB, layer.digest):  # Anything else could lead out of the store.
                is_complete = False
                continue
            blob = layer.digest.replace(":", "-")
            used.add(blob)
            kind = layer.media_type.removeprefix("application/vnd.ollama.image.")
            addition = f" ({layer.name})" if kind == "tensor" else _WEIGHTS.get(kind)
            if addition is not None:
                is_old_spelling = (blobs / layer.digest).is_file()  # Early versions kept the colon.
                name = _short_name(path.name_from(root)) + addition
                names.setdefault(layer.digest if is_old_spelling else blob, []).append(name)
    return names, used if is_complete else None


def _short_name(place: str) -> str:
    """Return `llama3:8b` for the manifest at `registry.ollama.ai/library/llama3/8b`, as `ollama list` does."""
    short = re.sub(r"^registry\.ollama\.ai/(library/)?", "", place)
    return ":".join(short.rsplit("/", 1))
