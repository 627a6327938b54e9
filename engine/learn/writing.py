"""Writing a learnt recipe as TOML. Whatever a name holds, it stays inside its quotes or its comment."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from tensorloupe.engine.learn.drafts import Draft, rules_and_renames
from tensorloupe.engine.learn.drops import drop_patterns
from tensorloupe.engine.learn.sizes import Sizes
from tensorloupe.engine.recipes.recipe import VERSION, Check
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import printable
from tensorloupe.engine.support.toml_files import entry, quoted

WIDTH = 120

Block = list[str]  # lines that stand together


def recipe_text(
    drafts: list[Draft], sizes: Sizes, checks: Sequence[Check], remarks: Mapping[str, Sequence[str]], keep_config: bool
) -> str:
    """Return the text of a recipe, which refuses any tensor that it has no rule for.

    Args:
        drafts: Its rules, in order.
        sizes: The example's source, and the fields that the rules use.
        checks: Its checks.
        remarks: Lines for its closing comments, by heading. A heading without any is left out.
        keep_config: Whether the source's config suits the result.
    """
    head = [entry("version", VERSION), entry("title", "Learnt from an example"), entry("unmatched", "refuse")]
    if not keep_config:
        head.append(entry("keep_config", False))
    blocks = [head]
    if sizes.values:
        blocks.append(["[values]", *(entry(name, formula) for name, formula in sizes.values.items())])
    blocks += map(_check, checks)
    rules, renames = rules_and_renames(drafts)
    blocks += map(_rule, jobs.paced(rules))
    blocks += _drop_rules(drafts, sizes.tensors)
    if renames:
        lines = (f"{quoted(draft.sources[0])} = {quoted(draft.targets[0])}" for draft in jobs.paced(renames))
        blocks.append(["[rename]", *lines])
    for heading, names in remarks.items():
        if names:
            blocks.append([f"# {heading}", *(f"#   {printable(name)}" for name in jobs.paced(names))])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _check(check: Check) -> Block:
    lines = ["[[check]]", entry("that", check.that), entry("otherwise", check.otherwise)]
    if not check.refuse:
        lines.append(entry("refuse", False))
    return lines


def _rule(draft: Draft) -> Block:
    lines = ["[[rule]]", *_one_or_list("from", draft.sources)]
    if draft.when:
        lines.append(entry("when", draft.when))
    stand_ins = [_stand_in(draft, position) for position in range(len(draft.sources))]
    if any(stand_ins):
        lines += _one_or_list("missing", stand_ins)
    lines += _one_or_list("to", draft.targets)
    if draft.do:
        lines += _one_or_list("do", draft.do)
    if draft.copy:
        lines.append(entry("copy", True))
    return lines


def _stand_in(draft: Draft, position: int) -> str:
    """Return the `missing` of one of a rule's sources: zeros if the example ever lacked it, and else nothing."""
    is_ever_absent = any(link.sources[position] in link.absent for link in draft.links)
    return "constant(shape, 0)" if is_ever_absent else ""


def _drop_rules(drafts: list[Draft], names: Collection[str]) -> Iterator[Block]:
    """Yield the rules that drop those of the source's `names` that no draft takes away."""
    taken = {name for draft in drafts if not draft.copy for name in draft.taken}
    patterns = list(drop_patterns([name for name in names if name not in taken], names))
    # The patterns of one rule must capture the same names, and `*` is a capture.
    without_star = [text for text in patterns if not text.endswith("*")]
    with_star = [text for text in patterns if text.endswith("*")]
    for sources in filter(None, (without_star, with_star)):
        yield ["[[rule]]", *_one_or_list("from", sources), entry("drop", True)]


def _one_or_list(key: str, texts: Sequence[str]) -> Block:
    """Return a key with one string, or with a list of them that takes a line for each if it is long."""
    if len(texts) == 1:
        return [entry(key, texts[0])]
    line = entry(key, list(texts))
    return [line] if len(line) <= WIDTH else [f"{key} = [", *(f"    {quoted(text)}," for text in texts), "]"]
