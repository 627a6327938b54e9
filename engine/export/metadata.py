"""The metadata of an export: the source's, without whatever the export would make untrue."""

from collections.abc import Sequence

from tensorloupe.engine.core.checkpoint import Checkpoint, LongArray
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.opening import CONFIG_KEY
from tensorloupe.engine.readers.common.json_files import json_object, json_text
from tensorloupe.engine.support.text import some

_DATA_HASHES = ("sshs_model_hash", "sshs_legacy_hash", "modelspec.hash_sha256")


def metadata_for(checkpoint: Checkpoint, shards: Sequence[list[Tensor]]) -> tuple[dict[str, str], list[str]]:
    """Return the metadata to write with a checkpoint's tensors, and notes on the entries that are left out."""
    entries = checkpoint.metadata
    long = [key for key, value in entries.items() if isinstance(value, LongArray)]
    untrue = [key for key in entries if key.startswith(checkpoint.storage_metadata)]
    if json_object(entries.get(CONFIG_KEY)) not in (None, checkpoint.config):
        untrue.append(CONFIG_KEY)
    stale_hashes = [key for key in _DATA_HASHES if key in entries and not _is_same_data(shards)]
    notes = []
    if long:
        notes.append(f"Left out the long arrays in the metadata: {some(long)}.")
    if untrue:
        notes.append(f"Replaced or dropped the metadata {some(untrue)}, which no longer holds.")
    if stale_hashes:
        notes.append(f"Dropped the metadata {some(stale_hashes)}: the data is no longer what was hashed.")
    left_out = {*long, *untrue, *stale_hashes}
    metadata = {"format": "pt"}
    for key, value in entries.items():
        if key not in left_out:
            metadata[key] = value if isinstance(value, str) else json_text(value)
    return metadata, notes


def _is_same_data(shards: Sequence[list[Tensor]]) -> bool:
    """Return whether the data would be that of one safetensors file, byte for byte."""
    tensors = shards[0]
    file, position = tensors[0].source, tensors[0].offset
    if len(shards) > 1 or not isinstance(file, Blob) or position != 8 + int.from_bytes(file.head(8), "little"):
        return False
    for tensor in tensors:
        if (tensor.source, tensor.offset) != (file, position):
            return False
        position += tensor.nbytes
    return position == file.size
