"""Finding a run's checkpoints, and the step of each, from their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec import Struct

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.locate.arguments import require_present
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.searching import find_models, locate
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

MOST_LOOKED_AT = 200  # This many of a folder's models are enough to tell a run from a library.
_NUMBER = re.compile(r"[0-9]+\.[0-9]+(?:e-?[0-9]+)?|(?<==)(?:nan|inf)\b|[0-9]+")  # A name may hold a metric too.
_STEP = re.compile(r"(?:step|iter(?:ation)?|checkpoint|ckpt)s?[-_=]?([0-9]{1,15})(?![0-9]|\.[0-9])", re.IGNORECASE)
_NAMES_A_STEP = re.compile(r"(step|iter|iteration|checkpoint|ckpt|epoch)s?[-_=]?[0-9#]", re.IGNORECASE)


class SavedStep(Struct, frozen=True):
    """A checkpoint of a run. `number` is its step or, if only that is named, its epoch."""

    number: int
    model: LocatedModel


class Series(Struct, frozen=True):
    """A run's checkpoints in order, and a checkpoint of each other series that lies with them."""

    steps: list[SavedStep]
    others: list[str] = []
    is_by_position: bool = False  # Whether the steps only count the checkpoints, since their names give no order.


def find_series(paths: Sequence[Location]) -> Series:
    """Return the longest numbered series in one folder or, given several paths, those models in that order.

    Raises:
        TensorloupeError: There are not two checkpoints.
    """
    for path in paths:
        require_present(path)
    if len(paths) > 1:
        return _given_series(paths)
    [folder] = paths
    found = (model for model in find_models(folder) if isinstance(model, LocatedModel))
    candidates = _numbered_series(folder, found) if folder.is_dir() else []
    if not candidates:
        remedy = "Give a folder with names such as checkpoint-500 or epoch=3.ckpt, or give the checkpoints in order."
        raise TensorloupeError("there is no numbered series of checkpoints here.", remedy, where=folder)
    longest, *others = candidates
    return Series(longest, [other[-1].model.path.name_from(folder) for other in others])


def _given_series(paths: Sequence[Location]) -> Series:
    """Return models in the order given, unless that is a wildcard's, which puts step 1000 before step 500."""
    names, models = list(map(str, paths)), list(map(locate, paths))
    numbers = _numbers(names)
    if numbers and (numbers == sorted(numbers) or _could_be_from_a_wildcard(names)):
        return Series(sorted(map(SavedStep, numbers, models), key=lambda step: step.number))
    return Series([SavedStep(number, model) for number, model in enumerate(models, 1)], is_by_position=True)


def _could_be_from_a_wildcard(names: list[str]) -> bool:
    """Return whether names differ only in their numbers, and are sorted as text. Some shells ignore punctuation."""
    if len({_NUMBER.sub("#", name) for name in names}) > 1:
        return False
    return names in (sorted(names), sorted(names, key=lambda name: re.sub(r"[\W_]", "", name)))


def looks_like_run(folder: Location) -> bool:
    """Return whether most of a folder's models are one series that is named by steps or epochs."""
    if not folder.is_dir():
        return False
    listed = [model for model in islice(find_models(folder), MOST_LOOKED_AT) if isinstance(model, LocatedModel)]
    longest = next(iter(_numbered_series(folder, listed)), [])
    is_named_so = bool(longest) and bool(_NAMES_A_STEP.search(longest[0].model.path.name_from(folder)))
    return is_named_so and 2 * len(longest) >= len(listed)


def _numbered_series(folder: Location, models: Iterable[LocatedModel]) -> list[list[SavedStep]]:
    """Return each set of models whose paths differ only in their numbers, the longest first."""
    by_template: dict[str, dict[str, LocatedModel]] = defaultdict(dict)
    for model in models:
        if not file_names.is_training_file(model.entry.name):
            name = model.path.name_from(folder)
            by_template[_NUMBER.sub("#", name)][name] = model
    series = []
    for template, named in sorted(by_template.items()):
        if len(named) < 2:
            continue
        numbers = _numbers(list(named))
        if numbers is None and _NAMES_A_STEP.search(template):
            series += _by_parent(named)
        elif numbers is not None:
            steps = (SavedStep(number, model) for number, model in zip(numbers, named.values(), strict=True))
            series.append(sorted(steps, key=lambda step: step.number))
    return sorted(series, key=lambda steps: (-len(steps), "ema" in steps[0].model.path.name.lower()))


def _by_parent(named: dict[str, LocatedModel]) -> list[list[SavedStep]]:
    """Return the series of several runs that repeat their steps, such as Lightning's `version_0` and `version_1`."""
    by_parent: dict[Location, list[LocatedModel]] = defaultdict(list)
    for model in named.values():
        by_parent[model.path.parent].append(model)
    if len(by_parent) == 1:
        raise TensorloupeError(
            f"the steps of {some(named)} cannot be told apart.",
            "Give the checkpoints in order.",
            where=next(iter(by_parent)),
        )
    return [steps for parent in reversed(by_parent) for steps in _numbered_series(parent, by_parent[parent])]


def _numbers(names: list[str]) -> list[int] | None:
    """Return a different number for each name: the one that is called a step, or else the last that differs."""
    labelled = [_STEP.findall(name) for name in names]
    columns = [[int(found[-1]) for found in labelled]] if all(labelled) else []
    wholes = [[int(text) for text in _NUMBER.findall(name) if text.isdigit() and len(text) < 16] for name in names]
    if len(set(map(len, wholes))) == 1 and (not columns or len(set(columns[0])) == 1):
        columns += reversed([list(column) for column in zip(*wholes, strict=True)])
    return next((column for column in columns if len(set(column)) == len(names)), None)
