"""A step in a few words, worked out from the step itself so that it stays true when the text is edited."""

import re

from tensorloupe.engine.recipes.edits import BEFORE_LEADING_NUMBER
from tensorloupe.engine.recipes.recipe import Step, listed
from tensorloupe.engine.support.text import some


def describe(step: Step) -> str:
    """Return what a step does, as a phrase in lower case such as `strip module.`."""
    if step.recipe:
        fields = some(f"{name} = {formula}" for name, formula in step.fields.items())
        return f"run the recipe {step.recipe} with {fields}" if fields else f"run the recipe {step.recipe}"
    if step.replace:
        return _describe_replacement(*step.replace)
    if step.select:
        return f"keep only names that match {step.select}"
    if step.drop_expression:
        return f"drop names that match {step.drop_expression}"
    phrase = _describe_rule(step)
    if step.instead:
        phrase += f", with the values of {step.instead}"
    if step.copy:
        phrase += ", keeping the original"
    if step.when != "true":
        phrase += f", when {step.when}"
    return phrase


def _describe_rule(step: Step) -> str:
    sources, targets = _names(step.sources), _names(step.targets)
    operations = ", ".join(listed(step.do))
    if step.drop:
        return f"drop {sources}"
    if not sources:
        return f"make {targets} by {operations}" if targets else "an incomplete step"
    if not targets:
        return f"{operations} of {sources}" if operations else f"keep {sources}"
    if not operations:
        return f"rename {sources} to {targets}"
    if operations == "concat(0)":
        return f"fuse {sources} into {targets}"
    if operations == f"split({len(listed(step.targets))}, 0)":
        return f"split {sources} into {targets}"
    return f"make {targets} from {sources} by {operations}"


def _names(patterns: str | list[str]) -> str:
    return some(listed(patterns)).replace("=#}", "}")


def _describe_replacement(expression: str, replacement: str) -> str:
    """Describe a `re.sub`, in plain words if it only changes a prefix or whole segments."""
    if "\\" not in replacement:
        if expression == BEFORE_LEADING_NUMBER:
            return f"put {replacement} before the layer numbers"
        if expression == "^":
            return f"add the prefix {replacement}"
        if prefix := _literal(expression, after="^"):
            return f"change the prefix {prefix} to {replacement}" if replacement else f"strip {prefix}"
        if old := _literal(expression, after=r"\b", before=r"\b") or _literal(expression, after="^", before="$"):
            return f"rename {old} to {replacement}" if replacement else f"remove {old}"
    return f"replace {expression} by {replacement}" if replacement else f"remove {expression}"


def _literal(expression: str, after: str, before: str = "") -> str | None:
    """Return the one text that a regular expression matches between two anchors, or None if it matches several."""
    if not (expression.startswith(after) and expression.endswith(before)):
        return None
    escaped = expression.removeprefix(after).removesuffix(before)
    text = re.sub(r"\\(.)", r"\1", escaped)
    return text if re.escape(text) == escaped else None
