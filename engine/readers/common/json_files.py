"""The JSON files beside the weights."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

CONFIG_NAMES = ("config.json", "adapter_config.json", "params.json")
_SIZES = ("hidden_size", "intermediate_size", "vocab_size", "n_embd", "d_model", "dim", "embed_dim", "num_features")
_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth")


def read_json_value(file: Blob, limit: int = limits.CONFIG_BYTES) -> Any:
    """Return whatever a JSON file of up to `limit` bytes holds."""
    import json  # msgspec refuses the Infinity and NaN that configs written by Python contain

    limits.check(file, "file", file.size, limit, "bytes")
    try:
        return json.loads(file.head(file.size))
    except (ValueError, RecursionError) as error:
        raise TensorloupeError(
            f"this is not valid JSON ({error}).", "Mend it or get it again.", where=file.path
        ) from error


def read_json(file: Blob, limit: int = limits.CONFIG_BYTES) -> dict[str, Any]:
    """Return the object that a JSON file of up to `limit` bytes holds."""
    value = read_json_value(file, limit)
    if not isinstance(value, dict):
        raise TensorloupeError("this is not a JSON object.", "Mend it or get it again.", where=file.path)
    return value


def json_inside(text: object) -> dict[str, Any] | list[Any] | None:
    """What a metadata string holds, if that is a JSON object or array."""
    if not (isinstance(text, str) and text.startswith(("{", "["))):
        return None
    import json

    try:
        value: dict[str, Any] | list[Any] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value


def json_object(text: object) -> dict[str, Any] | None:
    return value if isinstance(value := json_inside(text), dict) else None


def json_text(value: object, indent: int | None = None) -> str:
    import json

    return json.dumps(value, indent=indent, default=str)


def read_index(file: Blob) -> dict[str, str]:
    try:
        return msgspec.convert(read_json(file, limits.INDEX_BYTES).get("weight_map"), dict[str, str])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise TensorloupeError(
            f"{file.path}: a shard index needs a weight_map from tensors to files. Mend it or get it again."
        ) from error


def agrees(config: Mapping[str, Any], tensors: Collection[Tensor]) -> bool:
    """Whether the sizes and the depth that a config states are all to be seen in the tensors."""
    sizes = [config[key] for key in _SIZES if type(config.get(key)) is int]
    lengths = {length for shape in {tensor.shape for tensor in tensors} for length in shape}
    if not sizes or not lengths.issuperset(sizes):
        return False
    numbers = {part for tensor in jobs.paced(tensors) for part in tensor.name.split(".") if part.isdecimal()}
    return all(str(config[key] - 1) in numbers for key in _DEPTHS if type(config.get(key)) is int)
