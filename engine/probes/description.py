"""A plain description of a network that nothing names, from its layers' shapes."""

import re
from collections import Counter
from collections.abc import Iterable

from tensorloupe.engine.core.tensor import Shape
from tensorloupe.engine.probes.markers import NameIndex

_ATTENTION = r"\.(attn|attention|qkv|q\.proj|to\.q|in\.proj\.weight)\."


def describe(index: NameIndex) -> str | None:
    """Return words such as `Convolutional network, 23 layers, 3 channels in, 10 out`, or None if it is no network."""
    if ".weight.ih.l." in index.outline:
        return "Recurrent network"
    weights = Counter([shape for name, shape in index.shapes.items() if name.endswith("weight")])
    layers = Counter({shape: count for shape, count in weights.items() if 2 <= len(shape) <= 5 and all(shape)})
    if layers.total() < 2:
        return None
    if re.search(_ATTENTION, index.outline):
        return f"Network with attention, {layers.total():,} weight layers"
    is_convolutional = any(len(shape) > 2 for shape in layers)
    words = ["Convolutional network" if is_convolutional else "Fully connected network", f"{layers.total():,} layers"]
    has_a_table = "emb" in index.outline  # Its rows are no outputs.
    return ", ".join(words if has_a_table else words + _ends(list(layers), is_convolutional))


def _ends(layers: list[Shape], is_convolutional: bool) -> list[str]:
    """Return the widths that go in and come out, where one is made by no layer and one is taken by none."""
    made, taken = {shape[0] for shape in layers}, {shape[1] for shape in layers}
    first = [shape for shape in layers if (len(shape) > 2) == is_convolutional and shape[1] not in made]
    if len(first) > 1 and is_convolutional:  # A depthwise convolution shows one input channel, wherever it is.
        first = [shape for shape in first if shape[1] > 1]
    last = [shape for shape in layers if shape[0] not in taken]
    if any(len(shape) == 2 for shape in layers):  # The last convolution may be flattened into a wider layer.
        last = [shape for shape in last if len(shape) == 2]
    if first == last:  # That layer stands apart from the others.
        return []
    words = []
    if len(first) == 1:
        noun = (" channel" if first[0][1] == 1 else " channels") if is_convolutional else ""
        words.append(f"{first[0][1]:,}{noun} in")
    if len(last) == 1:
        words.append(f"{last[0][0]:,} out")
    return words


def of_optimiser(names: Iterable[str]) -> str:
    """Return a title for a file that holds only an optimiser's state, by the slots that it keeps for each parameter."""
    slots = {name.rpartition(".")[2] for name in names}
    kinds = {
        "exp_avg_sq": "Adam",
        "exp_avg_sq_row": "Adafactor",
        "momentum_buffer": "momentum",
        "state1": "bitsandbytes",
    }
    kind = next((kind for slot, kind in kinds.items() if slot in slots), None)
    return f"Optimiser state ({kind})" if kind else "Optimiser state"
