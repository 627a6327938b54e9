"""Finding the mistakes in a recipe that show without a model."""

import ast
import re

from tensorloupe.engine.recipes import expressions, patterns
from tensorloupe.engine.recipes.groups import REQUIRE
from tensorloupe.engine.recipes.mistakes import TOP, blaming, part_label
from tensorloupe.engine.recipes.operations import OPERATIONS
from tensorloupe.engine.recipes.recipe import Recipe, Rule, Step, listed
from tensorloupe.engine.recipes.stacking import STACK, UNSTACK, find_stacking
from tensorloupe.engine.support.text import some
from tensorloupe.engine.support.timed_regex import Expression


def validate(recipe: Recipe) -> None:
    """Raise a `RecipeError` for the first mistake in a recipe."""
    for key, formula in recipe.formulas.items():
        with blaming(recipe.name, f"field {key}"):
            for alternative in listed(formula):
                expressions.parse(str(alternative))
    for number, check in enumerate(recipe.checks, 1):
        with blaming(recipe.name, part_label("check", number)):
            for text in (check.that, *patterns.slots(check.otherwise)):
                expressions.parse(text)
    for name, table in recipe.tables.items():
        for old, new in table.items():
            with blaming(recipe.name, f'[table.{name}] "{old}"'):
                _validate_rule(Rule(old, new))
    with blaming(recipe.name, TOP):
        _validate_top(recipe)
    for label, rule in recipe.all_rules():
        with blaming(recipe.name, label):
            _validate_rule(rule)
    for number, step in enumerate(recipe.steps, 1):
        with blaming(recipe.name, part_label("step", number)):
            _validate_step(step)


def _validate_top(recipe: Recipe) -> None:
    for text in (*recipe.signs, *recipe.drop_metadata):
        patterns.pattern(text)
    if unknown := [name for name in recipe.needs if name not in recipe.formulas]:
        raise ValueError(f"`needs` names {some(unknown)}, which is not a field of [config] or [values]")
    if not re.fullmatch(r"\w*", recipe.file_name):
        raise ValueError("`file_name` may hold only letters, digits and underscores")


def _validate_step(step: Step) -> None:
    has_rules_key = step.when != "true" or step.missing or step.instead or step.copy or step.drop is True
    is_rule = step.sources or step.targets or step.do or has_rules_key
    kinds = [kind for kind in (step.recipe, step.replace, step.select, step.drop_expression, is_rule) if kind]
    if len(kinds) != 1:
        raise ValueError("it must be one of `recipe`, `replace`, `select`, `drop` with an expression, or a rule")
    if is_rule:
        _validate_rule(step)
    elif step.replace:
        expression, _ = step.replace
        Expression(expression)
    elif not step.recipe:
        Expression(step.select or step.drop_expression)


def _validate_rule(rule: Rule) -> None:
    sources = listed(rule.sources)
    capture_sets = {frozenset(patterns.pattern(source).captures) for source in sources}
    if len(capture_sets) > 1:
        raise ValueError("every pattern in `from` must capture the same names")
    if not sources and not (rule.targets and rule.do):
        raise ValueError("it needs `from`, or else `to` and a `do` that makes a constant")
    if rule.drop and (rule.targets or rule.do or rule.copy):
        raise ValueError("a rule that drops cannot have `to`, `do` or `copy`")
    if isinstance(rule.missing, list) and len(rule.missing) not in (0, len(sources)):
        raise ValueError("`missing` must be one operation, or a list of one for each pattern in `from`")
    if rule.instead and len(sources) != 1:
        raise ValueError("a rule with `instead` must have one pattern in `from`")
    expressions.parse(rule.when)
    for template in (*listed(rule.targets), rule.instead):
        for text in patterns.slots(template):
            expressions.parse(text)
    for text in filter(None, listed(rule.missing)):
        _validate_operation(text, list(OPERATIONS))
    for text in listed(rule.do):
        _validate_operation(text, [*OPERATIONS, STACK, UNSTACK, REQUIRE])
    _validate_stacking(rule, captures=set[str]().union(*capture_sets))


def _validate_operation(text: str, known: list[str]) -> None:
    call = expressions.parse(text)
    if not (isinstance(call, ast.Call) and ast.unparse(call.func) in known):
        raise ValueError(f'"{text}" is not an operation; the operations are {"(), ".join(known)}()')


def _validate_stacking(rule: Rule, captures: set[str]) -> None:
    if not (stacking := find_stacking(listed(rule.do))):
        return
    if not rule.targets:
        raise ValueError(f"a rule with {stacking.operation}() needs `to`")
    if stacking.operation == STACK and stacking.capture not in captures:
        raise ValueError(f"stack() is over {stacking.capture}, which `from` does not capture")
    if stacking.operation == UNSTACK and stacking.capture in captures:
        raise ValueError(f"unstack() needs a new name for its number, since `from` captures {stacking.capture}")
