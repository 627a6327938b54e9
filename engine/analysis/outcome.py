"""The outcome of a comparison in a few words, which claim no more than was compared."""

from collections import Counter
from statistics import median
from typing import TYPE_CHECKING

from tensorloupe.engine.support.text import plural

if TYPE_CHECKING:
    from tensorloupe.engine.analysis.comparison import Comparison, Pair


def summary_of(comparison: "Comparison", dtypes: str, are_both_graphs: bool) -> str:
    """Return the words for a comparison.

    Args:
        comparison: What was found.
        dtypes: The changes of dtype, as text.
        are_both_graphs: Whether both models have a graph. Only then is a constant that one lacks a gap.
    """
    pairs = comparison.pairs
    compared = [pair for pair in pairs if pair.status != "not compared"]
    skipped = len(pairs) - len(compared)
    unpaired = (("A", comparison.only_a), ("B", comparison.only_b))
    gaps = [f"{len(names):,} only in {side}" for side, names in unpaired if names]
    if comparison.unchecked:
        gaps.append(f"{plural(len(comparison.unchecked), 'file')} not compared")
    constants = [
        f"{plural(len(names), 'small constant')} only in {side}'s graph" for side, names in comparison.constants.items()
    ]
    if not pairs:
        return ", ".join(["No tensor in common", *gaps, *constants]) if gaps or constants else "Neither has any tensors"
    if not compared:
        return ", ".join([f"{plural(skipped, 'tensor')} not compared", *gaps, *constants])
    if skipped:
        gaps.insert(0, f"{skipped:,} not compared")
    is_everything = not (gaps or (constants and are_both_graphs))
    outcome = ", ".join([_changes(compared) or _likeness(compared, dtypes, is_everything), *gaps])
    outcome += _quantisation_error(pairs, comparison.bits)
    return f"{outcome}; {', '.join(constants)}" if constants else outcome


def _changes(pairs: list["Pair"]) -> str:
    """Return how many pairs changed or were reshaped, or nothing if none was."""
    counts = Counter(pair.word for pair in pairs if pair.status != "same")
    words = [word for word in ("changed", "reshaped") if counts[word]]
    if not words:
        return ""
    first, *others = words
    parts = [f"{counts[first]:,} of {plural(len(pairs), 'tensor')} {first}"]
    parts += [f"{counts[word]:,} {word}" for word in others]
    if non_finite := sum(pair.non_finite > 0 for pair in pairs):
        parts.append(f"{non_finite:,} with NaN or Inf on one side")
    if any(pair.a != pair.b for pair in pairs):
        parts.append("under other names")
    return ", ".join(parts)


def _likeness(pairs: list["Pair"], dtypes: str, is_everything: bool) -> str:
    """Return the words for pairs that are all the same."""
    words = "Same weights" if is_everything else f"{plural(len(pairs), 'tensor')} the same"
    if any(pair.a != pair.b for pair in pairs):
        words += " under other names"
    if turned := sum(pair.transposed for pair in pairs):
        words += f" ({turned:,} transposed)"
    if any(pair.rounding for pair in pairs):
        words += f" up to rounding ({dtypes})"
    elif dtypes:
        words += f" in another dtype ({dtypes})"
    return words


def _quantisation_error(pairs: list["Pair"], bits: float | None) -> str:
    """Return the end of the summary of a model and its quantised form."""
    quantised = [pair for pair in pairs if pair.bits] if bits else []
    errors = [pair.relative_norm for pair in quantised if pair.relative_norm is not None]
    if not (errors and any(pair.word == "changed" for pair in quantised)):
        return ""
    return f": at {bits:.3g} bits per weight, the median error is {median(errors):.1%} and the worst {max(errors):.1%}"
