"""Matching names and shapes to the classes of an architecture, and working out the sizes that they show."""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import combinations

from msgspec import Struct

from tensorloupe.engine.configs import formulas, stacks
from tensorloupe.engine.configs.formulas import Formula, Sizes, Term
from tensorloupe.engine.configs.rules import ConfigRules, ModelClass, ShapeRules, Switch
from tensorloupe.engine.core.tensor import Shape
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural, shape_text, some

# Older releases saved these buffers, and every class now ignores them.
_STRAY_BUFFERS = r"(^|\.)(position_ids|token_type_ids|rotary_emb\.inv_freq|masked_bias|(attn|attention)\.bias)$"


class Equation(Struct, frozen=True):
    """A formula with the length that the tensors show for it. `source` says where, in words."""

    formula: Formula
    length: int
    source: str


class ClassFit(Struct, frozen=True):
    """A class, with some of its switches thrown, that has just the names of a state dict.

    Attributes:
        absent: The optional tensors that the state dict lacks.
        unused: Its tensors that the class ignores.
    """

    model_class: ModelClass
    switches: tuple[Switch, ...]
    equations: tuple[Equation, ...]
    absent: tuple[str, ...]
    unused: tuple[str, ...]

    def sizes_used(self) -> list[str]:
        """Return the fields that its shapes depend on."""
        return list(dict.fromkeys(field for each in self.equations for field in formulas.fields_of(each.formula)))


class Misfit(Struct, frozen=True):
    """How the names of a state dict differ from those of a class."""

    class_name: str
    missing: tuple[str, ...] = ()
    unexpected: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.missing) + len(self.unexpected)

    def __str__(self) -> str:
        faults = [f"lacks {plural(len(self.missing), 'tensor')} ({some(self.missing, 2)})"] if self.missing else []
        if self.unexpected:
            faults.append(f"has {plural(len(self.unexpected), 'tensor')} too many ({some(self.unexpected, 2)})")
        return f"For {self.class_name}, the nearest class, it {' and '.join(faults)}"


class Contradiction(Exception):
    """No sizes give these shapes. The text says why, as a clause."""


def match_classes(rules: ConfigRules, stored: Mapping[str, Shape]) -> Iterator[ClassFit | Misfit]:
    """Yield a fit or a misfit for each class of an architecture, with each choice of its switches."""
    for model_class in rules.classes:
        # Of two tied tensors, a file may have kept either.
        shapes = {saved: stored[alias] for alias, saved in model_class.ties.items() if alias in stored} | dict(stored)
        names_by_pattern: dict[str, list[str]] = {}
        for name in jobs.paced(shapes):
            if name not in model_class.ties:
                pattern, _ = stacks.numbers_in(name, model_class.lengths)
                names_by_pattern.setdefault(pattern, []).append(name)
        lengths = stacks.lengths_of(shapes, model_class.lengths)
        for switches in _choices(model_class.switches):
            jobs.breathe()
            yield _match(model_class, switches, names_by_pattern, lengths, shapes)


def _choices(switches: tuple[Switch, ...]) -> Iterator[tuple[Switch, ...]]:
    """Yield every set of switches that gives no field two values, the smallest sets first."""
    for count in range(len(switches) + 1):
        for chosen in combinations(switches, count):
            if len({(switch.field, switch.equal_to) for switch in chosen}) == count:
                yield chosen


def _shape_rules(model_class: ModelClass, switches: tuple[Switch, ...]) -> ShapeRules:
    rules = dict(model_class.shapes)
    for switch in switches:
        rules |= switch.changed
    removed = {pattern for switch in switches for pattern in switch.removed}
    return {pattern: axes for pattern, axes in rules.items() if pattern not in removed}


def _match(
    model_class: ModelClass,
    switches: tuple[Switch, ...],
    names_by_pattern: Mapping[str, list[str]],
    lengths: Mapping[str, int],
    shapes: Mapping[str, Shape],
) -> ClassFit | Misfit:
    """Match a state dict, whose names are already grouped by pattern, to one class with some switches thrown."""
    rules = _shape_rules(model_class, switches)
    ignored = re.compile("|".join([_STRAY_BUFFERS, *model_class.unused]))
    unused: list[str] = []
    unexpected: list[str] = []
    for pattern, names in names_by_pattern.items():
        if pattern not in rules:
            (unused if ignored.search(names[0]) else unexpected).extend(names)
    absent: list[str] = []
    missing: list[str] = []
    for pattern in rules:
        lacking = absent if pattern in model_class.optional else missing
        lacking += _lacking(pattern, lengths, shapes, len(names_by_pattern.get(pattern, ())))
    if missing or unexpected:
        return Misfit(model_class.name, tuple(missing), tuple(unexpected))

    equations = [
        Equation(formula, lengths[stack], f"the number of {stack.replace(stacks.LATER, 'N')}")
        for stack, formula in model_class.lengths.items()
        if stack in lengths
    ]
    for pattern, axes in rules.items():
        examples = {shapes[name]: name for name in reversed(names_by_pattern.get(pattern, ()))}
        for shape, name in examples.items():
            equations += _shape_equations(axes, shape, name)
    for alias, saved in model_class.ties.items():
        if alias in shapes and saved in rules:
            equations += _shape_equations(rules[saved], shapes[alias], alias)
    for switch in switches:
        if switch.equal_to:
            difference = (Term(1, 1, ((switch.field, 1),)), Term(-1, 1, ((switch.equal_to, 1),)))
            equations.append(Equation(difference, 0, f"the lack of {switch.removed[0]}"))
    return ClassFit(model_class, switches, tuple(equations), tuple(absent), tuple(unused))


def _lacking(pattern: str, lengths: Mapping[str, int], shapes: Mapping[str, Shape], present: int) -> list[str]:
    """Return the names of a pattern that are not there, given how many are. A stray huge number lists only a few."""
    expected = zip(stacks.names_of(pattern, lengths), range(present + 100), strict=False)
    return [name for name, _ in expected if name not in shapes]


def _shape_equations(axes: list[Formula], shape: Shape, name: str) -> list[Equation]:
    source = f"{name}, which is {shape_text(shape)}"
    if len(axes) != len(shape):
        return [Equation((), 1, source)]  # Nothing satisfies this.
    return [Equation(formula, length, source) for formula, length in zip(axes, shape, strict=True)]


def solve(fit: ClassFit, given: Sizes, fractional: set[str]) -> tuple[dict[str, Fraction], dict[str, str]]:
    """Work out every size that follows from a fit's shapes and from the sizes that are given.

    Args:
        fit: The equations.
        given: The sizes that are known beforehand.
        fractional: The fields that need not be whole numbers, such as `mlp_ratio`.

    Returns:
        The sizes, and for each that was not given the tensor that shows it.

    Raises:
        Contradiction: The shapes contradict each other, or the given sizes.
    """
    sizes, sources = dict(given), {}
    pending = list({(each.formula, each.length): each for each in reversed(fit.equations)}.values())[::-1]
    while True:
        unsolved = []
        for equation in pending:
            unknowns = [field for field in formulas.fields_of(equation.formula) if field not in sizes]
            if not unknowns:
                _check(equation, sizes)
                continue
            value = None
            if len(unknowns) == 1:
                value = formulas.solve(equation.formula, equation.length, unknowns[0], sizes)
            if value is None:
                unsolved.append(equation)
                continue
            is_exact = value.denominator == 1 or (unknowns[0] in fractional and Fraction(float(value)) == value)
            if value <= 0 or not is_exact:
                raise Contradiction(f"no {unknowns[0]} gives {equation.source}{_with(equation, sizes)}")
            sizes[unknowns[0]], sources[unknowns[0]] = value, equation.source
        if len(unsolved) == len(pending):
            break
        pending = unsolved
    for switch in fit.model_class.switches:
        if switch.equal_to and switch not in fit.switches and sizes.get(switch.field, 0) == sizes.get(switch.equal_to):
            raise Contradiction(f"there is no {switch.removed[0]} when {switch.field} equals {switch.equal_to}")
    return sizes, sources


def _check(equation: Equation, sizes: Sizes) -> None:
    if formulas.evaluate(equation.formula, sizes) != equation.length:
        raise Contradiction(f"{equation.source}, does not fit{_with(equation, sizes)}")


def _with(equation: Equation, sizes: Sizes) -> str:
    """Return the known sizes of an equation as the end of a sentence, such as `, with hidden_size 48`."""
    known = [f"{field} {float(sizes[field]):g}" for field in formulas.fields_of(equation.formula) if field in sizes]
    return f", with {' and '.join(known)}" if known else ""
