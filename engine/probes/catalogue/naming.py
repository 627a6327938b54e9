"""What the catalogue makes of a whole model: its name if one fits, or else what it contains or resembles."""

from collections.abc import Callable
from functools import wraps
from typing import cast

from msgspec import Struct

from tensorloupe.engine.probes.catalogue import differences, matching, well_known
from tensorloupe.engine.probes.catalogue.claims import Claim
from tensorloupe.engine.probes.catalogue.matching import Fit
from tensorloupe.engine.probes.catalogue.outline import Outline
from tensorloupe.engine.probes.markers import NameIndex

_LEAST_LIKENESS = 0.5
_CLOSE_LIKENESS = 0.7
_MOST_RESEMBLED = 3


class Naming(Struct, frozen=True):
    """The catalogue's answer.

    Attributes:
        title: The name or, if nothing fits, the parts or the resemblance in words. It is empty if there is neither.
        fits: The architectures that fit exactly, likeliest first.
        near: The nearest of the others.
        bodies: If nothing fits, the layouts of which the model lacks nothing but a head.
        parts: The whole architectures inside a model that nothing fits, and `contains` has them in words.
        conflict: A sentence on how the config or header contradicts the tensors.
    """

    title: str = ""
    fits: tuple[Fit, ...] = ()
    near: tuple[Fit, ...] = ()
    bodies: tuple[Fit, ...] = ()
    parts: tuple[Fit, ...] = ()
    contains: tuple[str, ...] = ()
    conflict: str | None = None


_Search = Callable[[Outline, NameIndex, Claim | None], Naming]


def _remembered(search: _Search) -> _Search:
    """Make a search keep its answer in the outline, which lives on for as long as models like it keep coming."""

    @wraps(search)
    def remembering(outline: Outline, index: NameIndex, claim: Claim | None) -> Naming:
        key = search.__name__, claim
        if key not in outline.answers:
            outline.answers[key] = search(outline, index, claim)
        return cast(Naming, outline.answers[key])

    return remembering


@_remembered
def name_model(outline: Outline, index: NameIndex, claim: Claim | None) -> Naming:
    """Return the architectures that fit a model, and the nearest of those that are whole inside it."""
    bodies = matching.whole_bodies(outline)
    exact = sorted(matching.exact(bodies), key=lambda fit: _likelihood(fit, index))
    if not exact:
        return Naming(near=_nearest(bodies, index), bodies=tuple(bodies))
    fits, conflict = _settled(exact, claim, outline)
    names = {fit.name for fit in exact}
    others = _nearest([fit for fit in bodies if fit.name not in names], index)
    return Naming(_title(fits), tuple(fits), others, conflict=conflict)


@_remembered
def compare_model(outline: Outline, index: NameIndex, claim: Claim | None) -> Naming:
    """Search further for a model that nothing fits, and say what it contains or how it differs from the nearest."""
    near = _nearest(matching.near(outline), index, claim)
    parts = differences.parts(list(name_model(outline, index, claim).bodies), claim.parts if claim else ())
    contains = differences.contents(parts, outline)
    title, conflict = "", None
    if parts and _are_telling(parts, near):
        *others, last = contains
        rest = differences.differences(parts[0])
        title = f"Model with {', '.join(others)} and {last}" if others else ", ".join((f"Model with {last}", *rest))
    elif near:
        title = ", ".join((f"Like {well_known.title_of(near[0].name)}", *differences.differences(near[0])))
    # Converters to GGUF add and merge tensors in ways of their own, and a composite's parts can be any models.
    if claim and claim.name and claim.is_from_a_config and not claim.is_composite and not outline.has_nameless_weights:
        stated = next((fit for fit in near if fit.name == claim.name), None)
        how = f": it is that, {', '.join(differences.differences(stated))}" if stated else ""
        conflict = f"{claim.source} says {claim.word}, but the tensors do not fit that{how}."
    return Naming(title, near=near, parts=tuple(parts), contains=tuple(contains), conflict=conflict)


def _are_telling(parts: list[Fit], near: tuple[Fit, ...]) -> bool:
    """Return whether a model's parts say more about it than the architecture that it is most like."""
    if len(parts) > 1 or not near or near[0].likeness < _CLOSE_LIKENESS:
        return True
    part = parts[0]
    is_backbone = part.wrapper != "" and not any(pattern.startswith(part.prefix) for pattern in part.extra)
    return is_backbone and near[0].matched.bit_count() <= part.matched.bit_count()


def _settled(exact: list[Fit], claim: Claim | None, outline: Outline) -> tuple[list[Fit], str | None]:
    """Return the one fit that a claim names, or else the closest ones, and the conflict if the claim is false."""
    closest = matching.closest(exact)
    if claim is None:
        return closest, None
    stated = [fit for fit in exact if claim.is_of(fit)]
    if stated:
        conflict = claim.wrong_size(outline)
        return (closest if conflict else stated[:1]), conflict
    is_of_a_part = claim.is_composite or any(fit.name.startswith(f"{claim.name}_") for fit in closest)
    if claim.name and not is_of_a_part:
        return closest, f"{claim.source} says {claim.word}, but the tensors are those of {_title(closest)}."
    return closest, None


def _likelihood(fit: Fit, index: NameIndex) -> tuple[bool, int, int, str]:
    """Return a sort key for exact fits. A published size counts for more than fame."""
    lacks_its_size = bool(fit.layout.sizes) and not fit.models
    return lacks_its_size, well_known.rank(fit.name, index), len(fit.options), fit.name


def _nearest(fits: list[Fit], index: NameIndex, claim: Claim | None = None) -> tuple[Fit, ...]:
    """Return the few architectures that are most like a model. Of two nearly as like, the better known leads."""

    def distance(fit: Fit) -> tuple[float, int, str]:
        is_stated = claim is not None and claim.is_of(fit)
        advantage = 0.1 * is_stated + 0.03 * (fit.name in well_known.entries()) - 0.01 * len(fit.options)
        return -round(fit.likeness + advantage, 3), well_known.rank(fit.name, index), fit.name

    alike = [fit for fit in fits if 3 * fit.matched.bit_count() > len(fit.outline.shapes) and not fit.is_slight]
    best: dict[str, Fit] = {}
    for fit in sorted((fit for fit in alike if fit.likeness >= _LEAST_LIKENESS), key=distance):
        best.setdefault(fit.name, fit)
    return tuple(best.values())[:_MOST_RESEMBLED]


def _title(fits: list[Fit]) -> str:
    """Return the likeliest fit's title, as that of a layout if the others go by other names."""
    if size := differences.size_title(fits[0]):
        # The weights of `tf_efficientnet_b0` have the same shapes as those of `efficientnet_b0`, and other outputs.
        return f"{size} layout" if size in fits[0].models and len(fits[0].models) > 1 else size
    titles = [well_known.title_of(fit.name) for fit in fits]
    return titles[0] if len(set(titles)) == 1 else f"{titles[0]} layout"
