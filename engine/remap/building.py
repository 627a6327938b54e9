"""Putting a checkpoint together from Python, a tensor or a layer at a time."""

import copy
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some
from tensorloupe.engine.weights.layer_numbers import PLAIN_PARAMETERS

if TYPE_CHECKING:
    import torch

_QUANTISED_ATTRIBUTES = ("qweight", "weight_packed", "weight_scale", "weight_scale_inv", "_packed_params")


class CheckpointBuilder:
    """Collects tensors under a prefix, to make a checkpoint that can be exported.

    The builders that `push` returns share one collection with this one, and any thread may add to it.
    """

    def __init__(self) -> None:
        self._path: tuple[str, ...] = ()
        self._tensors: dict[str, Tensor] = {}
        self._left_out: list[str] = []
        self._lock = threading.Lock()

    def push(self, prefix: str | int) -> "CheckpointBuilder":
        """Return a builder whose names start with one more segment. A blank `prefix` adds none."""
        child = copy.copy(self)
        child._path = (*self._path, str(prefix))
        return child

    def add(self, name: str, tensor: Any) -> None:
        """Add one tensor.

        Args:
            name: Its name, below this builder's prefix.
            tensor: A torch tensor or a NumPy array, which is copied now, or a `Tensor`, which is read on export.
        """
        self.extend([(name, tensor)])

    def extend(self, tensors: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """Add the tensors of a state dict or of (name, tensor) pairs. If any name is taken, none is added."""
        pairs = tensors.items() if isinstance(tensors, Mapping) else tensors
        new_tensors = [_as_tensor(self._name(name), tensor) for name, tensor in pairs]
        with self._lock:
            added: dict[str, Tensor] = {}
            for tensor in new_tensors:
                if tensor.name in self._tensors or tensor.name in added:
                    raise TensorloupeError(f"{tensor.name} is added twice.", "Give one of them another name or prefix.")
                added[tensor.name] = tensor
            self._tensors.update(added)

    def add_layer(self, layer: "torch.nn.Module") -> None:
        """Add a layer's weight and bias, and a batch norm's statistics. A quantised layer is left out whole."""
        if _is_quantised(layer):
            with self._lock:
                self._left_out.append(self._name("") or type(layer).__name__)
            return
        if others := [name for name in layer.state_dict() if name not in PLAIN_PARAMETERS]:
            raise TensorloupeError(
                f"{self._name('') or 'This'} is not a single layer: a {type(layer).__name__} also holds "
                f"{some(others)}.",
                "Add its layers one by one, or extend() with its state_dict().",
            )
        self.extend(layer.state_dict())

    @property
    def left_out(self) -> list[str]:
        """The names of the quantised layers that `add_layer` left out."""
        with self._lock:
            return sorted(self._left_out)

    def build(self, config: Mapping[str, Any] | None = None, metadata: Mapping[str, str] = {}) -> Remapped:
        """Return everything added so far, under any prefix, as a checkpoint.

        Args:
            config: The model's config, if it has one.
            metadata: Entries for the header of the export.

        Returns:
            The checkpoint. Its tensors are sorted by name, so their order does not depend on the threads.
        """
        with self._lock:
            tensors = dict(sorted(self._tensors.items()))
        left = self.left_out
        notes = (f"Left out {plural(len(left), 'quantised layer')}: {some(left)}.",) if left else ()
        return Remapped(
            path=DiskPath("<built>"),
            format="built",
            tensors=tensors,
            config=config,
            metadata=dict(metadata),
            notes=notes,
        )

    def _name(self, name: str) -> str:
        return ".".join(part for part in (*self._path, str(name)) if part.strip())


def _is_quantised(layer: "torch.nn.Module") -> bool:
    """Return whether a layer's weight is packed, scaled or wrapped, so that its state dict is not plain floats."""
    import torch

    weight = getattr(layer, "weight", None)
    if any(getattr(layer, name, None) is not None for name in _QUANTISED_ATTRIBUTES):
        return True
    if not isinstance(weight, torch.Tensor):
        return callable(weight) and not isinstance(weight, torch.nn.Module)  # In torch's own, it is a method.
    wrapped = hasattr(weight, "quant_state") or type(weight).__module__.startswith(("torchao", "optimum.quanto"))
    return wrapped or not (weight.is_floating_point() or weight.is_complex())


def _as_tensor(name: str, value: Any) -> Tensor:
    """Return a `Tensor` of this name for a torch tensor, a NumPy array or another `Tensor`."""
    if not name:
        raise TensorloupeError("A tensor needs a name.", "Give it one, or push a prefix.")
    if isinstance(value, Tensor):
        return structs.replace(value, name=name, path=(), role="weight")
    if is_torch := hasattr(value, "detach"):
        dtype = str(value.dtype).removeprefix("torch.")
    else:
        dtype = getattr(getattr(value, "dtype", None), "name", type(value).__name__)
    if dtype not in DTYPES or not DTYPES[dtype].code or DTYPES[dtype].bits < 8:
        raise TensorloupeError(
            f"{name}: safetensors cannot hold a {dtype}.", "Give a tensor or an array of plain numbers."
        )
    data = _torch_bytes(name, value) if is_torch else value.astype(value.dtype.newbyteorder("<")).tobytes()
    return Tensor(name, dtype, tuple(value.shape), Memory(data))


def _torch_bytes(name: str, value: "torch.Tensor") -> bytes:
    """Return a copy of a torch tensor's values in row-major order, whatever its device, strides or layout."""
    import torch

    if value.is_meta:
        raise TensorloupeError(f"{name}: a tensor on the meta device has no values.", "Load them first.")
    plain = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach().to_dense())
    return plain.reshape(-1).view(torch.uint8).numpy().tobytes()
