"""The mistakes in a recipe that show without a model."""

import ast
import re

from tensorloupe.engine.recipes import expressions, patterns
from tensorloupe.engine.recipes.making import REQUIRE
from tensorloupe.engine.recipes.operations import OPERATIONS
from tensorloupe.engine.recipes.recipe import Recipe, Rule, Step, blaming, listed
from tensorloupe.engine.recipes.stacking import STACK, UNSTACK, find_stacking
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some
from tensorloupe.engine.support.timed_regex import Expression


def validate(recipe: Recipe) -> None:
    for key, formula in (recipe.config | recipe.values).items():
        with blaming(recipe.name, f"field {key}"):
            for option in listed(formula):
                expressions.parse(str(option))
    for number, check in enumerate(recipe.checks, 1):
        with blaming(recipe.name, f"check {number}"):
            for text in (check.that, *patterns.slots(check.otherwise)):
                expressions.parse(text)
    for name, table in recipe.tables.items():
        for old, new in table.items():
            with blaming(recipe.name, f'[table.{name}] "{old}"'):
                _validate_rule(Rule(old, new))
    with blaming(recipe.name, "at the top"):
        for text in (*recipe.signs, *recipe.drop_metadata):
            patterns.pattern(text)
        if unknown := [name for name in recipe.needs if name not in recipe.config | recipe.values]:
            raise ValueError(f"`needs` names {some(unknown)}, which is not a field of [config] or [values]")
        if not re.fullmatch(r"\w*", recipe.file_name):
            raise ValueError("`file_name` may hold only letters, digits and underscores")
    for label, rule in recipe.all_rules():
        with blaming(recipe.name, label):
            _validate_rule(rule)
    for number, step in enumerate(recipe.steps, 1):
        with blaming(recipe.name, f"step {number}"):
            _validate_step(step)


def _validate_step(step: Step) -> None:
    texts = [*(step.replace or ())[:1], *(text for text in (step.select, step.drop) if text and isinstance(text, str))]
    if len(texts) + bool(step.recipe) + bool(step.sources or step.targets or step.do) != 1:
        raise ValueError("it must be one of `recipe`, `replace`, `select`, `drop` with an expression, or a rule")
    try:
        for text in texts:
            Expression(text)
    except TensorloupeError as error:
        raise ValueError(str(error).rstrip(".")) from error
    if not (texts or step.recipe):
        _validate_rule(step)


def _validate_rule(rule: Rule) -> None:
    captures = {frozenset(patterns.pattern(source).captures) for source in listed(rule.sources)}
    if len(captures) > 1:
        raise ValueError("every pattern in `from` must capture the same names")
    if not captures and not (rule.targets and rule.do):
        raise ValueError("it needs `from`, or else `to` and a `do` that makes a constant")
    if rule.drop and (rule.targets or rule.do or rule.copy):
        raise ValueError("a rule that drops cannot have `to`, `do` or `copy`")
    if isinstance(rule.missing, list) and len(rule.missing) not in (0, len(listed(rule.sources))):
        raise ValueError("`missing` must be one step, or a list of one for each pattern in `from`")
    if rule.instead and len(listed(rule.sources)) != 1:
        raise ValueError("a rule with `instead` must have one pattern in `from`")
    for text in (rule.when, *(slot for name in (*listed(rule.targets), rule.instead) for slot in patterns.slots(name))):
        expressions.parse(text)
    for text in filter(None, listed(rule.missing)):
        _validate_call(text, list(OPERATIONS))
    for text in listed(rule.do):
        _validate_call(text, [*OPERATIONS, STACK, UNSTACK, REQUIRE])
    if stacking := find_stacking(listed(rule.do)):
        is_captured = any(stacking.capture in names for names in captures)
        if not rule.targets:
            raise ValueError(f"a rule with {stacking.operation}() needs `to`")
        if stacking.operation == STACK and not is_captured:
            raise ValueError(f"stack() is over {stacking.capture}, which `from` does not capture")
        if stacking.operation == UNSTACK and is_captured:
            raise ValueError(f"unstack() needs a new name for its number, since `from` captures {stacking.capture}")


def _validate_call(text: str, known: list[str]) -> None:
    step = expressions.parse(text)
    if not (isinstance(step, ast.Call) and ast.unparse(step.func) in known):
        raise ValueError(f'"{text}" is not a step; the steps are {"(), ".join(known)}()')
