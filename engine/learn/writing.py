"""Learnt rules as TOML. Whatever a name holds, it stays inside its quotes or its comment."""

from collections.abc import Iterator, Mapping, Sequence

from tensorloupe.engine.learn.drops import drop_patterns
from tensorloupe.engine.learn.rules import Draft
from tensorloupe.engine.learn.sizes import Sizes
from tensorloupe.engine.recipes.recipe import VERSION, Check
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import printable
from tensorloupe.engine.support.toml_files import quoted

WIDTH = 120


def recipe_text(
    drafts: list[Draft], sizes: Sizes, checks: Sequence[Check], remarks: Mapping[str, Sequence[str]], keep_config: bool
) -> str:
    """Return the recipe, which refuses any tensor that it has no rule for. `remarks` are names under their headings."""
    head = [f"version = {VERSION}", 'title = "Learnt from an example"', 'unmatched = "refuse"']
    blocks = [head if keep_config else [*head, "keep_config = false"]]
    if sizes.values:
        blocks.append(["[values]", *(f"{name} = {quoted(formula)}" for name, formula in sizes.values.items())])
    blocks += [list(_check(check)) for check in checks]
    blocks += [list(_rule(draft)) for draft in jobs.paced(drafts) if not draft.is_rename]
    taken = set[str]().union(*(draft.taken for draft in drafts if not draft.copy))
    drops = list(drop_patterns([name for name in sizes.tensors if name not in taken], sizes.tensors))
    for has_rest in (False, True):  # The patterns of one rule must capture the same names.
        if patterns := [text for text in drops if text.endswith("*") == has_rest]:
            blocks.append(["[[rule]]", *_entry("from", patterns), "drop = true"])
    if renames := [f"{quoted(d.sources[0])} = {quoted(d.targets[0])}" for d in jobs.paced(drafts) if d.is_rename]:
        blocks.append(["[rename]", *renames])
    for heading, names in remarks.items():
        if names:
            blocks.append([f"# {heading}", *(f"#   {printable(name)}" for name in jobs.paced(names))])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _check(check: Check) -> Iterator[str]:
    yield "[[check]]"
    yield from _entry("that", [check.that])
    yield from _entry("otherwise", [check.otherwise])
    if not check.refuse:
        yield "refuse = false"


def _rule(draft: Draft) -> Iterator[str]:
    yield "[[rule]]"
    yield from _entry("from", draft.sources)
    yield from _entry("when", [draft.when] if draft.when else [])
    absent = [any(link.sources[n] in link.lacks for link in draft.links) for n in range(len(draft.sources))]
    if any(absent):
        yield from _entry("missing", ["constant(shape, 0)" * each for each in absent])
    yield from _entry("to", draft.targets)
    yield from _entry("do", draft.do)
    if draft.copy:
        yield "copy = true"


def _entry(key: str, texts: Sequence[str]) -> list[str]:
    strings = [quoted(text) for text in texts]
    if len(strings) < 2:
        return [f"{key} = {text}" for text in strings]
    line = f"{key} = [{', '.join(strings)}]"
    return [line] if len(line) <= WIDTH else [f"{key} = [", *(f"    {text}," for text in strings), "]"]
