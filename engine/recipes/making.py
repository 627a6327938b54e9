"""Running the steps of a rule on the groups of tensors that it took."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.recipes import expressions, patterns
from tensorloupe.engine.recipes.operations import OPERATIONS
from tensorloupe.engine.recipes.recipe import Rule, listed
from tensorloupe.engine.recipes.scope import RuleScope
from tensorloupe.engine.recipes.stacking import STACK, Stacking, find_stacking, stack, unstack
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural, shape_text, some

REQUIRE = "require"
Slots = list[Tensor | None]  # a tensor for each pattern of a rule; None where an optional one is missing


class Group(Struct):
    """Tensors that a rule took together. Its scope holds them as the steps so far have left them."""

    scope: RuleScope
    sources: list[str]
    matched: list[Tensor]  # as the rule's patterns found them, which is what a new name sees


def stand_ins(rule: Rule) -> list[str]:
    """Return the `missing` step for each pattern of a rule, which is empty where the input is required."""
    count = len(listed(rule.sources))
    return [rule.missing] * count if isinstance(rule.missing, str) else rule.missing or [""] * count


def completed(rule: Rule, scope: RuleScope, slots: Slots) -> Group:
    """Return the group of the tensors in `slots`, with stand-ins for those that are missing."""
    group = Group(scope, [tensor.name for tensor in slots if tensor], scope.tensors)
    scope.tensors = [tensor or _step(text, group)[0] for tensor, text in zip(slots, stand_ins(rule), strict=True)]
    return group


def outputs(rule: Rule, groups: Sequence[Group]) -> Iterator[tuple[Tensor, list[str]]]:
    """Yield each tensor that a rule makes, under its new name, with the names of its sources."""
    steps = listed(rule.do)
    if stacking := find_stacking(steps):
        for group in jobs.paced(groups):
            _run(stacking.before, group)
        regrouped = _stacked if stacking.operation == STACK else _unstacked
        groups, steps = list(regrouped(rule, stacking, groups)), stacking.after
    for group in jobs.paced(groups):
        naming = RuleScope(group.scope.model, group.scope.captures, group.matched)
        names = [naming.filled(target) for target in listed(rule.targets)] or [each.name for each in group.matched]
        _run(steps, group)
        tensors = group.scope.tensors
        if len(tensors) != len(names):
            raise ValueError(f"it makes {plural(len(tensors), 'tensor')} but has {plural(len(names), 'name')} for them")
        for tensor, name in zip(tensors, names, strict=True):
            yield tensor.named(name), group.sources


def _stacked(rule: Rule, stacking: Stacking, groups: Sequence[Group]) -> Iterator[Group]:
    """Yield one group for all those that differ only in the stacked capture, in the order of its numbers."""
    families: dict[frozenset[Any], dict[int | str, Group]] = defaultdict(dict)
    for group in jobs.paced(groups):
        others = dict(group.scope.captures)
        number = others.pop(stacking.capture)
        family = families[frozenset(others.items())]
        if number in family:
            raise ValueError(f"{some([*family[number].sources, *group.sources])} collide in one stack; drop one")
        family[number] = group
    for key, family in families.items():
        for number in range(len(family)):
            if number not in family:
                absent = patterns.pattern(listed(rule.sources)[0]).spelled(dict(key) | {stacking.capture: number})
                raise ValueError(f"there is no {absent}, and a stack is numbered from 0 without a gap")
        members = [family[number] for number in range(len(family))]
        sources = [name for member in members for name in member.sources]
        try:
            tensors = stack([member.scope.tensors for member in members])
        except ValueError as error:
            raise ValueError(f"stack() does not fit {some(sources)}: {error}") from error
        yield Group(RuleScope(members[0].scope.model, dict(key), tensors), sources, members[0].matched)


def _unstacked(rule: Rule, stacking: Stacking, groups: Sequence[Group]) -> Iterator[Group]:
    """Yield a group for each slice, with its number as a capture."""
    for group in groups:
        try:
            slices = unstack(group.scope.tensors)
        except ValueError as error:
            raise ValueError(f"unstack() does not fit {some(group.sources)}: {error}") from error
        for number, tensors in enumerate(slices):
            captures = group.scope.captures | {stacking.capture: number}
            yield Group(RuleScope(group.scope.model, captures, tensors), group.sources, group.matched)


def _run(steps: Sequence[str], group: Group) -> None:
    for text in steps:
        group.scope.tensors = _step(text, group)


def _step(text: str, group: Group) -> list[Tensor]:
    step, tensors = expressions.parse(text), group.scope.tensors
    assert isinstance(step, ast.Call) and isinstance(step.func, ast.Name)
    try:
        arguments = [expressions.value_of(argument, group.scope) for argument in step.args]
        if step.func.id != REQUIRE:
            return OPERATIONS[step.func.id](tensors, *arguments)
        holds, reason = arguments
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{text} does not fit {some(group.sources)}: {error}") from error
    if not holds:
        shapes = some(shape_text(tensor.shape) for tensor in tensors)
        raise ValueError(f"it does not fit {some(group.sources)} ({shapes}): {reason}")
    return tensors
