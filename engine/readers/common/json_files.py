"""Reading a model's JSON: its configs, its shard index, and JSON inside metadata strings."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

CONFIG_NAMES = ("config.json", "adapter_config.json", "params.json")
_SIZE_KEYS = ("hidden_size", "intermediate_size", "vocab_size", "n_embd", "d_model", "dim", "embed_dim", "num_features")
_MEND = "Mend it or get it again."
_DEPTH_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth")


def read_json_value(file: Blob, limit: int = limits.CONFIG_BYTES) -> Any:
    """Return whatever a JSON file of up to `limit` bytes holds."""
    import json  # msgspec refuses the Infinity and NaN that configs written by Python contain.

    limits.check(file, "file", file.size, limit, "bytes")
    try:
        return json.loads(file.head(file.size))
    except (ValueError, RecursionError) as error:
        raise TensorloupeError(f"this is not valid JSON ({error}).", _MEND, where=file.path) from error


def read_json(file: Blob, limit: int = limits.CONFIG_BYTES) -> dict[str, Any]:
    """Return the object that a JSON file of up to `limit` bytes holds."""
    value = read_json_value(file, limit)
    if not isinstance(value, dict):
        raise TensorloupeError("this is not a JSON object.", _MEND, where=file.path)
    return value


def json_inside(text: object) -> dict[str, Any] | list[Any] | None:
    """Return the JSON object or array that a metadata string holds, or None if it holds neither."""
    if not (isinstance(text, str) and text.startswith(("{", "["))):
        return None
    import json

    try:
        value: dict[str, Any] | list[Any] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value


def json_object(text: object) -> dict[str, Any] | None:
    """Return the JSON object that a metadata string holds, or None if it holds anything else."""
    value = json_inside(text)
    return value if isinstance(value, dict) else None


def objects_in(config: Any) -> Iterator[dict[Any, Any]]:
    """Yield the objects at any depth of a config, in order and each once. YAML's aliases can share one many times."""
    pending, seen = [config], set()
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            jobs.breathe()
            if isinstance(node, dict):
                yield node
            pending += reversed(node.values() if isinstance(node, dict) else node)


def json_text(value: object, indent: int | None = None) -> str:
    """Return a value as JSON, with `str` applied to anything that JSON has no type for."""
    import json

    return json.dumps(value, indent=indent, default=str)


def read_index(file: Blob) -> dict[str, str]:
    """Return the `weight_map` of a shard index, which gives the file name of each tensor's shard."""
    try:
        return msgspec.convert(read_json(file, limits.INDEX_BYTES).get("weight_map"), dict[str, str])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise TensorloupeError(
            "a shard index needs a weight_map from tensors to files.", _MEND, where=file.path
        ) from error


def agrees(config: Mapping[str, Any], tensors: Collection[Tensor]) -> bool:
    """Return whether the sizes and the number of layers that a config states all show in the tensors."""
    sizes = [config[key] for key in _SIZE_KEYS if type(config.get(key)) is int]
    shapes = {tensor.shape for tensor in tensors}
    lengths = {length for shape in shapes for length in shape}
    if not sizes or not lengths.issuperset(sizes):
        return False
    numbers = {part for tensor in jobs.paced(tensors) for part in tensor.name.split(".") if part.isdecimal()}
    last_layers = [config[key] - 1 for key in _DEPTH_KEYS if type(config.get(key)) is int]
    return all(str(layer) in numbers for layer in last_layers)
