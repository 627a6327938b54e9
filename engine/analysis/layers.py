"""A model's repeated layers: the role that a tensor plays in each, and values plotted across them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import DOTTED_INDEX, INDEX
from tensorloupe.engine.weights.structure import CONSTANTS

MOST_LINES = 12
_EXPERT = re.compile(r"(?<=experts\.)[0-9]+")
_STACK = re.compile(r"(\b|_)(layers?|blocks?|h|blk|encoders|experts|resblocks)\.$")


class Line(Struct, frozen=True):
    """One role's value in each layer, with the name of a tensor that each point stands for."""

    role: str
    layers: list[int]
    values: list[float]
    tensors: list[str]
    count: int = 0  # This is the number of tensors in all its points.


class Gap(Struct, frozen=True):
    """The numbers that are missing from the stack of layers under `prefix`, and a tensor of the next layer."""

    prefix: str
    missing: list[int]
    next_tensor: str


class _Point(NamedTuple):
    value: float
    tensor: str


def role_of(name: str) -> str:
    """Return a tensor's name with `*` for the number of its layer, and of its expert."""
    return _EXPERT.sub("*", INDEX.sub("*", name, 1))


def across_layers(
    values: Mapping[str, float | None], sizes: Mapping[str, int], places: Mapping[str, str] = {}
) -> list[Line]:
    """Return a line for each of the largest roles that occur in several layers. A layer's experts give their mean.

    Roles that are 0 throughout are left out, unless all are: a change to the biases alone must not look like none.

    Args:
        values: The statistic to plot, by tensor.
        sizes: The size of each tensor, by which the roles are ranked.
        places: The names to go by for anonymous weights, whose own numbers are not those of layers.
    """
    points: dict[str, dict[int, list[_Point]]] = defaultdict(lambda: defaultdict(list))
    role_sizes = Counter[str]()
    for name, value in jobs.paced(values.items()):
        place = places.get(name, name)
        if value is None or place.startswith(CONSTANTS):
            continue
        if abs(value) < 1e150 and (number := INDEX.search(place)):
            role = role_of(place)
            points[role][int(number[0])].append(_Point(value, name))
            role_sizes[role] += sizes[name]
    repeated = [role for role, _ in role_sizes.most_common() if len(points[role]) > 1]
    telling = [role for role in repeated if any(point.value for point in chain(*points[role].values()))]
    largest = (telling or repeated)[:MOST_LINES]
    # Roles under a hundredth of the largest, such as biases, would only crowd the plot.
    roles = sorted(role for role in largest if role_sizes[role] * 100 >= role_sizes[largest[0]])
    return [_line(label, points[role]) for role, label in zip(roles, _labels(roles), strict=True)]


def _line(label: str, points: Mapping[int, list[_Point]]) -> Line:
    layers = sorted(points)
    means = [fmean(point.value for point in points[layer]) for layer in layers]
    return Line(label, layers, means, [points[layer][0].tensor for layer in layers], sum(map(len, points.values())))


def _labels(roles: list[str]) -> list[str]:
    """Return a short label for each role: what follows its layer's number, after what tells its stack from others."""
    stacks = [re.split(r"[./]", role.partition("*")[0]) for role in roles]
    shared = {segment for stack in stacks for segment in stack if all(segment in other for other in stacks)}
    labels = []
    for role, stack in zip(roles, stacks, strict=True):
        own = ".".join(segment for segment in stack if segment not in shared)
        tail = role.partition("*")[2].lstrip("._/").removesuffix(".weight")
        labels.append(f"{own} {tail}".strip())
    repeated = {label for label, count in Counter(labels).items() if count > 1 or not label}
    return [
        role.removesuffix(".weight").replace(".*", "") if label in repeated else label
        for role, label in zip(roles, labels, strict=True)
    ]


def gaps(tensors: Iterable[Tensor]) -> Iterator[Gap]:
    """Yield a gap for each stack of layers whose numbers are not consecutive."""
    # This has each tensor by a prefix, the number after that, and the rest of its name.
    stacks: dict[str, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    for tensor in jobs.paced(tensors):
        name = tensor.name
        for number in DOTTED_INDEX.finditer(name):
            start, end = number.span()
            if end < len(name):
                stacks[name[:start]][int(number[0])][name[end + 1 :]] = tensor
    for prefix, layers in jobs.paced(stacks.items()):
        jumps = [(before, after) for before, after in pairwise(sorted(layers)) if after - before > 1]
        if jumps and _should_be_consecutive(prefix, layers):
            missing = [number for before, after in jumps for number in range(before + 1, min(after, before + 1000))]
            _, after_first_gap = jumps[0]
            yield Gap(prefix, missing, min(tensor.name for tensor in layers[after_first_gap].values()))


def _should_be_consecutive(prefix: str, layers: Mapping[int, Mapping[str, Tensor]]) -> bool:
    """Return whether these are a stack of like layers, and not an `nn.Sequential`, which skips its activations."""
    forms = Counter(frozenset((name, tensor.shape) for name, tensor in layer.items()) for layer in layers.values())
    has_submodules = all(name not in ("weight", "bias") for layer in layers.values() for name in layer)
    is_named_as_stack = has_submodules and bool(_STACK.search(prefix))
    are_alike = len(forms) == 1 or (is_named_as_stack and max(forms.values()) * 2 >= len(layers))
    has_neighbours = any(number + 1 in layers for number in layers)
    return are_alike and (has_neighbours or (is_named_as_stack and len(layers) == 2))
