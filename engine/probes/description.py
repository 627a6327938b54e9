"""A plain description of a network that nothing names, from its layers' shapes."""

import math
import re
from collections.abc import Mapping

from tensorloupe.engine.probes.markers import NameIndex, Shape
from tensorloupe.engine.support import jobs

_ATTENTION = re.compile(r"\.(attn|attention|qkv|q\.proj|to\.q|in\.proj\.weight)\.")


def describe(index: NameIndex) -> str | None:
    """Return words such as `Convolutional network, 23 layers, 3 channels in, 10 out`, or None if it is no network."""
    if ".weight.ih.l." in index.outline:
        return "Recurrent network"
    layers = {name: shape for name, shape in jobs.paced(index.shapes.items()) if _is_layer(name, shape)}
    if len(layers) < 2:
        return None
    if _ATTENTION.search(index.outline):
        return f"Network with attention, {len(layers):,} weight layers"
    is_convolutional = any(len(shape) > 2 for shape in layers.values())
    words = ["Convolutional network" if is_convolutional else "Fully connected network", f"{len(layers):,} layers"]
    return ", ".join(words + _ends(layers, is_convolutional))


def _is_layer(name: str, shape: Shape) -> bool:
    return 2 <= len(shape) <= 5 and name.endswith("weight") and math.prod(shape) > 0


def _ends(layers: Mapping[str, Shape], is_convolutional: bool) -> list[str]:
    """Return the widths that go in and come out, where one is made by no layer and one is taken by none."""
    if any("emb" in name for name in layers):  # A table's rows are no outputs.
        return []
    made, taken = {shape[0] for shape in layers.values()}, {shape[1] for shape in layers.values()}
    first = [shape for shape in layers.values() if (len(shape) > 2) == is_convolutional and shape[1] not in made]
    if len(first) > 1 and is_convolutional:  # A depthwise convolution shows one input channel, wherever it is.
        first = [shape for shape in first if shape[1] > 1]
    last = [shape for shape in layers.values() if shape[0] not in taken]
    if any(len(shape) == 2 for shape in layers.values()):  # The last convolution may be flattened into a wider layer.
        last = [shape for shape in last if len(shape) == 2]
    words = []
    if len(first) == 1:
        noun = (" channel" if first[0][1] == 1 else " channels") if is_convolutional else ""
        words.append(f"{first[0][1]:,}{noun} in")
    if len(last) == 1:
        words.append(f"{last[0][0]:,} out")
    return words
