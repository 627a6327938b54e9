"""The weights of an ML Program's `constexpr_` operations: scaled, looked up in palettes, sparse, or all of those."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, item_size
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.spilled import PIECE, Spilled
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import codings, damage, decoding
from tensorloupe.engine.readers.common.graph_models import GraphModel
from tensorloupe.engine.readers.common.limits import checked_shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LONGEST_VECTOR = 256

Operands = Mapping[str, Tensor]


class Compression:
    """Lists each compressed weight of one function under the name of its result."""

    def __init__(self, model: GraphModel) -> None:
        self.model = model
        self._made: set[str] = set()
        self._taken: set[str] = set()
        self._unmasked: set[str] = set()  # These stand for the entries of a sparse weight, but are dense already.

    def add(self, kind: str, operands: Operands, outputs: Sequence[str]) -> None:
        name = outputs[-1]
        shape = checked_shape(self.model.types[outputs[0]].shape)  # type: ignore[arg-type]
        self._made.update(outputs)
        self._taken.update(part.name for part in operands.values() if part.name != name)
        match kind.removeprefix("constexpr_"):
            case "cast":
                weight = operands["source_val"]
            case "affine_dequantize":
                codes, axis = operands["quantized_data"], int(operands["axis"].item())
                scales, zeros = (codings.on_axis(operands[key], axis, codes) for key in ("scale", "zero_point"))
                weight = _scaled(codes, name, scales, zeros)
            case "blockwise_shift_scale":
                weight = _scaled(operands["data"], name, operands["scale"], operands.get("offset"))
            case "lut_to_dense":
                weight = _from_palette(operands["indices"], name, operands, shape)
            case "sparse_to_dense":
                weight = self._dense(operands["mask"], operands["nonzero_data"], shape)
            case "sparse_blockwise_shift_scale":
                codes = self._dense(operands["data_mask"], operands["nonzero_data"], shape)
                weight = _scaled(codes, name, operands["scale"], operands.get("offset"))
            case "lut_to_sparse" if operands["lut"].shape[-1] == 1:
                codes = self._dense(operands["indices_mask"], operands["indices_nonzero_data"], shape)
                weight = _from_palette(codes, name, operands, shape)
            case _:
                raise damage.Unsupported(f"its compression, {kind},")
        if len(outputs) == 2:
            self.model.add((operands.get("data_mask") or operands["indices_mask"]).named(outputs[0]))
            self._unmasked.add(name)
        self.model.add(weight if weight.coding and weight.name == name else _as_plain(weight, name))

    def _dense(self, mask: Tensor, entries: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Return a tensor that has the entries in turn where the mask is set, and zero elsewhere."""
        mask = _as_fields(mask, 1, shape).values
        if entries.name in self._unmasked:
            return ops.elementwise(_masked, [ops.reshape(entries, shape), mask], "float32")
        if DTYPES[entries.dtype].kind == "opaque":
            raise ValueError("its entries are not numbers")
        values = entries.values
        size = mask.count * item_size(values.dtype)
        source = _Scattered(mask.source, size, str(self.model.file.path), entries.name, mask, values)
        return Tensor(entries.name, values.dtype, shape, source)

    def drop_steps(self, used: Collection[str], outputs: Collection[str]) -> None:
        """Take off the list what is only a step on the way to another weight."""
        for name in self._made & self._taken:
            if name not in used and name not in outputs:
                self.model.tensors.pop(name, None)


def _as_plain(weight: Tensor, name: str) -> Tensor:
    return (weight.values if weight.coding else weight).named(name)


def _scaled(codes: Tensor, name: str, scales: Tensor, zeros: Tensor | None) -> Tensor:
    values = codings.scaled(codes, scales, zeros)
    return codings.coded(codes.named(name), values, "Core ML", [scales], [zeros, *_if_listed(codes, name)])


def _if_listed(codes: Tensor, name: str) -> list[Tensor]:
    """Return codes that are a constant of their own, without their bytes, so that the weight takes their place."""
    return [] if codes.name == name else [Tensor(codes.name, codes.dtype, (0,), codes.source)]


def _from_palette(codes: Tensor, name: str, operands: Operands, shape: tuple[int, ...]) -> Tensor:
    palettes = operands["lut"]
    if "shape" in operands:  # For iOS 16 the indices are plain bytes, and there is one palette.
        codes = _as_fields(codes, (palettes.count - 1).bit_length(), shape)
        values = codings.looked_up(codes, palettes)
    elif palettes.shape[-1] == 1:
        values = codings.looked_up(codes, palettes, palettes.shape[:-2])
    else:
        return _from_vectors(codes, palettes, int(operands["vector_axis"].item()), shape)
    return codings.coded(codes.named(name), values, "Core ML palette", others=[palettes, *_if_listed(codes, name)])


def _from_vectors(codes: Tensor, palettes: Tensor, axis: int, shape: tuple[int, ...]) -> Tensor:
    """Return a weight in which each index stands for several values that follow each other along an axis."""
    *outer, length = palettes.shape
    if length > _LONGEST_VECTOR:
        raise damage.Unsupported(f"a palette of vectors of {length}")
    after = axis % len(codes.shape) + 1
    parts = []
    for column in ops.split(palettes.values, -1, [1] * length):
        values = codings.looked_up(codes, column, tuple(outer[:-1]))
        parts.append(ops.reshape(values, (*codes.shape[:after], 1, *codes.shape[after:])))
    return ops.reshape(ops.concat(parts, after), shape)


def _as_fields(packed: Tensor, bits: int, shape: tuple[int, ...]) -> Tensor:
    """Return bytes as the unsigned fields that they hold."""
    fields = structs.replace(packed, dtype=f"uint{bits}", shape=shape, decoded=None)
    if fields.nbytes != packed.nbytes:
        raise ValueError("its indices do not fit its shape")
    return decoding.with_decoding(fields)


class _Scattered(Spilled, frozen=True, gc=False):
    mask: Tensor
    entries: Tensor

    def inputs(self) -> tuple[Source, ...]:
        return self.mask.source, self.entries.source

    def produce(self) -> Iterator[bytes]:
        import numpy as np

        taken = 0
        for start in range(0, self.mask.count, PIECE):
            places = np.flatnonzero(self.mask.flat(start, min(start + PIECE, self.mask.count)))
            if taken + len(places) > self.entries.count:
                raise self.damaged("it has fewer entries than its mask")
            entries = self.entries.flat(taken, taken + len(places))
            piece = np.zeros(min(PIECE, self.mask.count - start), entries.dtype)
            piece[places] = entries
            taken += len(places)
            yield piece.tobytes()


def _masked(values: "NDArray[Any]", mask: "NDArray[Any]") -> "NDArray[Any]":
    import numpy as np

    return np.where(mask, values, 0).astype(np.float32)
