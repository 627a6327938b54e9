"""Spelling a link's operations as recipe text that also suits a model of other sizes.

Each number among the arguments becomes an expression of shapes and fields where the example shows what it means. Where
it does not, as when two sizes happen to be equal, a `require` is added that refuses a model in which it would matter.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from tensorloupe.engine.learn.links import Link, tensors_or_zeros
from tensorloupe.engine.learn.names import kind_of, module_of, role_of
from tensorloupe.engine.learn.operations import Operation, run
from tensorloupe.engine.learn.sizes import Sizes, is_shared_heads
from tensorloupe.engine.recipes.stacking import STACK, UNSTACK, stack, unstack
from tensorloupe.engine.support.text import shape_text

SLICE_CAPTURE = "e"  # the capture that numbers the slices of a stack
_FIRST_EXPERT = re.compile(r"experts?[./_]0")
_LEARN_AGAIN = "Learn the recipe from a pair with these sizes"
_KEEPS_ROWS = ("cast", "transpose")


def requirement(condition: str, reason: str) -> str:
    """Return the operation that refuses a model for which `condition` is false."""
    return f"require({condition}, {f'{reason}. {_LEARN_AGAIN}'!r})"


def spell_operations(link: Link, sizes: Sizes, by_source: Mapping[str, Link]) -> tuple[str, ...]:
    """Return the `do` of a link. `by_source` holds the links that are not constants, by their first source."""
    has_one_expert = _FIRST_EXPERT.search(" ".join(link.targets)) and not _FIRST_EXPERT.search(" ".join(link.sources))
    if not (link.operations or has_one_expert):
        return ()
    speller = _Speller(link, sizes, by_source)
    if has_one_expert and not link.stacking and not link.is_constant:
        speller.pin()
    return speller.spell()


class _Speller:
    """Follows one link's tensors through its operations, and spells each. Of a stack, it follows a slice."""

    def __init__(self, link: Link, sizes: Sizes, by_source: Mapping[str, Link]) -> None:
        self.link, self.sizes, self.by_source = link, sizes, by_source
        self.sources, self.targets = link.slice_names()
        self.names = (*self.sources, *self.targets)
        self.role = role_of(self.names)
        self.parts = max(len(self.sources), len(self.targets))  # that are joined or split
        # Only the fusing of grouped-query attention, by key and value head, reshapes with a -1.
        self.is_grouped = any(name == "reshape" and -1 in arguments for name, arguments in link.operations)
        self.tensors = tensors_or_zeros(link.sources[: len(self.sources)], sizes.tensors)
        self.texts: list[str] = []
        self.position = 0  # of the operation at hand
        self.start = 0, self.shape  # where in `texts` a whole input or a slice comes in, and its shape there

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first tensor before the operation at hand, which is a recipe's `shape`."""
        return self.tensors[0].shape

    def spell(self) -> tuple[str, ...]:
        """Return the text of each operation, with the requirements that it needs before it."""
        if self.link.absent:
            self._require_equal_parts()
        for position, current in enumerate(self.link.operations):
            self.position = position
            self.texts.append(self._text(current))
            if current.name == STACK:
                self.tensors = stack([self.tensors] * (len(self.link.sources) // len(self.sources)))
            elif current.name == UNSTACK:
                self.tensors = unstack(self.tensors)[0]
                self.start = len(self.texts), self.shape
            else:
                self.tensors = run((current,), self.tensors)
        return tuple(self.texts)

    def _require(self, condition: str, reason: str) -> None:
        if (text := requirement(condition, reason)) not in self.texts:
            self.texts.append(text)

    def pin(self) -> None:
        """Refuse any other sizes than the example's."""
        position, shape = self.start
        condition = " and ".join([f"shape == {list(shape)}", *self.sizes.unchanged_counts(self.role)])
        text = requirement(condition, f"the example, of {shape_text(shape)}, does not show how to convert other sizes")
        if text not in self.texts:
            self.texts.insert(position, text)

    def _pin_axis(self, axis: int) -> None:
        """Refuse any other length of one axis than the example's."""
        length = self.shape[axis]
        condition = " and ".join([f"shape[{axis}] == {length}", *self._unchanged_heads()])
        self._require(condition, f"the example shows this operation only for a length of {length}")

    def _unchanged_heads(self) -> list[str]:
        """Return the conditions that the head counts are the example's, if these tensors belong to attention."""
        return [] if self.role in ("mlp", "unknown") else self.sizes.unchanged_counts(self.role)

    def _require_equal_parts(self) -> None:
        if len({tensor.shape for tensor in self.tensors}) == 1:
            self._require("min(shapes) == max(shapes)", "they had equal shapes in the example")

    def _later_operations(self) -> list[str]:
        return [name for name, _ in self.link.operations[self.position + 1 :]]

    def _text(self, current: Operation) -> str:
        """Return the text of the operation at hand. Any requirement that it needs is added to `texts` first."""
        match current:
            case Operation("stack" | "unstack"):
                arguments = [repr(SLICE_CAPTURE)]
            case Operation("concat", (axis,)):
                arguments = self._concat(axis)
            case Operation("split", (parts, axis)):
                arguments = [self._equal_parts(parts, axis) if isinstance(parts, int) else self._parts(parts, axis)]
                if axis:
                    arguments.append(str(axis))
            case Operation("interleave" | "deinterleave", (parts, heads)):
                return self._interleave(current.name, parts, heads)
            case Operation("rotary_to_pairs" | "rotary_to_halves", (heads,)):
                arguments = [self._rotary_heads(heads)]
            case Operation("reshape", lengths):
                arguments = self._reshape(list(lengths))
            case Operation("constant", (shape, value, dtype)):
                arguments = [_listed([self._constant_length(length) for length in shape]), _number(value), repr(dtype)]
            case Operation("append", (shape, value)):
                arguments = [self._padding(shape), _number(value)]
            case _:
                arguments = [repr(argument) for argument in current.recipe_arguments()]
        return f"{current.name}({', '.join(arguments)})"

    def _head_keys(self, heads: int) -> list[str]:
        """Return the config's head counts that could apply to these tensors and have this value."""
        return [key for key in self.sizes.head_keys(self.role, self.names) if self.sizes.config[key] == heads]

    def _has_unknown_heads(self) -> bool:
        """Return whether these tensors may have heads, although the config counts none."""
        return self.role != "mlp" and not self.sizes.head_keys(self.role, self.names)

    def _heads(self, heads: int) -> str:
        """Return the field for a head count, which no shape shows."""
        if keys := self._head_keys(heads):
            return self.sizes.agreed("kv_heads" if all(map(is_shared_heads, keys)) else "heads", keys)
        return self._assumed("kv_heads" if self.role == "key or value" or self.is_grouped else "heads", heads)

    def _assumed(self, name: str, value: int) -> str:
        """Return a field that keeps the example's value for a size that nothing states."""
        source = next(name for name in self.link.sources if name not in self.link.absent)
        return self.sizes.assumed(name, value, source, self.role)

    def _concat(self, axis: int) -> list[str]:
        """Return the arguments of a join. If its rows are reordered afterwards, equal parts have to stay equal."""
        later = self._later_operations()
        on_this_slice = later[: later.index(STACK)] if STACK in later else later
        if any(name not in _KEEPS_ROWS for name in on_this_slice):
            self._require_equal_parts()
        return [str(axis)] if axis else []

    def _interleave(self, name: str, parts: int, heads: int) -> str:
        """Return an `interleave` or a `deinterleave`. Each is the other with its arguments swapped.

        So the example's values cannot tell which number counts the heads; the config and the number of parts have to.
        """
        is_reversed = False
        if self.parts == 1:
            is_reversed = bool(self._head_keys(parts)) and not self._head_keys(heads)
            if parts == heads or (self._head_keys(parts) and self._head_keys(heads)):
                self.pin()
        elif parts != self.parts:
            self.pin()
        elif parts == heads:  # The two directions are then the same, but a join interleaves and a split undoes it.
            name = "interleave" if len(self.sources) > 1 else "deinterleave"
        if is_reversed:
            name = "deinterleave" if name == "interleave" else "interleave"
            parts, heads = heads, parts
        if parts * heads == self.shape[0]:
            return f"{name}({parts}, shape[0] // {parts})"
        return f"{name}({parts}, {self._heads(heads)})"

    def _rotary_heads(self, heads: int) -> str:
        """Return the argument of a rotary permutation."""
        is_whole = heads == 1 and self.role == "mlp"  # such as gate and up rows that alternate
        text = "1" if is_whole else self._heads(heads)
        if self.shape[0] == 4 * heads:
            self._require(f"shape[0] == 4 * {text}", "heads of 4 rows, as in the example, hide the rotary direction")
        return text

    def _equal_parts(self, parts: int, axis: int) -> str:
        """Return the argument of a split into parts that were equal, checked against what else had their length."""
        length = self.shape[axis] // parts
        is_piece = "pick" in self._later_operations()
        if len({kind_of(name) for name in self.targets}) < len(self.targets):
            self.pin()  # The parts are numbered, so their count may change.
            return str(parts)
        if parts == 2 and not is_piece and self.role in ("mlp", "key or value"):
            return str(parts)
        roles = [role_of([name]) for name in self.targets]
        is_qkv = sorted(roles) == ["key or value", "key or value", "query"]
        is_plain = all(name in _KEEPS_ROWS for name, _ in self.link.operations[: self.position])
        if is_qkv and is_plain and (shares := self._head_shares([length] * 3, roles.index("query"), axis)):
            return shares
        other_axes = [f"shape[{other}]" for other, size in enumerate(self.shape) if size == length and other != axis]
        if like := other_axes or self.sizes.stating(length, self.sources[0]):
            reason = f"in the example it had {parts} equal parts, each as long as another axis of the model"
            self._require(f"shape[{axis}] / {parts} in {_listed(like)}", reason)
        elif is_piece or is_qkv:
            self._pin_axis(axis)
        return str(parts)

    def _head_shares(self, lengths: Sequence[int], query: int, axis: int) -> str | None:
        """Return the lengths of q, k and v by the config's head counts, if those explain them."""
        others = {length for position, length in enumerate(lengths) if position != query}
        if len(lengths) != 3 or len(others) != 1 or self.role == "mlp":
            return None
        config, keys = self.sizes.config, self.sizes.head_keys("attention", self.names)
        pairs = [
            (heads, shared)
            for heads in keys
            for shared in keys
            if is_shared_heads(shared) and not is_shared_heads(heads)
            if lengths[query] * config[shared] == min(others) * config[heads] > 0
        ]
        if not pairs:
            return None
        q = self.sizes.agreed("heads", sorted({heads for heads, _ in pairs}))
        kv = self.sizes.agreed("kv_heads", sorted({shared for _, shared in pairs}))
        return _listed([f"shape[{axis}] * {q if n == query else kv} / ({q} + 2 * {kv})" for n in range(3)])

    def _parts(self, lengths: Sequence[int], axis: int) -> str:
        """Return the argument of a split into unequal parts. One length may be whatever the others leave."""
        if shares := self._head_shares(lengths, lengths.index(max(lengths)), axis):
            return shares
        stated = {length: self.sizes.stating(length, self.sources[0]) for length in lengths}
        unknown = [length for length, expressions in stated.items() if not expressions]
        if len(unknown) > 1 or self.is_grouped:
            self._pin_axis(axis)
            return str(list(lengths))
        texts = {length: self.sizes.agreed("length", found) for length, found in stated.items() if found}
        for length in unknown:
            rest = " - ".join([f"shape[{axis}]", *(texts[other] for other in lengths if other != length)])
            texts[length] = rest if lengths.count(length) == 1 else f"({rest}) / {lengths.count(length)}"
        return _listed([texts[length] for length in lengths])

    def _padding(self, lengths: Sequence[int]) -> str:
        """Return the shape of some padding, which is fixed only along the axis that it lengthens."""
        concat = self.link.operations[self.position + 1]
        (padded,) = concat.arguments
        self._pin_axis(padded)
        return _listed([str(length) if axis == padded else f"shape[{axis}]" for axis, length in enumerate(lengths)])

    def _constant_length(self, length: int) -> str:
        """Return one length of a new constant: from the weight of its module if it has one, else from the model."""
        if length == 1:
            return "1"
        sibling = self.by_source.get(self.sources[0])
        module = module_of(self.targets[0])
        if module and sibling and any(module_of(name) == module for name in sibling.targets):
            if joined := self._joined_length(sibling, length):
                return joined
            if own_axes := [f"shape[{axis}]" for axis, size in enumerate(self.shape) if size == length]:
                if len(own_axes) > 1:
                    self._require(
                        " == ".join(own_axes), "it was square in the example, which hides the constant's length"
                    )
                return own_axes[0]
        expressions = self.sizes.stating(length, self.sources[0]) + self._head_keys(length)
        return self.sizes.agreed("length", expressions) if expressions else self._assumed("length", length)

    def _joined_length(self, sibling: Link, length: int) -> str | None:
        """Return `length` as the sum of the parts that `sibling` joins, if it is that."""
        axes = _joined_axes(sibling.operations)
        if not axes or sibling.stacking or len(sibling.sources) > 4:
            return None
        terms = [term for name in sibling.sources if (term := self.sizes.axis(name, axes[0]))]
        if len(terms) < len(sibling.sources):
            return None
        is_sum = sum(self.sizes.tensors[name].shape[axes[0]] for name in sibling.sources) == length
        return self.sizes.agreed("length", [" + ".join(terms)]) if is_sum else None

    def _reshape(self, lengths: list[int]) -> list[str]:
        """Return the arguments of a reshape, each in terms of the old axes that its values come from."""
        if -1 in lengths:  # Grouped-query attention: the rows of each tensor, into groups of heads or out of them.
            rows = lengths.index(-1)
            kept = range(len(self.shape) - len(lengths[rows + 1 :]), len(self.shape))
            return [*map(self._heads, lengths[:rows]), "-1", *(f"shape[{axis}]" for axis in kept)]
        has_new_inner_axis = any(length == 1 and math.prod(lengths[axis:]) > 1 for axis, length in enumerate(lengths))
        if has_new_inner_axis and self.role != "unknown" and self._has_unknown_heads():
            self.pin()  # It may be a single head.
        texts = ["1"] * len(lengths)
        for old, new in _aligned(self.shape, lengths):
            whole = " * ".join(f"shape[{axis}]" for axis in old)
            factors = self._factors(old, {axis: lengths[axis] for axis in new}) if len(new) > 1 else {}
            for axis in new:
                texts[axis] = factors.get(axis) or " // ".join([whole, *factors.values()])
        return texts

    def _factors(self, old: list[int], lengths: dict[int, int]) -> dict[int, str]:
        """Return the text for the new axes that the `old` are cut into. One may be left out, to take the rest."""
        if (counted := self._unstacked_axis()) in lengths:
            slices = lengths[counted]
            name = "experts" if self.role == "mlp" else "slices"
            counts = self.sizes.counting(slices, self.targets)
            return {counted: self.sizes.agreed(name, counts) if counts else self._assumed(name, slices)}
        if self.is_grouped and len(lengths) == 2:
            groups = min(lengths)
            return {groups: self._heads(lengths[groups])}
        if len(set(lengths.values())) < len(lengths):
            self.pin()
            return {axis: str(length) for axis, length in lengths.items()}
        return self._distinct_factors(old, lengths)

    def _distinct_factors(self, old: list[int], lengths: dict[int, int]) -> dict[int, str]:
        """Return `_factors` for new axes of different lengths, each taken as the parts, the heads or another size."""
        joined = _joined_axes(self.link.operations[: self.position])
        texts = {}
        for axis, length in lengths.items():
            if length == self.parts and (not joined or joined[0] in old):
                texts[axis] = str(length)
                is_surely_parts = joined == old[:1] and axis == min(lengths)
                if not is_surely_parts and (self._head_keys(length) or self._has_unknown_heads()):
                    self.pin()
            elif self._head_keys(length) and self.role != "unknown":
                texts[axis] = self._heads(length)
        unknown = sorted(lengths.keys() - texts.keys(), key=lengths.__getitem__)
        if len(unknown) > 1 and self.role in ("mlp", "unknown"):
            for axis in unknown:
                if stated := self.sizes.stating(lengths[axis], self.sources[0]) + self._head_keys(lengths[axis]):
                    texts[axis] = self.sizes.agreed("length", stated)
            unknown = [axis for axis in unknown if axis not in texts]
        # The longest of the unknown axes takes the rest.
        return texts | {axis: self._assumed("length", lengths[axis]) for axis in unknown[:-1]}

    def _unstacked_axis(self) -> int | None:
        """Return the axis of the reshape at hand that is about to be unstacked, if one is."""
        match self.link.operations[self.position + 1 :]:
            case (Operation("unstack"), *_):
                return 0
            case (Operation("permute", (int(axis), *_)), Operation("unstack"), *_):
                return axis
        return None


def _joined_axes(operations: Sequence[Operation]) -> list[int]:
    """Return the axis of each `concat` among the operations."""
    return [axis for name, arguments in operations if name == "concat" for axis in arguments]


def _aligned(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the shortest runs of old and of new axes that hold the same values. Axes of length 1 are in none."""
    old_axes, new_axes = ([axis for axis, length in enumerate(shape) if length != 1] for shape in (old, new))
    while old_axes and new_axes:
        old_run, new_run = [old_axes.pop(0)], [new_axes.pop(0)]
        while excess := math.prod(old[axis] for axis in old_run) - math.prod(new[axis] for axis in new_run):
            if excess > 0:
                new_run.append(new_axes.pop(0))
            else:
                old_run.append(old_axes.pop(0))
        yield old_run, new_run


def _listed(texts: Sequence[str]) -> str:
    return f"[{', '.join(texts)}]"


def _number(value: float) -> str:
    """Return a number as an expression. Those have no name for infinity, but 1e999 overflows to it."""
    return repr(value).removesuffix(".0").replace("inf", "1e999")
