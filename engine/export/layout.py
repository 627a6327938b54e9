"""What an export will consist of: which files, which tensors in each, and their headers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint, LongArray
from tensorloupe.engine.dtypes import DTYPES
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.export.companions import companions
from tensorloupe.engine.readers import file_names, limits
from tensorloupe.engine.readers.opening import CONFIG_KEY
from tensorloupe.engine.readers.side_files import json_object, json_text
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.sources.file import File
from tensorloupe.engine.tensor import Tensor
from tensorloupe.engine.text import natural, plural, some

SUFFIX = ".safetensors"
_DIFFUSERS_LORA = re.compile(r"(unet|transformer|text_encoder)(_\d)?\..*[._]lora[._]")
_UNSHARDED = ("adapter_model", "pytorch_lora_weights")
_ORDER = {name: rank for rank, name in enumerate(DTYPES)}  # widest first, which aligns every tensor
_DATA_HASHES = ("sshs_model_hash", "sshs_legacy_hash", "modelspec.hash_sha256")
_OF_GGUF_STORAGE = ("general.file_type", "general.quantization_version", "general.alignment", "split.")


class Shard(Struct, frozen=True):
    header: bytes
    tensors: list[Tensor]

    @property
    def size(self) -> int:
        return len(self.header) + sum(tensor.nbytes for tensor in self.tensors)


class Layout(Struct, frozen=True):
    """Files by their final paths, in the order in which they take their names: whatever a loader starts from last."""

    target: Path
    is_folder: bool
    files: dict[Path, Shard | bytes | File]
    notes: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(len(content) if isinstance(content, bytes) else content.size for content in self.files.values())

    @property
    def shards(self) -> dict[Path, Shard]:
        return {path: content for path, content in self.files.items() if isinstance(content, Shard)}


def lay_out(checkpoint: Remapped, target: Path, max_shard_size: int | None = None) -> Layout:
    is_folder = target.suffix.lower() != SUFFIX
    if is_folder and file_names.has_model_suffix(target.name):
        raise TensorloupeError(f"{target}: only safetensors is written. End the name in {SUFFIX}, or name a folder.")
    if not checkpoint.tensors:
        raise TensorloupeError(f"{checkpoint.path}: there are no tensors to export. Choose another file.")
    tensors, notes = _storable(checkpoint)
    metadata = _metadata(checkpoint, notes)
    if is_folder:
        if json_object(metadata.get(CONFIG_KEY)):  # it moves to a file, and a copy would outlive edits to that
            del metadata[CONFIG_KEY]
        files = {
            target / path.relative_to(checkpoint.home): File.at(path)
            for path in companions(checkpoint)
            if checkpoint.home
        }
        return Layout(
            target,
            True,
            {**files, **_models(checkpoint, target, tensors, metadata, max_shard_size, notes)},
            tuple(notes),
        )
    parts = _sharded(tensors, max_shard_size)
    if len(parts) > 1:
        raise TensorloupeError(f"{target}: {len(parts)} shards cannot be one file. Name a folder instead.")
    if checkpoint.config and (not checkpoint.config_file or _is_adapter_config(checkpoint.config)):
        metadata.setdefault(CONFIG_KEY, json_text(checkpoint.config))
    return Layout(
        target, False, {target: _shard(parts[0], _with_true_hashes(metadata, parts, notes), target)}, tuple(notes)
    )


def _metadata(checkpoint: Checkpoint, notes: list[str]) -> dict[str, str]:
    entries = checkpoint.metadata.items()
    long = [key for key, value in entries if isinstance(value, LongArray)]
    untrue = [key for key, _ in entries if checkpoint.format == "gguf" and key.startswith(_OF_GGUF_STORAGE)]
    if json_object(checkpoint.metadata.get(CONFIG_KEY)) not in (None, checkpoint.config):
        untrue.append(CONFIG_KEY)
    if long:
        notes.append(f"Left out the long arrays in the metadata: {some(long)}.")
    if untrue:
        notes.append(f"Replaced or dropped the metadata {some(untrue)}, which no longer holds.")
    kept = {
        key: value if isinstance(value, str) else json_text(value) for key, value in entries if key not in long + untrue
    }
    return {"format": "pt"} | kept


def _with_true_hashes(metadata: Mapping[str, str], parts: Sequence[list[Tensor]], notes: list[str]) -> dict[str, str]:
    if stale := [key for key in _DATA_HASHES if key in metadata and not _is_same_data(parts)]:
        notes.append(f"Dropped the metadata {some(stale)}: the data is no longer what was hashed.")
    return {key: value for key, value in metadata.items() if key not in stale}


def _models(
    checkpoint: Remapped,
    target: Path,
    tensors: list[Tensor],
    metadata: Mapping[str, str],
    limit: int | None,
    notes: list[str],
) -> dict[Path, Shard | bytes | File]:
    """A pipeline whose tensors still carry their components' names gets a folder for each."""
    owners = {tensor.name.partition(".")[0] for tensor in tensors}
    if owners != checkpoint.components.keys():
        parts = _sharded(tensors, limit)
        metadata = _with_true_hashes(metadata, parts, notes)
        return _folder(checkpoint.config or {}, target, parts, metadata, checkpoint.file_name)
    files: dict[Path, Shard | bytes | File] = {}
    for name, component in checkpoint.components.items():
        own = [tensor.named(tensor.name[len(name) + 1 :]) for tensor in tensors if tensor.name.startswith(f"{name}.")]
        files |= _folder(component.config or {}, target / name, _sharded(own, limit), metadata)
    return files | {target / checkpoint.files[0].name: File.at(checkpoint.files[0])}


def _storable(checkpoint: Checkpoint) -> tuple[list[Tensor], list[str]]:
    """Bytes are copied unread where safetensors has the dtype; otherwise the values are written."""
    tensors, widened, refused = [], Counter[tuple[str, str]](), []
    for tensor in jobs.paced(checkpoint.tensors.values()):
        if not DTYPES[tensor.dtype].code and tensor.decoded:
            widened[tensor.dtype, tensor.decoded.dtype] += 1
            tensor = tensor.values
        if (
            not DTYPES[tensor.dtype].code
            or tensor.count * DTYPES[tensor.dtype].bits % 8
            or tensor.name == "__metadata__"
        ):
            refused.append(f"{tensor.name} ({tensor.dtype})")
        tensors.append(tensor)
    if refused:
        raise TensorloupeError(f"{checkpoint.path}: safetensors cannot hold {some(refused)}. Leave that out (--drop).")
    return tensors, [
        f"{'Dequantised' if DTYPES[old].kind == 'quantised' else 'Widened'} {plural(count, f'{old} tensor')} to {new}."
        for (old, new), count in widened.items()
    ]


def _sharded(tensors: list[Tensor], limit: int | None) -> list[list[Tensor]]:
    parts: list[list[Tensor]] = [[]]
    filled = 0
    for tensor in sorted(tensors, key=lambda tensor: natural(tensor.name)) if limit else tensors:
        if limit and (filled := filled + tensor.nbytes) > limit and parts[-1]:
            parts.append([])
            filled = tensor.nbytes
        parts[-1].append(tensor)
    for part in parts:  # in two passes, since a pair as the key would take three times as long
        part.sort(key=lambda tensor: tensor.name)
        part.sort(key=lambda tensor: _ORDER[tensor.dtype])
    return parts


def _is_same_data(parts: Sequence[list[Tensor]]) -> bool:
    """Whether the data would be that of one safetensors file, byte for byte."""
    file, at = parts[0][0].source, parts[0][0].offset
    if len(parts) > 1 or not isinstance(file, File) or at != 8 + int.from_bytes(file.head(8), "little"):
        return False
    for tensor in parts[0]:
        if (tensor.source, tensor.offset) != (file, at):
            return False
        at += tensor.nbytes
    return at == file.size


def _shard(tensors: list[Tensor], metadata: Mapping[str, str], path: Path) -> Shard:
    entries: dict[str, Any] = {"__metadata__": dict(sorted(metadata.items()))}
    end = 0
    for tensor in jobs.paced(tensors):
        begin, end = end, end + tensor.nbytes
        entries[tensor.name] = {"dtype": DTYPES[tensor.dtype].code, "shape": tensor.shape, "data_offsets": (begin, end)}
    try:
        text = msgspec.json.encode(entries)
    except UnicodeError as error:
        raise TensorloupeError(f"{path}: a name or the metadata is not proper text. Rename or strip it.") from error
    if len(text) > limits.HEADER_BYTES:
        raise TensorloupeError(
            f"{path}: the header would be too large. Write shards, or no metadata (--max-shard-size, --strip-metadata)."
        )
    text += b" " * (-len(text) % 8)
    return Shard(len(text).to_bytes(8, "little") + text, tensors)


def _is_adapter_config(config: Mapping[str, Any]) -> bool:
    return "peft_type" in config


def _library_stem(config: Mapping[str, Any], tensors: list[Tensor]) -> str:
    """What the library that loads these weights expects their file to be called."""
    if _is_adapter_config(config):
        return "adapter_model"
    if all(_DIFFUSERS_LORA.match(tensor.name) for tensor in tensors):
        return "pytorch_lora_weights"
    return "diffusion_pytorch_model" if "_diffusers_version" in config or "_class_name" in config else "model"


def _folder(
    config: Mapping[str, Any], target: Path, parts: list[list[Tensor]], metadata: Mapping[str, str], stem: str = ""
) -> dict[Path, Shard | bytes | File]:
    stem = stem or _library_stem(config, parts[0])
    config_name = "adapter_config.json" if _is_adapter_config(config) else "config.json"
    if len(parts) > 1 and stem in _UNSHARDED:
        raise TensorloupeError(
            f"{target}: an adapter in shards could not be loaded. Write it as one file (--max-shard-size)."
        )
    files: dict[Path, Shard | bytes | File] = {}
    if config:
        files[target / config_name] = (json_text(config, indent=2) + "\n").encode()
    numbers = [f"-{n:05}-of-{len(parts):05}" for n in range(1, len(parts) + 1)] if len(parts) > 1 else [""]
    paths = [target / f"{stem}{number}{SUFFIX}" for number in numbers]
    files |= {path: _shard(part, metadata, path) for path, part in zip(paths, parts, strict=True)}
    if len(parts) > 1:
        tensors = [tensor for part in parts for tensor in part]
        totals = {"total_parameters": sum(t.count for t in tensors), "total_size": sum(t.nbytes for t in tensors)}
        places = sorted((tensor.name, path.name) for path, part in zip(paths, parts, strict=True) for tensor in part)
        index = json_text({"metadata": totals, "weight_map": dict(places)}, indent=2)
        files[target / f"{stem}{SUFFIX}.index.json"] = (index + "\n").encode()
    return files
