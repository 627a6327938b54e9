"""Telling which parameter each of an optimiser's numbered states belongs to, where that can be told."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Shape, Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import natural
from tensorloupe.engine.weights.layer_numbers import LAYER_NUMBER

_SLOT = re.compile(r"(?P<optimiser>(?:.*\.)?)state\.(?P<number>[0-9]{1,9})\.(?P<slot>\w+)")
_PARAMETER_SHAPED = ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum")


def name_states(checkpoint: Checkpoint, parameters: Sequence[Tensor], is_order_known: bool) -> dict[str, str]:
    """Return a name such as `optimiser.exp_avg.head.weight` for each state whose parameter is certain.

    Args:
        checkpoint: It holds the state of one or more of torch's optimisers.
        parameters: The model's parameters, with tied ones once.
        is_order_known: Whether those are in the order in which the model registered them, as a pickle keeps it.
    """
    slots: dict[str, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    for tensor in jobs.paced(checkpoint.tensors.values()):
        if tensor.role == "optimiser" and (match := _SLOT.fullmatch(tensor.name)):
            slots[match["optimiser"]][int(match["number"])][match["slot"]] = tensor
    names: dict[str, str] = {}
    for optimiser, states in slots.items():
        groups = _groups(checkpoint, optimiser, "params")
        stated = _groups(checkpoint, optimiser, "param_names")
        if stated and list(map(len, stated)) == list(map(len, groups)):
            owners = {n: str(name) for pair in zip(groups, stated, strict=True) for n, name in zip(*pair, strict=True)}
        else:
            shapes = {number: _shape_of(state) for number, state in states.items()}
            owners = _by_shapes(groups, shapes, parameters, is_order_known)
        for number, state in states.items():
            if number in owners:
                names |= {tensor.name: f"optimiser.{slot}.{owners[number]}" for slot, tensor in state.items()}
    return names


def _groups(checkpoint: Checkpoint, optimiser: str, key: str) -> list[list[int]]:
    """Return one list of each of an optimiser's groups of parameters."""
    groups: list[list[int]] = []
    while isinstance(listed := checkpoint.plain_values.get(f"{optimiser}param_groups.{len(groups)}.{key}"), list):
        groups.append(listed)
    return groups


def _shape_of(state: dict[str, Tensor]) -> Shape | None:
    return next((state[slot].shape for slot in _PARAMETER_SHAPED if slot in state), None)


def _by_shapes(
    groups: list[list[int]], shapes: dict[int, Shape | None], parameters: Sequence[Tensor], is_order_known: bool
) -> dict[int, str]:
    """Pair the states of each shape with the parameters of that shape, if they are as many and their order is known."""
    names_by_shape = defaultdict(list)
    for parameter in jobs.paced(parameters):
        names_by_shape[parameter.shape].append(parameter.name)
    owners: dict[int, str] = {}
    for group in groups:
        numbers_by_shape = defaultdict(list)
        for number in group:
            if (shape := shapes.get(number)) is not None:
                numbers_by_shape[shape].append(number)
        sequence = [shape for number in group if (shape := shapes.get(number)) is not None]
        keeps_order = is_order_known and _is_subsequence(sequence, (parameter.shape for parameter in parameters))
        for shape, numbers in numbers_by_shape.items():
            names = names_by_shape[shape]
            if len(names) != len(numbers):
                continue
            if keeps_order:
                owners |= dict(zip(numbers, names, strict=True))
            elif len({LAYER_NUMBER.sub("#", name, count=1) for name in names}) == 1:  # Layers are registered in turn.
                owners |= dict(zip(numbers, sorted(names, key=natural), strict=True))
    return owners


def _is_subsequence(shapes: list[Shape], among: Iterable[Shape]) -> bool:
    remaining = iter(among)
    return all(shape in remaining for shape in shapes)
