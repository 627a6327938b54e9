"""The tensors that torch's rebuild functions would make, worked out from their arguments."""

import math
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, byte_count, item_size
from tensorloupe.engine.core.sources.base import Memory, Missing, Source
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import decoding, limits
from tensorloupe.engine.readers.common.damage import GATHER, SpreadOverRanks
from tensorloupe.engine.readers.pickles import arrays
from tensorloupe.engine.readers.pickles.legacy import LegacyStream
from tensorloupe.engine.readers.pickles.nodes import Call, Global, Persistent, checked_shape, fields
from tensorloupe.engine.readers.pickles.storages import (
    PAIRED_FLOAT4,
    known_dtype,
    storage_bytes,
    storage_dtype,
    stored_size,
)

# Where the storage with a key and a size in bytes is: a source and an offset.
Locate = Callable[[str, int], tuple[Source, int]]

# Each takes a tensor first, and changes nothing that is stored.
_WRAPPERS = {
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_xla_tensor",
    "torch.nn.parameter.Parameter",
    "torch.autograd.variable.Variable",
}
FROM_BYTES = "torch.storage._load_from_bytes"
TYPED = {f"torch.{module}._rebuild_from_type{version}" for module in ("_tensor", "tensor") for version in ("", "_v2")}


@lru_cache(maxsize=4096)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, bool]:
    """How many elements a view spans, and whether it is row-major."""
    if math.prod(max(length, 1) for length in shape) > limits.ELEMENTS:
        raise ValueError(limits.exceeded("shape", limits.ELEMENTS, "elements"))
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else last + 1, ops.is_row_major(shape, strides)


def no_storages(key: str, size: int) -> tuple[Source, int]:
    raise ValueError("its storage is not in this file")


class Rebuilder:
    def __init__(self, where: str, locate: Locate, big_endian: bool = False) -> None:
        self.where, self.locate, self.big_endian = where, locate, big_endian
        self.inlined: dict[int, tuple[Call, LegacyStream]] = {}
        self.makers: dict[str, Callable[..., Tensor]] = {
            "torch._utils._rebuild_tensor": self.dense,
            "torch._utils._rebuild_tensor_v2": self.dense,
            "torch._utils._rebuild_tensor_v3": self.dense_v3,
            "torch._utils._rebuild_qtensor": self.quantised,
            "torch._utils._rebuild_sparse_tensor": self.sparse,
            "torch._utils._rebuild_meta_tensor_no_storage": self.meta,
            "torch._utils._rebuild_wrapper_subclass": self.subclass,
        }

    def tensor(self, node: Any) -> Tensor | None:
        """The tensor that a node stands for, without a name; None if it is something else."""
        if type(node) is Tensor:
            return node
        if type(node) is Persistent:
            return self.whole_storage(node)
        if type(node) is not Call or type(node.function) is not Global:
            return None
        name = node.function.name
        if maker := self.makers.get(name):
            return maker(*node.arguments)
        if name in TYPED:
            return self.tensor(Call(node.arguments[0], node.arguments[2]))
        if name in arrays.RECONSTRUCT or name in arrays.FROM_BUFFER:
            return arrays.rebuild_array(node, self.where)
        if name in _WRAPPERS:  # before 0.4, the tensor came first in the state
            in_state = type(node.state) is tuple and type(node.state[0]) is Call
            return self.tensor(node.state[0] if in_state else (*node.arguments, None)[0])
        if name.startswith("torch.") and name.endswith("Tensor") and type(node.state) is tuple:
            return self.dense(*node.state)
        return None

    def required(self, node: Any) -> Tensor:
        if (tensor := self.tensor(node)) is None:
            raise ValueError("a part of it is not a tensor")
        return tensor

    def whole_storage(self, reference: Persistent) -> Tensor | None:
        if type(reference.id) is not tuple or reference.id[:1] != ("storage",):
            return None
        view = reference.id[5] if len(reference.id) > 5 else None
        return self.dense(reference, 0, (view[2] if view else reference.id[4],), (1,))

    def dense(
        self,
        storage: Any,
        first: Any,
        shape: Any,
        strides: Any,
        _requires_grad: Any = None,
        _hooks: Any = None,
        bits: Any = None,
        dtype: str | None = None,
    ) -> Tensor:
        if storage is None:  # an empty tensor, before 0.4
            return Tensor("", "float32", (0,), Memory(b""))
        storage, source, start, size = self.storage(storage)
        dtype = dtype or storage_dtype(storage.id[1].attribute)
        if len(storage.id) > 5 and storage.id[5]:  # a storage that is itself a view
            first += storage.id[5][1]
        shape, strides = checked_shape(shape), checked_shape(strides)
        reach, row_major = _reach(shape, strides)
        item = stored_size(dtype)
        if type(first) is not int or first < 0:
            raise ValueError("its offset is malformed")
        if reach and (first + reach) * item > size and not self.fits_packed(dtype, first, reach, row_major, size):
            raise ValueError("it reaches past the end of its storage")
        tensor = Tensor("", dtype, shape, source, start + first * item)
        if row_major and bits is None and not self.big_endian and dtype in _ORDINARY:
            return tensor
        return self.resolved(tensor, strides, fields(bits))

    def storage(self, node: Any) -> tuple[Persistent, Source, int, int]:
        """The reference that a node stands for, and where its bytes are and how many."""
        locate = self.locate
        if type(node) is Call and node.name == FROM_BYTES:  # plain pickling puts a whole legacy file in here
            if id(node) not in self.inlined:
                self.inlined[id(node)] = node, LegacyStream(*arrays.span_of(node.arguments[0], self.where), self.where)
            stream = self.inlined[id(node)][1]
            node, locate = stream.value(), stream.locate
        key, size = storage_bytes(node)
        return node, *locate(key, size), size

    @staticmethod
    def fits_packed(dtype: str, first: int, reach: int, row_major: bool, size: int) -> bool:
        return dtype in ("quint4x2", "quint2x4") and row_major and not first and byte_count(dtype, reach) <= size

    def resolved(self, tensor: Tensor, strides: tuple[int, ...], bits: dict[str, Any]) -> Tensor:
        if tensor.dtype == PAIRED_FLOAT4:
            pairs = ops.view(structs.replace(tensor, dtype="uint8"), 0, tensor.shape, strides)
            shape = (*pairs.shape[:-1], 2 * math.prod(pairs.shape[-1:]))
            return decoding.with_decoding(structs.replace(pairs, dtype="float4_e2m1fn", shape=shape))
        if not item_size(tensor.dtype):
            if not ops.is_row_major(tensor.shape, strides):
                raise ValueError("it is a view of packed values")
            return tensor
        tensor = ops.view(tensor, 0, tensor.shape, strides)
        if self.big_endian:
            tensor = decoding.from_big_endian(tensor)
        return decoding.signed(decoding.with_decoding(tensor), bool(bits.get("conj")), bool(bits.get("neg")))

    def dense_v3(self, *arguments: Any) -> Tensor:
        storage, first, shape, strides, _, _, dtype, *bits = arguments
        return self.dense(storage, first, shape, strides, None, None, (*bits, None)[0], known_dtype(dtype.attribute))

    def quantised(self, storage: Any, first: Any, shape: Any, strides: Any, parameters: Any, *_: Any) -> Tensor:
        _, scale, zero_point, *axis = parameters
        stored = self.dense(storage, first, shape, strides)
        if DTYPES[stored.dtype].kind != "quantised" or (axis and not 0 <= axis[0] < len(stored.shape)):
            raise ValueError("its quantisation is malformed")
        return decoding.quantised(stored, self.numbers(scale), self.numbers(zero_point), (*axis, None)[0])

    def numbers(self, node: Any) -> Tensor:
        if type(node) is Call:
            return self.required(node)
        listed = node if type(node) in (list, tuple) else [node]
        return Tensor("", "float64", (len(listed),), Memory(struct.pack(f"<{len(listed)}d", *listed)))

    def sparse(self, layout: Any, data: Any) -> Tensor:
        from tensorloupe.engine.readers.common import sparse

        name = (layout.arguments[0] if type(layout) is Call else layout.name).removeprefix("torch.sparse_")
        if name == "coo":
            return sparse.from_coordinates(self.required(data[0]), self.required(data[1]), checked_shape(data[2]))
        compressed, plain, values = map(self.required, data[:3])
        return sparse.from_compressed(name, compressed, plain, values, checked_shape(data[3]))

    def meta(self, dtype: Any, shape: Any, *_: Any) -> Tensor:
        cause = "it has tensors that were saved on the meta device, which have no values."
        remedy = "Save the model again with its weights loaded, or leave those tensors out."
        return _without_values(dtype, shape, Missing(cause, remedy, self.where))

    def subclass(self, kind: Any, dtype: Any, shape: Any, *_: Any) -> Tensor:
        if kind.attribute in ("DTensor", "ShardedTensor"):
            cause = f"it holds only one rank's piece of each {kind.attribute}."
            return _without_values(dtype, shape, SpreadOverRanks(cause, GATHER, self.where))
        cause = f"only the code of {kind.name} could compute the values of its tensors."
        remedy = "Save them as plain tensors with that library, or leave them out."
        return _without_values(dtype, shape, Missing(cause, remedy, self.where))


def _without_values(dtype: Any, shape: Any, source: Missing) -> Tensor:
    return Tensor("", dtype.attribute if dtype.attribute in DTYPES else "unknown", checked_shape(shape), source)


_ORDINARY = {name for name, dtype in DTYPES.items() if dtype.code and dtype.bits >= 8}
