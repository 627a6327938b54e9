"""Finding one rule for a family of links whose names differ only in their numbers.

The numbers are read as a table, with a row for each link and a column for each number in a name. A column of the
sources that varies becomes a capture. A column of the targets becomes a formula of one capture. If the pattern then
matches tensors that are not the family's, a `when` has to tell them apart.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorloupe.engine.learn.drafts import Draft
from tensorloupe.engine.learn.links import Link
from tensorloupe.engine.learn.names import NUMBER, SLICE, Column, Skeleton, number_columns, skeleton, woven
from tensorloupe.engine.learn.spelling import requirement
from tensorloupe.engine.recipes.patterns import as_name, as_pattern, is_plain_number, pattern
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import DOTTED_INDEX

LETTERS = "ijklm"  # the names of the captures, in order
# These two keep a condition within the length that an expression may have.
LONGEST_COUNTED_PATTERN = 400
MOST_LISTED_LAYERS = 100

NamesBySkeleton = dict[Skeleton, list[str]]
Row = tuple[str, ...]  # the values of all the captures in one name


def generalise(links: list[Link], do: tuple[str, ...], source_names: NamesBySkeleton) -> Iterator[Draft]:
    """Yield one rule for a family if there is one, and otherwise the rules for its parts.

    Args:
        links: The family.
        do: The operations that they share.
        source_names: All the names in the example's source, since a rule must not take those of other families.
    """
    jobs.breathe()
    if draft := _one_rule(links, do, source_names):
        yield draft
    elif len(links) == 1:
        sources, targets = links[0].slice_names()
        yield Draft(tuple(map(as_pattern, sources)), tuple(map(as_name, targets)), do, links)
    else:
        for part in _divided(links):
            yield from generalise(part, do, source_names)


def _divided(links: list[Link]) -> list[list[Link]]:
    """Divide a family by the number that has the fewest different values, and among several such by the last."""
    all_names = [(*sources, *targets) for sources, targets in map(Link.slice_names, links)]
    varying = [column for columns in _columns_by_name(all_names) for column in columns if _varies(column)]
    divider = min(reversed(varying), key=lambda column: len(set(column)))
    parts = defaultdict(list)
    for value, link in zip(divider, links, strict=True):
        parts[value].append(link)
    return list(parts.values())


def _columns_by_name(names_by_link: Sequence[Sequence[str]]) -> list[list[Column]]:
    """Return the columns of the links' first names, those of their second names, and so on."""
    return [number_columns(names) for names in zip(*names_by_link, strict=True)]


def _varies(column: Column) -> bool:
    return len(set(column)) > 1


def _layer_position(name: str) -> int | None:
    """Return which of a name's numbers is the first to be a whole segment, as a layer's is and that of `fc1` is not."""
    index = DOTTED_INDEX.search(name.replace("/", "."))
    return len(NUMBER.findall(name[: index.start()])) if index else None


def _one_rule(links: list[Link], do: tuple[str, ...], source_names: NamesBySkeleton) -> Draft | None:
    """Return the rule that makes all of a family's links and takes no other tensor, or None if there is none."""
    all_sources, all_targets = zip(*map(Link.slice_names, links), strict=True)
    example_sources, example_targets = all_sources[0], all_targets[0]
    source_columns = _columns_by_name(all_sources)
    layer_position = _layer_position(example_sources[0])
    letters = _choose_captures(source_columns, layer_position)
    if letters is None:
        return None
    captures = {letter: source_columns[0][position] for position, letter in letters.items()}
    layer_capture = {letter: captures[letter] for position, letter in letters.items() if position == layer_position}

    targets = []
    used_letters: set[str] = set()
    for name, columns in zip(example_targets, _columns_by_name(all_targets), strict=True):
        numbers = _target_numbers(name, columns, captures, layer_capture)
        if numbers is None:
            return None
        targets.append(woven([as_name(text) for text in skeleton(name)], numbers))
        used_letters.update(re.findall(r"\b[a-z]\b", " ".join(numbers)))
    sources = [_source_pattern(name, letters) for name in example_sources]
    if not captures:
        return Draft(tuple(sources), tuple(targets), do, links)

    rows = set(zip(*captures.values(), strict=True))
    if len(rows) < len(links):  # One source goes to several targets, which takes a rule for each.
        return None
    matched = []
    for source, own_names in zip(sources, zip(*all_sources, strict=True), strict=True):
        alike = source_names[skeleton(own_names[0])]
        matched.append(rows if set(alike) == set(own_names) else _rows_matched(source, alike))
    when = _condition(rows, matched, sources[0], has_fixed_target=not used_letters.issuperset(captures))
    if when is None:
        return None
    if _may_depend_on_depth(when):
        depth = len(_layers(matched[0]))
        reason = f"the example treats some of its {depth} layers differently, and does not show which at other depths"
        do = (requirement(f"{_layer_count(sources[0])} == {depth}", reason), *do)
    return Draft(tuple(sources), tuple(targets), do, links, when)


def _choose_captures(source_columns: list[list[Column]], layer_position: int | None) -> dict[int, str] | None:
    """Return the letter for each position to capture: those that vary, and the layer's even in a one-layer example.

    All the patterns of a rule share their captures, so this is None if a number varies but differs between sources.
    """
    positions = []
    for position, (column, *others) in enumerate(zip(*source_columns, strict=False)):
        is_shared = all(other == column for other in others)
        if is_shared and (_varies(column) or position == layer_position):
            positions.append(position)
    letters = dict(zip(positions, LETTERS, strict=False))
    for columns in source_columns:
        if any(_varies(column) and position not in letters for position, column in enumerate(columns)):
            return None
    return letters


def _source_pattern(name: str, letters: dict[int, str]) -> str:
    """Return the pattern for a name, with a capture for the number at each position that has a letter."""
    numbers = NUMBER.findall(name)
    for position, letter in letters.items():
        numbers[position] = f"{{{letter}=#}}"
    return woven([as_pattern(text) for text in skeleton(name)], numbers)


def _target_numbers(
    name: str, columns: list[Column], captures: dict[str, Column], layer_capture: dict[str, Column]
) -> list[str] | None:
    """Return each number of a target's name as a slot with a formula, or as it is if it is fixed.

    The result is None if a number varies, but follows from no capture.
    """
    numbers = []
    for position, column in enumerate(columns):
        if _varies(column):
            formula = _first_formula(captures, column)
            if formula is None:
                return None
        elif position == _layer_position(name):
            # With a single layer to go by, a layer's number still comes from a layer's number.
            formula = _first_formula(layer_capture, column)
        else:
            formula = None
        numbers.append(f"{{{formula}}}" if formula else column[0])
    return numbers


def _first_formula(captures: dict[str, Column], column: Column) -> str | None:
    """Return a formula that gives a column from one of the captures. A capture that equals it is preferred."""
    for letter in sorted(captures, key=lambda letter: captures[letter] != column):
        if formula := _formula(letter, captures[letter], column):
            return formula
    return None


def _formula(letter: str, old: Column, new: Column) -> str | None:
    """Return `new` as a formula of the capture `letter`, whose values are `old`, or None if no simple one fits.

    Any two points lie on a line, so anything more than a shift takes three as evidence.
    """
    if old == new:
        return letter
    if not all(map(is_plain_number, new)) or max(map(len, old)) > 9:
        return None
    variable = letter if all(map(is_plain_number, old)) else f"int({letter})"
    points = sorted(set(zip(map(int, old), map(int, new), strict=True)))
    (first_x, first_y), (last_x, last_y) = points[0], points[-1]
    scale = (last_y - first_y) // (last_x - first_x) if len(points) > 2 and last_x > first_x else 1
    shift = first_y - scale * first_x
    # A negative scale is a reversal, whose shift would depend on the depth.
    if scale >= 0 and all(y == scale * x + shift for x, y in points):
        return _plus(variable if scale == 1 else f"{scale} * {variable}", shift)
    if len(points) > 2:
        for divisor in (2, 3, 4):
            if all(y == x // divisor for x, y in points):
                return f"{variable} // {divisor}"
    return None


def _plus(expression: str, number: int) -> str:
    if not number:
        return expression
    return f"{expression} + {number}" if number > 0 else f"{expression} - {-number}"


def _rows_matched(source: str, names: list[str]) -> set[Row]:
    """Return the values of a pattern's captures in each name that it matches."""
    matches = (pattern(source).match(name) for name in jobs.paced(names))
    return {tuple(map(str, captures.values())) for captures in matches if captures is not None}


def _layers(rows: set[Row]) -> set[str]:
    """Return the values of the first capture, `i`, which is taken to number the layers."""
    return {layer for layer, *_ in rows}


def _condition(rows: set[Row], matched: list[set[Row]], source: str, has_fixed_target: bool) -> str | None:
    """Return the `when` that picks a rule's own layers: empty if none is needed, and None if none will do.

    Args:
        rows: The captures of the rule's own links.
        matched: The captures of everything that each of its patterns matches.
        source: Its first pattern.
        has_fixed_target: Whether its new names leave a capture out, as when the last layer's norm becomes `norm`.
    """
    all_rows = set[Row]().union(*matched)
    if all_rows == rows:
        return None if has_fixed_target and len(rows) == 1 else ""
    own_layers = _layers(rows)
    rows_in_own_layers = {(layer, *others) for layer, *others in all_rows if layer in own_layers}
    if rows_in_own_layers != rows or not all(map(is_plain_number, _layers(all_rows))):
        return None
    own, layers = sorted(map(int, own_layers)), sorted(map(int, _layers(all_rows)))
    has_no_gap = layers[-1] - layers[0] + 1 == len(layers)
    if has_no_gap and matched[0] == all_rows and len(source) < LONGEST_COUNTED_PATTERN:
        last_layer = _plus(_layer_count(source), layers[0] - 1)
        if own == layers[-1:] and has_fixed_target:
            return f"i == {last_layer}"
        if own == layers[:-1] and not has_fixed_target:
            return f"i < {last_layer}"
    if len(own) == 1 and (has_fixed_target or own[0] != layers[-1]):
        return None  # A rule that names that one layer is plainer.
    return _range_condition(own, layers)


def _range_condition(own: list[int], layers: list[int]) -> str | None:
    """Return the condition that picks `own` from `layers`: the last few, the first few, every nth, or a list."""
    if own == layers[-len(own) :]:
        return f"i >= {own[0]}"
    if own == layers[: len(own)]:
        return f"i <= {own[-1]}"
    period = own[1] - own[0]
    remainder = own[0] % period
    if own == [layer for layer in layers if layer % period == remainder]:
        return f"i % {period} == {remainder}"
    return f"i in {own}" if len(own) < MOST_LISTED_LAYERS else None


def _may_depend_on_depth(when: str) -> bool:
    """Return whether a condition draws a line among the layers, as at half the depth. One after the first is safe."""
    return when.startswith(("i >= ", "i <= ", "i in ")) and when != "i >= 1"


def _layer_count(source: str) -> str:
    """Return the expression for the number of layers that a rule's pattern matches."""
    # A function's pattern shares the rule's captures, so it needs letters of its own.
    counted = re.sub(r"\{(\w)=#\}", r"{\1\1=#}", source).replace("{ii=#}", "{n=#}").replace(SLICE, "(#)")
    return f"count({counted!r})"
