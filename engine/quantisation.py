"""Schemes that spread one quantised weight over a group of ordinary tensors."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from tensorloupe.engine import jobs
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.tensor import Tensor

# The endings of the tensors that go with a layer's packed weight.
_GPTQ = (".qzeros", ".scales", ".g_idx")
_BITSANDBYTES_4 = tuple(f".weight.{part}" for part in ("absmax", "quant_map", "nested_absmax", "nested_quant_map"))
_BITSANDBYTES_4 += (".weight.quant_state.bitsandbytes__nf4", ".weight.quant_state.bitsandbytes__fp4")
_SCALES: tuple[str, ...] = (
    ".weight_scale",
    ".weight_scale_inv",
    ".weight_scale_2",
    ".scale_weight",
    ".scale_input",
    ".input_scale",
)
_SCALES += (".weight_zero_point", ".weight_shape", ".comfy_quant")
_COMPANIONS = {
    ".qweight": _GPTQ,
    ".weight_packed": _SCALES,
    "_blocks": ("_scales",),
    ".weight": (*_BITSANDBYTES_4, ".SCB", ".weight_format", *_SCALES),
}
_ENDINGS = tuple({ending for endings in _COMPANIONS.values() for ending in endings})


class _QuantState(Struct):
    shape: tuple[int, ...]


class Group(Struct, frozen=True):
    scheme: str
    weight: Tensor
    companions: tuple[Tensor, ...]
    parameters: int  # unpacked

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weight that it stands for; 0 where the tensors do not show a length."""
        if self.parameters == self.weight.count:
            return self.weight.shape
        if self.weight.name.endswith(".qweight"):
            rows = next((t.shape[-1] for t in self.companions if t.name.endswith(".scales") and t.shape), 0)
            return rows, self.parameters // rows if rows else 0
        if state := next((t for t in self.companions if ".quant_state." in t.name and t.nbytes < 4096), None):
            with suppress(TensorloupeError, msgspec.DecodeError):
                return msgspec.json.decode(state.source.read(state.offset, state.nbytes), type=_QuantState).shape
        rows = 0 if self.scheme.startswith("bitsandbytes") else (*self.weight.shape, 0)[0]
        return rows, self.parameters // rows if rows else 0

    @property
    def names(self) -> list[str]:
        return [tensor.name for tensor in (self.weight, *self.companions)]


def find_groups(tensors: Mapping[str, Tensor]) -> list[Group]:
    candidates = [name for name in tensors if name.endswith(_ENDINGS)]
    stems = {name.removesuffix(end) for name in jobs.paced(candidates) for end in _ENDINGS if name.endswith(end)}
    groups = []
    for stem in jobs.paced(sorted(stems)):
        for ending, others in _COMPANIONS.items():
            parts = {other: tensors[stem + other] for other in others if stem + other in tensors}
            if parts and (weight := tensors.get(stem + ending)) and (read := _scheme(ending, weight, parts)):
                groups.append(Group(read[0], weight, tuple(parts.values()), read[1]))
    return groups


def _scheme(ending: str, weight: Tensor, parts: Mapping[str, Tensor]) -> tuple[str, int] | None:
    if ending == ".qweight":
        scales, zeros = parts.get(".scales"), parts.get(".qzeros")
        if not (scales and zeros and len(weight.shape) == len(scales.shape) == len(zeros.shape) == 2 and scales.count):
            return "packed integers", weight.count * 8
        bits = max(1, zeros.shape[1] * 32 // scales.shape[1])
        return f"{'GPTQ' if weight.shape[1] == scales.shape[1] else 'AWQ'} {bits}-bit", weight.count * 32 // bits
    if ending == ".weight_packed":
        return "compressed-tensors 4-bit", weight.nbytes * 2
    if ending == "_blocks":
        return ("MXFP4", weight.count * 2) if weight.dtype == "uint8" else None
    if ".weight.absmax" in parts:
        return f"bitsandbytes {'FP4' if any(name.endswith('fp4') for name in parts) else 'NF4'}", weight.nbytes * 2
    if ".SCB" in parts:
        return "bitsandbytes 8-bit", weight.count
    if weight.dtype.startswith("float8"):
        return "scaled FP8", weight.count
    return {"int8": ("scaled int8", weight.count), "uint8": ("NVFP4", weight.count * 2)}.get(weight.dtype)
