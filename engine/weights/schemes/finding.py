"""Finding the tensors that make one quantised weight by their names, and putting them together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.packing import Packing
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import shorten
from tensorloupe.engine.weights.quantisation import holds_codes
from tensorloupe.engine.weights.schemes import (
    awq,
    bitsandbytes,
    compressed_tensors,
    float4,
    gptq,
    mlx,
    named_only,
    scaled,
    torchao,
)
from tensorloupe.engine.weights.schemes.forms import Forms
from tensorloupe.engine.weights.schemes.layout import ACTIVATION_PARTS, Group, Layout, Undecodable

# Where two layouts fit the same codes, the earlier one has them.
_SCHEMES = (gptq, awq, bitsandbytes, compressed_tensors, float4, mlx, scaled, torchao, named_only)
LAYOUTS: list[Layout] = [layout for scheme in _SCHEMES for layout in scheme.LAYOUTS]
# This has been divided out of the weight, and multiplies the inputs instead.
_SMOOTHING = "pre_quant_scale"
_WEIGHT_ENDINGS = ("weight", "weight_packed")
_WRAPPERS = ("", ".tensor_impl")
_USE_ITS_LIBRARY = "Dequantise it with the library that wrote it."


def groups_by_name(tensors: Mapping[str, Tensor]) -> list[Group]:
    """Return the groups that the tensors' names show. Nothing is read."""
    by_last_segment = defaultdict(list)
    for name in jobs.paced(tensors):
        by_last_segment[name.rpartition(".")[2]].append(name)
    last_segments = "\n".join([*by_last_segment, ""])
    groups: dict[str, Group] = {}
    for layout in LAYOUTS:
        # A model uses few of a layout's endings, so the others need not be looked up for each weight.
        endings = [ending for ending in _endings(layout) if ending.rpartition(".")[2] + "\n" in last_segments]
        for stem in jobs.paced(_stems(layout, by_last_segment)):
            codes = tensors.get(stem + layout.codes)
            if codes is None or (layout.dtypes and codes.dtype not in layout.dtypes):
                continue
            if not (codes.coding or codes.name in groups):
                parts = {ending: tensors[stem + ending] for ending in endings if stem + ending in tensors}
                groups[codes.name] = Group(
                    layout.scheme, stem + layout.weight, parts, layout.decode, shares_its_form=True
                )
    return list(groups.values())


def _stems(layout: Layout, by_last_segment: Mapping[str, Sequence[str]]) -> list[str]:
    """Return what comes before each of a layout's marks."""
    stems = []
    for mark in layout.marks:
        last = mark.rpartition(".")[2]
        # A mark is whole segments, unless it continues the weight's own name.
        segments = [last] if layout.weight or "." in mark else [key for key in by_last_segment if key.endswith(mark)]
        names = (name for segment in segments for name in by_last_segment.get(segment, ()))
        stems += [name.removesuffix(mark) for name in names if name.endswith(mark)]
    return stems


def _endings(layout: Layout) -> tuple[str, ...]:
    """Return the endings of all the parts that a weight may have, with that of the codes first."""
    of_its_layer = (*ACTIVATION_PARTS, _SMOOTHING) if layout.weight else ()
    return layout.codes, *layout.marks, *layout.others, *of_its_layer


def lone_codes(tensors: Iterable[Tensor], settings: Mapping[str, Any]) -> list[Group]:
    """Return the weights that hold codes although no layout claims them, in a model whose config says it is quantised.

    Their scheme is new to us or their scales are lost. Either way, the codes are not their values.
    """
    if not ("quant_method" in settings or "bits" in settings):
        return []
    scheme = f"{shorten(str(settings.get('quant_method', 'codes')), 30)} without known scales"
    codes = (tensor for tensor in jobs.paced(tensors) if tensor.name.endswith(_WEIGHT_ENDINGS) and holds_codes(tensor))
    return [Group(scheme, tensor.name, {"codes": tensor}, None) for tensor in codes]


def weight_of(group: Group, path: str, forms: Forms) -> Tensor:
    """Return a group as one lazy float32 tensor. If it cannot be decoded, reading it says why.

    Args:
        group: The stored tensors.
        path: The layer's name inside its model, by which a config may refer to it.
        forms: The decoder for that model.
    """
    # A tensor subclass is listed beside its attributes, and stores nothing itself.
    parts = tuple([part for ending, part in group.parts.items() if not (ending in _WRAPPERS and part.missing)])
    owner = group.parts.get("", group.codes)
    scheme, shape = group.scheme, None
    try:
        decoded = forms.decoded(group, path)
        if _SMOOTHING in group.parts:
            raise Undecodable(f"{decoded.scheme} with smoothed inputs", decoded.values.shape)
    except Undecodable as layout:
        scheme, shape = layout.scheme, layout.shape
        missing = Missing(f"It is stored as {scheme}, which Tensorloupe cannot decode.", _USE_ITS_LIBRARY)
    except ValueError as fault:
        missing = Missing(f"It is named like {scheme}, but cannot be decoded: {fault}.", _USE_ITS_LIBRARY)
    except TensorloupeError as error:
        missing = Missing.from_error(error)
    else:
        values = decoded.values
        activations = tuple([part for ending, part in group.parts.items() if ending in ACTIVATION_PARTS])
        facts = decoded.scales, decoded.has_signed_scales, decoded.assumption, activations
        packing = Packing(values.source, decoded.scheme, parts, *facts)
        return Tensor(group.name, "float32", values.shape, packing, values.offset, owner.path, owner.role)
    return Tensor(
        group.name, "float32", shape or owner.shape, Packing(missing, scheme, parts), 0, owner.path, owner.role
    )
