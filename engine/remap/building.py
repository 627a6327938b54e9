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

if TYPE_CHECKING:
    import torch

_OF_A_LAYER = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_PACKED = ("qweight", "weight_packed", "weight_scale", "weight_scale_inv", "_packed_params")


class CheckpointBuilder:
    """Collects tensors under a prefix. Those that `push` makes share one collection, and any thread may add to it."""

    def __init__(self) -> None:
        self._path: tuple[str, ...] = ()
        self._tensors: dict[str, Tensor] = {}
        self._left_out: list[str] = []
        self._lock = threading.Lock()

    def push(self, prefix: str | int) -> "CheckpointBuilder":
        """A builder one level down. A blank prefix adds no level."""
        child = copy.copy(self)
        child._path = (*self._path, str(prefix))
        return child

    def add(self, name: str, tensor: Any) -> None:
        """A torch tensor or a NumPy array, which is copied now, or a `Tensor`, which is read when it is exported."""
        self.extend([(name, tensor)])

    def extend(self, tensors: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """All of them, or none if a name is taken."""
        pairs = tensors.items() if isinstance(tensors, Mapping) else tensors
        described = [_described(self._name(name), tensor) for name, tensor in pairs]
        with self._lock:
            added: dict[str, Tensor] = {}
            for tensor in described:
                if tensor.name in self._tensors or tensor.name in added:
                    raise TensorloupeError(f"{tensor.name} is added twice. Give one of them another name or prefix.")
                added[tensor.name] = tensor
            self._tensors.update(added)

    def add_layer(self, layer: "torch.nn.Module") -> None:
        """Its weight and bias, and a batch norm's statistics. A quantised layer is left out, bias and all."""
        if _is_quantised(layer):
            with self._lock:
                self._left_out.append(self._name("") or type(layer).__name__)
            return
        if others := [name for name in layer.state_dict() if name not in _OF_A_LAYER]:
            raise TensorloupeError(
                f"{self._name('') or 'This'} is not a single layer: a {type(layer).__name__} also holds "
                f"{some(others)}. Add its layers one by one, or extend() with its state_dict()."
            )
        self.extend(layer.state_dict())

    @property
    def left_out(self) -> list[str]:
        """The quantised layers."""
        with self._lock:
            return sorted(self._left_out)

    def build(self, config: Mapping[str, Any] | None = None, metadata: Mapping[str, str] = {}) -> Remapped:
        """Everything added so far, under any prefix, in an order that does not depend on the threads."""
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
    import torch

    weight = getattr(layer, "weight", None)
    if any(getattr(layer, name, None) is not None for name in _PACKED):
        return True
    if not isinstance(weight, torch.Tensor):
        return callable(weight) and not isinstance(weight, torch.nn.Module)  # torch's own unpack it on a call
    wrapped = hasattr(weight, "quant_state") or type(weight).__module__.startswith(("torchao", "optimum.quanto"))
    return wrapped or not (weight.is_floating_point() or weight.is_complex())


def _described(name: str, value: Any) -> Tensor:
    if not name:
        raise TensorloupeError("A tensor needs a name. Give it one, or push a prefix.")
    if isinstance(value, Tensor):
        return structs.replace(value, name=name, path=(), role="weight")
    if is_torch := hasattr(value, "detach"):
        dtype = str(value.dtype).removeprefix("torch.")
    else:
        dtype = getattr(getattr(value, "dtype", None), "name", type(value).__name__)
    if dtype not in DTYPES or not DTYPES[dtype].code or DTYPES[dtype].bits < 8:
        raise TensorloupeError(
            f"{name}: safetensors cannot hold a {dtype}. Give a tensor or an array of plain numbers."
        )
    data = _torch_bytes(name, value) if is_torch else value.astype(value.dtype.newbyteorder("<")).tobytes()
    return Tensor(name, dtype, tuple(value.shape), Memory(data))


def _torch_bytes(name: str, value: "torch.Tensor") -> bytes:
    import torch

    if value.is_meta:
        raise TensorloupeError(f"{name}: a tensor on the meta device has no values. Load them first.")
    plain = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach().to_dense())
    return plain.reshape(-1).view(torch.uint8).numpy().tobytes()
