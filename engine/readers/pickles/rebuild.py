"""The tensors that torch's rebuild functions would make, worked out from their arguments."""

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
from tensorloupe.engine.readers.pickles import arrays, paddle
from tensorloupe.engine.readers.pickles.legacy import LegacyStream
from tensorloupe.engine.readers.pickles.nodes import Call, Global, Persistent, checked_shape, fields, first_or_none
from tensorloupe.engine.readers.pickles.storages import (
    PAIRED_FLOAT4,
    Storage,
    is_storage,
    known_dtype,
    storage_of,
    stored_size,
)

# This takes a storage's key and its size in bytes, and returns its source and its offset there.
Locate = Callable[[str, int], tuple[Source, int]]

# The elements of these dtypes need no decoding.
_PLAIN_DTYPES = {name for name, dtype in DTYPES.items() if dtype.code and dtype.bits >= 8}

# Each of these takes a tensor first, and changes nothing that is stored.
_WRAPPERS = {
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_xla_tensor",
    "torch.nn.parameter.Parameter",
    "torch.autograd.variable.Variable",
}
# Plain pickling saves a storage as a call of this on a whole file of the legacy format.
FROM_BYTES = "torch.storage._load_from_bytes"
# These rebuild a tensor subclass from a function, the class, the function's arguments and the object's state.
FROM_TYPE = {
    f"torch.{module}._rebuild_from_type{version}" for module in ("_tensor", "tensor") for version in ("", "_v2")
}
# These rebuild one of JAX's arrays from the function, the arguments and the state of one of NumPy's.
FROM_JAX = {"jax._src.array._reconstruct_array", "jax._src.device_array.reconstruct_device_array"}


def jax_inner_call(arguments: tuple[Any, ...]) -> Call:
    """Return the call that one of `FROM_JAX` makes of its arguments."""
    function, inner_arguments, state, _ = arguments
    return Call(function, inner_arguments, state=state)


@lru_cache(maxsize=4096)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, bool]:
    """Return how many elements of its storage a view spans, and whether it is row-major."""
    limits.check_elements(shape)
    return elements_spanned(shape, strides), ops.is_row_major(shape, strides)


def elements_spanned(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Return the number of a storage's elements from a view's first to its last."""
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else last + 1


def _no_storages(key: str, size: int) -> tuple[Source, int]:
    raise ValueError("its storage is not in this file")


class Rebuilder:
    """Turns the nodes of one file into nameless tensors. A malformed node raises one of `damage.MALFORMED`.

    Args:
        where: The file, for messages.
        locate: Finds the file's storages, if it has any.
        big_endian: Whether the storages are big-endian.
    """

    def __init__(self, where: str, locate: Locate = _no_storages, big_endian: bool = False) -> None:
        self.where = where
        self.locate = locate
        self.big_endian = big_endian
        self._inlined_files: dict[Call, LegacyStream] = {}  # A call is hashed by its identity.
        # Each of these methods takes the arguments of the torch function that it stands in for.
        self._rebuild_functions: dict[str, Callable[..., Tensor]] = {
            "torch._utils._rebuild_tensor": self.dense,
            "torch._utils._rebuild_tensor_v2": self.dense,
            "torch._utils._rebuild_tensor_v3": self._dense_v3,
            "torch._utils._rebuild_qtensor": self._quantised,
            "torch._utils._rebuild_sparse_tensor": self._sparse,
            "torch._utils._rebuild_meta_tensor_no_storage": self._meta,
            "torch._utils._rebuild_wrapper_subclass": self._subclass,
        }

    def tensor(self, node: Any) -> Tensor | None:
        """Return the tensor that a node stands for, or None if it is something else."""
        if type(node) is Tensor:
            return node
        if type(node) is Persistent:
            return self.referenced_tensor(node)
        if type(node) is not Call or type(node.function) is not Global:
            return None
        name = node.function.name
        if rebuild := self._rebuild_functions.get(name):
            return rebuild(*node.arguments)
        if name in FROM_TYPE:
            return self._of_type(node.arguments)
        if name in arrays.RECONSTRUCT or name in arrays.FROM_BUFFER:
            return arrays.rebuild_array(node, self.where)
        if name in FROM_JAX:
            return self.tensor(jax_inner_call(node.arguments))
        if array := paddle.array_in_pair(node):
            return paddle.as_meant(self.required_tensor(array))
        if name in _WRAPPERS:
            # Before torch 0.4, the tensor came first in the state.
            is_in_state = type(node.state) is tuple and type(node.state[0]) is Call
            return self.tensor(first_or_none(node.state if is_in_state else tuple(node.arguments)))
        if name.startswith("torch.") and name.endswith("Tensor") and type(node.state) is tuple:
            return self.dense(*node.state)
        return None

    def required_tensor(self, node: Any) -> Tensor:
        """Return the tensor that a node must stand for."""
        if (tensor := self.tensor(node)) is None:
            raise ValueError("a part of it is not a tensor")
        return tensor

    def referenced_tensor(self, reference: Persistent) -> Tensor | None:
        """Return a storage that was saved by itself as a vector, or None for any other reference."""
        if not is_storage(reference):
            return None
        storage = storage_of(reference)
        length = storage.count
        if storage.view:
            _, _, length = storage.view
        return self.dense(reference, 0, (length,), (1,))

    def dense(
        self,
        storage_node: Any,
        storage_offset: Any,
        shape: Any,
        strides: Any,
        _requires_grad: Any = None,
        _hooks: Any = None,
        metadata: Any = None,
        dtype: str | None = None,
    ) -> Tensor:
        """Return a strided view of a storage. `metadata` has the conj and neg bits, and `dtype` overrides its own."""
        if storage_node is None:  # Before torch 0.4, an empty tensor had no storage.
            return Tensor("", "float32", (0,), Memory(b""))
        storage, source, start = self._find_storage(storage_node)
        dtype = dtype or storage.dtype
        if storage.view:
            _, view_offset, _ = storage.view
            storage_offset += view_offset
        shape, strides = checked_shape(shape), checked_shape(strides)
        reach, is_row_major = _reach(shape, strides)
        element_size = stored_size(dtype)
        if type(storage_offset) is not int or storage_offset < 0:
            raise ValueError("its offset is malformed")
        if reach and (storage_offset + reach) * element_size > storage.size:
            # These dtypes pack several elements into the byte that torch counts for each.
            is_packed = dtype in ("quint4x2", "quint2x4") and is_row_major and storage_offset == 0
            if not is_packed or byte_count(dtype, reach) > storage.size:
                raise ValueError("it reaches past the end of its storage")
        tensor = Tensor("", dtype, shape, source, start + storage_offset * element_size)
        if is_row_major and metadata is None and not self.big_endian and dtype in _PLAIN_DTYPES:
            return tensor
        return self._resolved(tensor, strides, fields(metadata))

    def _find_storage(self, node: Any) -> tuple[Storage, Source, int]:
        """Return the storage that a node stands for, the source of its bytes, and their offset there."""
        locate = self.locate
        if type(node) is Call and node.name == FROM_BYTES:
            if node not in self._inlined_files:
                self._inlined_files[node] = LegacyStream(arrays.span_of(node.arguments[0], self.where), self.where)
            stream = self._inlined_files[node]
            node, locate = stream.value(), stream.locate
        storage = storage_of(node)
        source, start = locate(storage.key, storage.size)
        return storage, source, start

    def _resolved(self, tensor: Tensor, strides: tuple[int, ...], metadata: dict[str, Any]) -> Tensor:
        """Return a tensor with its strides, byte order, packing and conj and neg bits applied."""
        if tensor.dtype == PAIRED_FLOAT4:
            pairs = ops.view(structs.replace(tensor, dtype="uint8"), 0, tensor.shape, strides)
            pairs_in_row = pairs.shape[-1] if pairs.shape else 1
            shape = (*pairs.shape[:-1], 2 * pairs_in_row)
            return decoding.with_decoding(structs.replace(pairs, dtype="float4_e2m1fn", shape=shape))
        if not item_size(tensor.dtype):
            if not ops.is_row_major(tensor.shape, strides):
                raise ValueError("it is a view of packed values")
            return tensor
        tensor = ops.view(tensor, 0, tensor.shape, strides)
        if self.big_endian:
            tensor = decoding.from_big_endian(tensor)
        return decoding.signed(decoding.with_decoding(tensor), bool(metadata.get("conj")), bool(metadata.get("neg")))

    def _dense_v3(self, *arguments: Any) -> Tensor:
        storage, offset, shape, strides, _requires_grad, _hooks, dtype, *optional = arguments
        metadata = first_or_none(optional)
        return self.dense(storage, offset, shape, strides, metadata=metadata, dtype=known_dtype(dtype.attribute))

    def _quantised(self, storage: Any, offset: Any, shape: Any, strides: Any, parameters: Any, *_: Any) -> Tensor:
        _scheme, scale, zero_point, *axis = parameters
        stored = self.dense(storage, offset, shape, strides)
        if DTYPES[stored.dtype].kind != "quantised" or (axis and not 0 <= axis[0] < len(stored.shape)):
            raise ValueError("its quantisation is malformed")
        return decoding.quantised(stored, self._vector(scale), self._vector(zero_point), first_or_none(axis))

    def _vector(self, node: Any) -> Tensor:
        """Return a tensor for a node that is a tensor, a list of numbers or one number."""
        if type(node) is Call:
            return self.required_tensor(node)
        numbers = node if type(node) in (list, tuple) else [node]
        return Tensor("", "float64", (len(numbers),), Memory(struct.pack(f"<{len(numbers)}d", *numbers)))

    def _sparse(self, layout_node: Any, data: Any) -> Tensor:
        from tensorloupe.engine.readers.common import sparse

        layout = layout_node.arguments[0] if type(layout_node) is Call else layout_node.name
        layout = layout.removeprefix("torch.sparse_")
        if layout == "coo":
            indices, values, shape = data[:3]
            indices, values = self.required_tensor(indices), self.required_tensor(values)
            return sparse.from_coordinates(indices, values, checked_shape(shape))
        *parts, shape = data[:4]
        compressed, plain, values = map(self.required_tensor, parts)
        return sparse.from_compressed(layout, compressed, plain, values, checked_shape(shape))

    def _of_type(self, arguments: Any) -> Tensor | None:
        """Return the tensor that a function in `FROM_TYPE` makes. A distributed one has its values in its state."""
        tensor, subclass = self.tensor(inner_call(arguments)), arguments[1]
        from tensorloupe.engine.readers.pickles import rank_pieces

        if tensor and type(subclass) is Global and subclass.attribute in rank_pieces.CLASSES:
            return rank_pieces.with_piece(tensor, subclass.attribute, arguments[3], self.required_tensor, self.where)
        return tensor

    def _meta(self, dtype: Any, shape: Any, *_: Any) -> Tensor:
        cause = "it has tensors that were saved on the meta device, which have no values."
        remedy = "Save the model again with its weights loaded, or leave those tensors out."
        return _without_values(dtype, shape, Missing(cause, remedy, self.where))

    def _subclass(self, subclass: Any, dtype: Any, shape: Any, *_: Any) -> Tensor:
        cause = f"only the code of {subclass.name} could compute the values of its tensors."
        remedy = "Save them as plain tensors with that library, or leave them out."
        return _without_values(dtype, shape, Missing(cause, remedy, self.where))


def inner_call(arguments: Any) -> Call:
    """Return the call that a function in `FROM_TYPE` makes when it is given these arguments."""
    function, _subclass, inner_arguments = arguments[:3]
    return Call(function, inner_arguments)


def _without_values(dtype: Any, shape: Any, source: Missing) -> Tensor:
    return Tensor("", dtype.attribute if dtype.attribute in DTYPES else "unknown", checked_shape(shape), source)
