"""Turning the models that were built from varied configs into patterns of names and formulas for shapes."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations, permutations
from typing import NamedTuple

import building
import regression
from building import Shapes, Values
from varying import ClassVariations, NotLearnt, must_divide

from tensorloupe.engine.configs import formulas, stacks
from tensorloupe.engine.configs.formulas import Formula, Sizes, Term
from tensorloupe.engine.configs.rules import ModelClass, ShapeRules, Switch

MOST_SWITCHES = 8


class Outline(NamedTuple):
    """A model's tensors by pattern, and the length of each of its stacks."""

    shapes: Shapes
    lengths: dict[str, int]


def rules_of_class(variations: ClassVariations, headless: ClassVariations) -> list[ModelClass]:
    """Return a class's rules, for its names on disk and, if they differ, for those in memory."""
    joint = variations.joint_samples()
    spellings = ("on_disk", "in_memory") if variations.build.is_saved_differently else ("on_disk",)
    return [SpellingLearner(variations, spelling, joint).learn(headless) for spelling in spellings]


class SpellingLearner:
    """Turns the samples of a class into its rules, for one spelling of its names."""

    def __init__(self, owner: ClassVariations, spelling: str, joint: list[Values]) -> None:
        self.owner, self.spelling, self.joint = owner, spelling, joint
        # Sizes that happen to be equal by default can hide a tensor, so each one is varied from a joint sample.
        self.singles = {field: self._varied(joint[0], field) for field in owner.sizes}
        self.stacks = self._find_stacks()
        self.known: dict[tuple[int, ...], Formula] = {}  # Each formula so far, by its lengths in the joint samples.

    def _varied(self, values: Values, field: str) -> Values:
        value = values[field]
        is_count = field in self.owner.counts
        divided = [value // divisor for divisor in (2, 3, 5, 7) if value % divisor == 0]
        others = [value + 1] if is_count else [value * 11, value * 2, *divided]
        for other in sorted(others, key=lambda other: self._broken_divisions(values | {field: other})):
            is_general = is_count or all(values[size] != other for size in self.owner.sizes)
            if is_general and self.owner.build(values | {field: other}):
                return values | {field: other}
        raise NotLearnt(f"{field} cannot be varied alone")

    def _broken_divisions(self, values: Values) -> int:
        pairs = (pair for pair in permutations(self.owner.sizes, 2) if must_divide(*pair, self.owner.base))
        return sum(values[whole] % values[part] != 0 for part, whole in pairs)

    def _shapes(self, values: Values) -> Shapes | None:
        built = self.owner.build(values)
        return built and getattr(built, self.spelling)

    def _find_stacks(self) -> set[str]:
        """Return the patterns of the lists whose lengths vary, working from the outermost in."""
        found: set[str] = set()
        while True:
            numbers: list[dict[str, set[str]]] = []
            for values in (*self.joint, *self.singles.values()):
                numbers.append({})
                for name in self._shapes(values) or ():
                    parts = stacks.numbers_in(name, found)[0].split(".")
                    for position, part in enumerate(parts):
                        if part.isdigit() and (prefix := ".".join(parts[:position])) not in found:
                            numbers[-1].setdefault(prefix, set()).add(part)
            shared = set.intersection(*map(set, numbers))
            varying = {prefix for prefix in shared if any(each[prefix] != numbers[0][prefix] for each in numbers)}
            if not varying:
                return found
            found |= varying

    def _outline(self, values: Values) -> Outline:
        shapes = self._shapes(values)
        if shapes is None:
            raise NotLearnt("it cannot be built")
        by_pattern: Shapes = {}
        for name, shape in shapes.items():
            if by_pattern.setdefault(stacks.numbers_in(name, self.stacks)[0], shape) != shape:
                raise NotLearnt(f"its layers differ in the shape of {name}")
        lengths = stacks.lengths_of(shapes, self.stacks)
        if {name for pattern in by_pattern for name in stacks.names_of(pattern, lengths)} != shapes.keys():
            raise NotLearnt("its layers differ in their tensors")
        return Outline(by_pattern, lengths)

    def learn(self, headless: ClassVariations) -> ModelClass:
        samples = [*self.joint, *self.singles.values()]
        outlines = [self._outline(values) for values in samples]
        first = outlines[0]
        if any(each.shapes.keys() != first.shapes.keys() for each in outlines):
            raise NotLearnt("its tensors come and go with its sizes")
        shapes = {
            pattern: [self._formula([each.shapes[pattern][axis] for each in outlines]) for axis in range(len(shape))]
            for pattern, shape in first.shapes.items()
        }
        lengths = {stack: self._formula([each.lengths[stack] for each in outlines]) for stack in first.lengths}
        switches = [*self._equalities(shapes), *self._switches(shapes, first)]
        for switch in switches[MOST_SWITCHES:]:
            self.owner.fixed.add(switch.field)
        model = self.owner.build.model
        return ModelClass(
            type(model).__name__,
            shapes,
            lengths,
            tuple(switches[:MOST_SWITCHES]),
            {self._spelt(alias): self._spelt(saved) for alias, saved in self.owner.build.ties.items()},
            tuple(self._optional(shapes)),
            tuple(self._unused(headless)),
        )

    def _sizes_of(self, values: Values) -> Sizes:
        return {field: Fraction(values[field]) for field in self.owner.sizes}

    def _formula(self, lengths: list[int]) -> Formula:
        """Return the formula for a length, given its value in each joint sample and then with each field varied."""
        joint, singly = tuple(lengths[: len(self.joint)]), lengths[len(self.joint) :]
        fields = [field for field, length in zip(self.singles, singly, strict=True) if length != lengths[0]]
        formula = self.known.get(joint)
        if formula is None or set(formulas.fields_of(formula)) != set(fields):
            samples = [self._sizes_of(values) for values in (*self.joint, *self.singles.values())]
            formula = regression.find_formula(fields, samples, lengths)
        if formula is None:
            raise NotLearnt(f"no formula in {', '.join(fields)} gives {lengths[0]}")
        self.known[joint] = formula
        return formula

    def _equalities(self, shapes: ShapeRules) -> Iterator[Switch]:
        """Yield a switch for each pair of sizes whose being equal makes the projection between them vanish."""
        pairs = set()
        for axes in shapes.values():
            fields = [formula[0].powers[0][0] for formula in axes[:2] if _is_plain(formula)]
            pairs.update(combinations(sorted(set(fields)), 2))
        for pair in sorted(pairs):
            if any(re.search(r"vocab|labels|position|experts", field) for field in pair):
                continue
            for field, other in (pair, pair[::-1]):
                values = self.joint[0] | {field: self.joint[0][other]}
                if self._shapes(values):
                    patterns = self._outline(values).shapes
                    if patterns.keys() - shapes.keys():
                        raise NotLearnt(f"it has other tensors when {field} equals {other}")
                    if removed := [pattern for pattern in shapes if pattern not in patterns]:
                        yield Switch(field, equal_to=other, removed=tuple(removed))
                    break

    def _switches(self, shapes: ShapeRules, plain: Outline) -> Iterator[Switch]:
        for field, value in self.owner.toggles:
            try:
                outlines = [self._outline(values | {field: value}) for values in self.joint[:3]]
                if any(each.shapes.keys() != outlines[0].shapes.keys() for each in outlines):
                    raise NotLearnt("its tensors come and go with its sizes")
                if outlines[0].lengths != plain.lengths:
                    raise NotLearnt("it has other stacks")
                changed = {}
                for pattern, shape in outlines[0].shapes.items():
                    columns = [tuple(each.shapes[pattern][axis] for each in outlines) for axis in range(len(shape))]
                    axes = [self._familiar_formula(column) for column in columns]
                    if self._values_of(axes) != self._values_of(shapes.get(pattern)):
                        changed[pattern] = axes
                removed = tuple(pattern for pattern in shapes if pattern not in outlines[0].shapes)
                yield Switch(field, value, changed=changed, removed=removed)
            except NotLearnt:
                self.owner.fixed.add(field)

    def _values_of(self, axes: list[Formula] | None) -> list[list[Fraction]] | None:
        if axes is None:
            return None
        return [[formulas.evaluate(formula, self._sizes_of(values)) for values in self.joint] for formula in axes]

    def _familiar_formula(self, lengths: tuple[int, ...]) -> Formula:
        """Return a formula for a switch's tensor: 1, or a small multiple of a size or of a formula that is known."""
        if set(lengths) == {1}:
            return (Term(1),)
        plain = [(Term(1, 1, ((field, 1),)),) for field in self.owner.sizes]
        for factor in (1, 2, 3, 4):
            for formula in (*self.known.values(), *plain):
                values = (factor * formulas.evaluate(formula, self._sizes_of(each)) for each in self.joint)
                if all(value == length for value, length in zip(values, lengths, strict=False)):
                    return tuple(Term(factor * term.numerator, term.denominator, term.powers) for term in formula)
        raise NotLearnt("a switch brings a size of its own")

    def _spelt(self, name: str) -> str:
        """Return the name that a tensor in memory has in this spelling."""
        model = self.owner.build.model
        if self.spelling == "in_memory":
            return name
        [saved] = building.saved_names(model, {name: model.state_dict()[name]})
        return saved

    def _optional(self, shapes: ShapeRules) -> Iterator[str]:
        model = self.owner.build.model
        expressions = [*(model._keys_to_ignore_on_load_missing or ()), *(model._keys_to_ignore_on_save or ())]
        expressions += ["num_batches_tracked$", "^pooler[.]", "masked_spec_embed$"]
        return (pattern for pattern in shapes if any(re.search(each, pattern) for each in expressions))

    def _unused(self, headless: ClassVariations) -> Iterator[str]:
        """Yield expressions for what the class ignores: those it lists, its buffers, and a needless pooler."""
        model = self.owner.build.model
        yield from sorted(model._keys_to_ignore_on_load_unexpected or ())
        buffers = {name for name, _ in model.named_buffers()} - model.state_dict().keys()
        yield from sorted({"^" + re.sub(r"\d+", r"\\d+", re.escape(name)) + "$" for name in buffers})
        if any(name.startswith("pooler.") for name in headless.plain.on_disk):
            yield rf"^{model.base_model_prefix}\.pooler\."


def _is_plain(formula: Formula) -> bool:
    """Return whether a formula is just one field."""
    return (
        len(formula) == 1 and len(formula[0].powers) == 1 and formula[0] == Term(1, 1, ((formula[0].powers[0][0], 1),))
    )
