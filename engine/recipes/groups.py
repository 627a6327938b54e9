"""The groups of tensors that a rule takes: finding them, and running the rule's operations on them."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.recipes import expressions, patterns
from tensorloupe.engine.recipes.operations import OPERATIONS
from tensorloupe.engine.recipes.patterns import Captures
from tensorloupe.engine.recipes.recipe import Rule, listed
from tensorloupe.engine.recipes.scope import ModelScope, RuleScope
from tensorloupe.engine.recipes.stacking import STACK, Stacking, find_stacking, stack, unstack
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import plural, shape_text, some

REQUIRE = "require"
Slots = list[Tensor | None]  # Each pattern has a tensor, or None if an optional one is missing.


class MatchedGroup(Struct):
    """Tensors that a rule took together. Its scope holds them as the operations so far have left them."""

    scope: RuleScope
    sources: list[str]
    matched: list[Tensor]  # A new name's expressions see these, as the rule's patterns found them.


def find_groups(rule: Rule, model: ModelScope, remaining: Mapping[str, Tensor]) -> Iterator[tuple[Captures, Slots]]:
    """Yield the tensors that a rule takes together: one for each of its patterns, all with the same captures."""

    def applies(captures: Captures, inputs: list[Tensor]) -> bool:
        return rule.when == "true" or bool(expressions.evaluate(rule.when, RuleScope(model, captures, inputs)))

    sources = listed(rule.sources)
    if len(sources) == 1:  # There is nothing to bring together.
        for captures, tensor in jobs.paced(model.matching(sources[0], {})):
            if tensor.name in remaining and applies(captures, [tensor]):
                yield captures, [tensor]
        return
    by_captures: dict[frozenset[Any], list[list[Tensor]]] = defaultdict(lambda: [[] for _ in sources])
    if not sources:  # A rule that makes a constant runs once, on nothing.
        by_captures[frozenset()] = []
    for position, text in enumerate(sources):
        for captures, tensor in jobs.paced(model.matching(text, {})):
            if tensor.name in remaining:
                by_captures[frozenset(captures.items())][position].append(tensor)
    for key, matches in jobs.paced(by_captures.items()):
        captures = dict(key)
        present = [tensor for tensors in matches for tensor in tensors]
        if rule.drop:
            for tensor in present:
                if applies(captures, [tensor]):
                    yield captures, [tensor]
        elif applies(captures, present):
            yield captures, _one_for_each_pattern(rule, matches, captures)


def _one_for_each_pattern(rule: Rule, matches: list[list[Tensor]], captures: Captures) -> Slots:
    """Return the tensor that each pattern matched. Several are refused, and so is none where one is required."""
    for text, tensors, stand_in in zip(listed(rule.sources), matches, _stand_ins(rule), strict=True):
        if len(tensors) > 1:
            raise ValueError(f"{some(tensor.name for tensor in tensors)} collide in one group; drop all but one")
        if not tensors and not stand_in:
            present = some(tensor.name for others in matches for tensor in others)
            raise ValueError(f"there is {present}, but no {patterns.pattern(text).spelled(captures)} to go with it")
    return [tensors[0] if tensors else None for tensors in matches]


def find_twin(rule: Rule, scope: RuleScope, remaining: Mapping[str, Tensor]) -> Tensor:
    """Return the tensor that a rule's `instead` names, which must have the shape of the one that matched."""
    (matched,) = scope.tensors
    name = scope.filled(rule.instead)
    if name not in remaining:
        raise ValueError(f"there is {matched.name}, but no {name} to go with it")
    twin = remaining[name]
    if twin.shape != matched.shape:
        raise ValueError(f"{name} is {shape_text(twin.shape)}, but {matched.name} is {shape_text(matched.shape)}")
    return twin


def _stand_ins(rule: Rule) -> list[str]:
    """Return the `missing` operation for each pattern of a rule, which is empty where the input is required."""
    count = len(listed(rule.sources))
    if isinstance(rule.missing, str):
        return [rule.missing] * count
    return rule.missing or [""] * count


def complete_group(rule: Rule, scope: RuleScope, slots: Slots) -> MatchedGroup:
    """Return the group of the tensors in `slots`, with stand-ins for those that are missing."""
    group = MatchedGroup(scope, [tensor.name for tensor in slots if tensor is not None], scope.tensors)
    if slots != scope.tensors:
        stand_ins = zip(slots, _stand_ins(rule), strict=True)
        scope.tensors = [tensor or _result_of(text, group)[0] for tensor, text in stand_ins]
    return group


def run_rule(rule: Rule, groups: Sequence[MatchedGroup]) -> Iterator[tuple[Tensor, list[str]]]:
    """Yield each tensor that a rule makes of its groups, under its new name, with the names of its sources."""
    operations = listed(rule.do)
    if stacking := find_stacking(operations):
        for group in jobs.paced(groups):
            _run(stacking.before, group)
        if stacking.operation == STACK:
            groups = list(_stacked(rule, stacking, groups))
        else:
            groups = list(_unstacked(stacking, groups))
        operations = stacking.after
    for group in jobs.paced(groups):
        names = _new_names(rule, group)
        _run(operations, group)
        tensors = group.scope.tensors
        if len(tensors) != len(names):
            raise ValueError(f"it makes {plural(len(tensors), 'tensor')} but has {plural(len(names), 'name')} for them")
        for tensor, name in zip(tensors, names, strict=True):
            yield tensor.named(name), group.sources


def _new_names(rule: Rule, group: MatchedGroup) -> list[str]:
    scope = RuleScope(group.scope.model, group.scope.captures, group.matched)
    return [scope.filled(target) for target in listed(rule.targets)] or [tensor.name for tensor in group.matched]


def _stacked(rule: Rule, stacking: Stacking, groups: Sequence[MatchedGroup]) -> Iterator[MatchedGroup]:
    """Yield one group for all those that differ only in the stacked capture, in the order of its numbers."""
    families: dict[frozenset[Any], dict[int | str, MatchedGroup]] = defaultdict(dict)
    for group in jobs.paced(groups):
        other_captures = dict(group.scope.captures)
        number = other_captures.pop(stacking.capture)
        family = families[frozenset(other_captures.items())]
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
        yield MatchedGroup(RuleScope(members[0].scope.model, dict(key), tensors), sources, members[0].matched)


def _unstacked(stacking: Stacking, groups: Sequence[MatchedGroup]) -> Iterator[MatchedGroup]:
    """Yield a group for each slice, with its number as a capture."""
    for group in groups:
        try:
            slices = unstack(group.scope.tensors)
        except ValueError as error:
            raise ValueError(f"unstack() does not fit {some(group.sources)}: {error}") from error
        for number, tensors in enumerate(slices):
            captures = group.scope.captures | {stacking.capture: number}
            yield MatchedGroup(RuleScope(group.scope.model, captures, tensors), group.sources, group.matched)


def _run(operations: Sequence[str], group: MatchedGroup) -> None:
    for text in operations:
        group.scope.tensors = _result_of(text, group)


def _result_of(operation: str, group: MatchedGroup) -> list[Tensor]:
    """Return the tensors that one operation, such as `split(3)`, makes of a group's."""
    call, tensors = expressions.parse(operation), group.scope.tensors
    assert isinstance(call, ast.Call) and isinstance(call.func, ast.Name)  # The recipe was validated.
    try:
        arguments = [expressions.value_of(argument, group.scope) for argument in call.args]
        if call.func.id != REQUIRE:
            return OPERATIONS[call.func.id](tensors, *arguments)
        holds, reason = arguments
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{operation} does not fit {some(group.sources)}: {error}") from error
    if not holds:
        shapes = some(shape_text(tensor.shape) for tensor in tensors)
        raise ValueError(f"it does not fit {some(group.sources)} ({shapes}): {reason}")
    return tensors
