"""A model's repeated layers: the role that a tensor plays in each, and values plotted across them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import DOTTED_INDEX, INDEX

MOST_LINES = 12
_EXPERT = re.compile(r"(?<=experts\.)[0-9]+")
_STACK = re.compile(r"(\b|_)(layers?|blocks?|h|blk|encoders|experts|resblocks)\.$")


class Line(Struct, frozen=True):
    role: str
    layers: list[int]
    values: list[float]
    tensors: list[str]


def role_of(name: str) -> str:
    """The name without its layer's number, or its expert's."""
    return _EXPERT.sub("*", INDEX.sub("*", name, 1))


def across_layers(values: Mapping[str, float | None], sizes: Mapping[str, int]) -> list[Line]:
    """A line for each of the largest roles that occur in several layers; a layer's experts give their mean."""
    points: dict[str, dict[int, list[tuple[float, str]]]] = defaultdict(lambda: defaultdict(list))
    weight = Counter[str]()
    for name, value in jobs.paced(values.items()):
        if value is not None and abs(value) < 1e150 and (number := INDEX.search(name)):
            points[role := role_of(name)][int(number[0])].append((value, name))
            weight[role] += sizes[name]
    largest = [(role, size) for role, size in weight.most_common() if len(points[role]) > 1][:MOST_LINES]
    roles = sorted(role for role, size in largest if size * 100 >= largest[0][1])  # biases would only crowd the plot
    lines = []
    for role, label in zip(roles, _short(roles), strict=True):
        layers = sorted(points[role])
        found = [points[role][layer] for layer in layers]
        lines.append(
            Line(label, layers, [fmean(value for value, _ in each) for each in found], [each[0][1] for each in found])
        )
    return lines


def _short(roles: list[str]) -> list[str]:
    """As little of each as tells it from the others."""
    tails = [role.partition("*")[2].lstrip("._/").removesuffix(".weight") for role in roles]
    repeated = {tail for tail, count in Counter(tails).items() if count > 1 or not tail}
    return [
        role.removesuffix(".weight").replace(".*", "") if tail in repeated else tail
        for role, tail in zip(roles, tails, strict=True)
    ]


def gaps(tensors: Iterable[Tensor]) -> Iterator[tuple[str, list[int], str]]:
    """A stack's prefix, the numbers missing from it, and a tensor after the gap.

    An `nn.Sequential` skips the numbers of its activations, so only stacks of like layers count.
    """
    stacks: dict[str, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    for tensor in jobs.paced(tensors):
        name = tensor.name
        for number in DOTTED_INDEX.finditer(name):
            start, end = number.span()
            if end < len(name):
                stacks[name[:start]][int(number[0])][name[end + 1 :]] = tensor
    for prefix, members in jobs.paced(stacks.items()):
        numbers = sorted(members)
        steps = {after - before for before, after in pairwise(numbers)}
        if steps <= {1}:
            continue
        kinds = Counter(frozenset((name, t.shape) for name, t in member.items()) for member in members.values())
        is_nested = all("." in name or name not in ("weight", "bias") for member in members.values() for name in member)
        is_named = bool(_STACK.search(prefix))
        alike = len(kinds) == 1 or (is_named and is_nested and kinds.most_common(1)[0][1] * 2 >= len(numbers))
        if alike and (1 in steps or (is_named and is_nested and len(numbers) == 2)):
            missing = [n for before, after in pairwise(numbers) for n in range(before + 1, min(after, before + 1000))]
            after_gap = next(after for before, after in pairwise(numbers) if after - before > 1)
            yield prefix, missing, min(tensor.name for tensor in members[after_gap].values())
