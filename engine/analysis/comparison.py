"""Comparing two checkpoints, whatever their formats and names."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal

from msgspec import Struct, structs

from tensorloupe.engine.analysis import coverage
from tensorloupe.engine.analysis.coverage import Unchecked
from tensorloupe.engine.analysis.difference import Difference, are_comparable, differences
from tensorloupe.engine.analysis.originals import lined_up
from tensorloupe.engine.analysis.outcome import summary_of
from tensorloupe.engine.analysis.pairing import Pairing
from tensorloupe.engine.analysis.transposes import looks_transposed, transposed
from tensorloupe.engine.core.checkpoint import SMALL_CONSTANT, Checkpoint, LongArray
from tensorloupe.engine.core.tensor import Tensor, announce_reading
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.readers.common import literals
from tensorloupe.engine.support import jobs, notebook
from tensorloupe.engine.support.text import number_text, plural, some
from tensorloupe.engine.weights import quantisation
from tensorloupe.engine.weights.unpacking import unpacked

TABLE_HEADER = ("", "Tensor", "Largest", "Relative", "Cosine", "")
_GRAPHS_NOT_COMPARED = "Only the tensors were compared. The graphs may still differ."
_UNRELATED = 0.7  # A square matrix is about 1.4 times its own norm away from its transpose.


class Pair(Struct, frozen=True, gc=False):
    """A tensor of A and its partner in B. The three measures are over the positions that are finite on both sides.

    Attributes:
        a: The tensor's name in A.
        b: Its name in B.
        max_abs: The largest difference between two values.
        relative_norm: The norm of the difference, divided by the norm in A.
        cosine: The cosine similarity of the two.
        non_finite: The number of positions where one side has a NaN or Inf, and the other has something else.
        rounding: Whether the rounding to another dtype explains the whole change.
        reason: Why the pair was not compared, if it was not.
        scheme: How the pair's quantised side is stored. If both are quantised, it is the one with fewer bits.
        bits: The bits per weight of that side, scales included.
        transposed: Whether B holds the transpose, and was turned in order to compare.
        recovered: The name that a graph shows for a weight that is anonymous on both sides.
    """

    a: str
    b: str
    status: Literal["same", "changed", "reshaped", "not compared"]
    max_abs: float | None = None
    relative_norm: float | None = None
    cosine: float | None = None
    non_finite: int = 0
    rounding: bool = False
    reason: str | None = None
    scheme: str | None = None
    bits: float | None = None
    transposed: bool = False
    recovered: str | None = None

    @property
    def word(self) -> str:
        """The status as it is shown, which also tells rounding and renaming apart."""
        if self.rounding:
            return "rounded"
        if self.status == "same" and self.transposed:
            return "transposed"
        if self.status == "same" and self.a != self.b:
            return "renamed"
        return self.status

    def cells(self) -> list[str]:
        """Return the texts of a table's row, in the order of `TABLE_HEADER`."""
        names = self.a if self.a == self.b else f"{self.a} -> {self.b}"
        names = f"{self.recovered} ({names})" if self.recovered else names
        numbers = ["", "", ""]
        if self.status == "changed":
            numbers = [number_text(number) for number in (self.max_abs, self.relative_norm, self.cosine)]
        remark = f"{self.non_finite:,} NaN or Inf" if self.non_finite else self.reason
        turned = "transposed" if self.transposed and self.word != "transposed" else None
        stored = f"{self.scheme}, {self.bits:.3g} bits" if self.bits else None
        return [self.word, names, *numbers, ", ".join(filter(None, (stored, turned, remark)))]


class Comparison(Struct, frozen=True):
    """The result of `compare`.

    Attributes:
        summary: The outcome in a few words.
        pairs: The paired tensors, in A's order.
        only_a: The names of A's tensors that have no partner, apart from the `constants`.
        only_b: The same for B.
        metadata: The entries that differ, with their values in A and in B. A side that lacks one has None.
        config: The same for the configs.
        unchecked: The files of weights that were not opened.
        notes: Sentences on what was rearranged or assumed in order to compare.
        bits: The bits per weight of the quantised pairs together, if any of those has changed.
        constants: The small constants of a graph that have no partner, such as shapes and scalars, under `A` or `B`.
    """

    summary: str
    pairs: list[Pair]
    only_a: list[str]
    only_b: list[str]
    metadata: dict[str, tuple[Any, Any]]
    config: dict[str, tuple[Any, Any]]
    unchecked: list[Unchecked]
    notes: tuple[str, ...] = ()
    bits: float | None = None
    constants: dict[str, list[str]] = {}

    @property
    def worst_first(self) -> list[Pair]:
        """The pairs by their relative change, largest first. Those that have none come last."""
        return sorted(self.pairs, key=lambda pair: (not pair.non_finite, -(pair.relative_norm or 0)))

    @property
    def not_compared(self) -> list[Unchecked]:
        """The pairs, by their names in A, the files and the constants that were not compared."""
        pairs = [Unchecked(pair.a, pair.reason) for pair in self.pairs if pair.reason]
        constants = [
            Unchecked(name, f"It is a small constant that only the graph of {side} has.")
            for side, names in self.constants.items()
            for name in names
        ]
        return pairs + self.unchecked + constants

    @property
    def differs(self) -> bool:
        """False only if there are tensors, and every one was compared and is the same under the same name."""
        if self.only_a or self.only_b or self.constants or self.unchecked or not self.pairs:
            return True
        return any(pair.word != "same" for pair in self.pairs)

    def unpaired_rows(self) -> list[list[str]]:
        """Return the table's rows for the tensors that only one side has, and for the files that were not opened."""
        rows = [["only in A", name, "", "", "", ""] for name in self.only_a]
        rows += [["only in B", name, "", "", "", ""] for name in self.only_b]
        for side, names in self.constants.items():
            rows.append([f"only in {side}", f"({plural(len(names), 'small constant')})", "", "", "", some(names, 2)])
        return rows + [["not compared", entry.name, "", "", "", entry.reason] for entry in self.unchecked]

    def _repr_html_(self) -> str:
        """Return the first rows as tables, for a notebook. Pairs that are the same come last."""
        unpaired = self.unpaired_rows()
        differing = (pair.cells() for pair in self.pairs if pair.word != "same")
        same = (pair.cells() for pair in self.pairs if pair.word == "same")
        html = notebook.paragraph(self.summary)
        html += notebook.table(TABLE_HEADER, chain(differing, unpaired, same), len(self.pairs) + len(unpaired))
        for title, entries in (("Metadata", self.metadata), ("Config", self.config)):
            rows = ((key, str(in_a), str(in_b)) for key, (in_a, in_b) in entries.items())
            html += notebook.table([title, "A", "B"], rows, len(entries))
        return html


class _Doubts:
    """What is known about two checkpoints that would make a comparison of their numbers misleading."""

    def __init__(self, a: Checkpoint, b: Checkpoint) -> None:
        self.ambiguous_a, self.ambiguous_b = coverage.ambiguous_tensors(a), coverage.ambiguous_tensors(b)
        self.quantised_a = quantisation.find_quantised(a.tensors, quantisation.nodes_of(a)).weights
        self.quantised_b = quantisation.find_quantised(b.tensors, quantisation.nodes_of(b)).weights

    def about(self, a: Tensor, b: Tensor) -> str | None:
        """Return the reason not to compare a pair, if there is one."""
        if a.name in self.ambiguous_a or b.name in self.ambiguous_b:
            return coverage.AMBIGUOUS
        if undecodable := (a.packing and a.missing) or (b.packing and b.missing):
            return undecodable  # Not even its shape is certain.
        is_one_quantised = (a.name in self.quantised_a) != (b.name in self.quantised_b)
        if is_one_quantised and a.dtype != b.dtype:
            return "One side is quantised, and its stored codes are not its values."
        return None


def compare(a: AnyModel, b: AnyModel, *, stored: bool = False) -> Comparison:
    """Pair the tensors of two models, and measure how each pair differs.

    Args:
        a: The first model, or its path.
        b: The second.
        stored: Compare the stored parts of quantised weights, and not their values.

    Returns:
        The pairs, the tensors that only one side has, and the entries of metadata and config that differ.

    Raises:
        TensorloupeError: One of the models has lost tensors.
    """
    a, b = as_checkpoint(a), as_checkpoint(b)
    for problem in (*a.problems, *b.problems):
        if problem.kind == "lost":
            raise problem.as_error()
    if not stored:
        a, b = unpacked(a), unpacked(b)
    jobs.begin_phase("Pairing tensors")
    a, b, partners, notes = lined_up(a, b)
    # Keras numbers a layer's own name afresh in each process, so stored names that both sides have count for more.
    shares_names = not a.own_names.keys().isdisjoint(b.own_names)
    pairing = Pairing(a.tensors, b.tensors, partners, ({}, {}) if shares_names else (a.recovered, b.recovered))
    measured = _differences_by_name(pairing)
    doubts = _Doubts(a, b)
    by_name = {
        in_a.name: _pair(in_a, in_b, measured.get(in_a.name), doubts, in_a.name in pairing.transposed)
        for in_a, in_b in jobs.paced(pairing.pairs)
    }
    bits = _add_schemes(by_name, pairing.pairs)
    for name, meaning in jobs.paced(a.recovered.items()):
        if meaning.name and name in by_name and by_name[name].b in b.recovered:
            by_name[name] = structs.replace(by_name[name], recovered=meaning.name)
    pairs = [by_name[name] for name in a.tensors if name in by_name]
    recast = ((in_a, in_b) for in_a, in_b in pairing.pairs if in_a.scheme != in_b.scheme)
    dtypes = dict.fromkeys((in_a.scheme, in_b.scheme) for in_a, in_b in recast if not by_name[in_a.name].reason)
    unchecked = [
        Unchecked(name, f"In {letter}: {reason}")
        for letter, side in (("A", a), ("B", b))
        for name, reason in side.unopened.items()
    ]
    constants = {"A": _constants_among(pairing.only_a, a), "B": _constants_among(pairing.only_b, b)}
    comparison = Comparison(
        "",
        pairs,
        [name for name in pairing.only_a if name not in constants["A"]],
        [name for name in pairing.only_b if name not in constants["B"]],
        _unequal_settings(a, b),
        _unequal(a.config or {}, b.config or {}),
        unchecked,
        (*notes, *_assumptions("A", a), *_assumptions("B", b)),
        bits,
        {side: list(names) for side, names in constants.items() if names},
    )
    recasts = ", ".join(f"{x} to {y}" for x, y in dtypes)
    are_both_graphs = bool(a.read_graph and b.read_graph)
    if are_both_graphs and not comparison.differs:
        comparison = structs.replace(comparison, notes=(*comparison.notes, _GRAPHS_NOT_COMPARED))
    return structs.replace(comparison, summary=summary_of(comparison, recasts, are_both_graphs))


def _constants_among(unpaired: Mapping[str, Tensor], side: Checkpoint) -> dict[str, Tensor]:
    """Return those of some tensors that are settings of a model's graph, such as a shape or an epsilon."""
    small = {name: tensor for name, tensor in jobs.paced(unpaired.items()) if tensor.count <= literals.LONGEST}
    graph = side.graph() if small else None
    return {
        name: tensor
        for name, tensor in small.items()
        if graph
        and (side.recovered.get(name) == SMALL_CONSTANT or (name in graph.literals and tensor.role != "weight"))
    }


def _add_schemes(pairs: dict[str, Pair], tensors: list[tuple[Tensor, Tensor]]) -> float | None:
    """Give each quantised pair its scheme and bits, and return their bits per weight together if any has changed."""
    size = count = 0
    for a, b in jobs.paced(tensors):
        if (a.is_quantised or b.is_quantised) and pairs[a.name].status in ("same", "changed"):
            side = min((side for side in (b, a) if side.is_quantised), key=lambda side: side.bits_per_value)
            pairs[a.name] = structs.replace(pairs[a.name], scheme=side.scheme, bits=side.bits_per_value)
            size, count = size + side.stored_bytes, count + side.count
    has_changed = count and any(pair.bits and pair.status == "changed" for pair in pairs.values())
    return 8 * size / count if has_changed else None


def _assumptions(letter: str, side: Checkpoint) -> list[str]:
    packings = (tensor.packing for tensor in jobs.paced(side.tensors.values()))
    labels = dict.fromkeys(packing.label for packing in packings if packing and packing.assumption)
    return [f"No config settles the layout of {letter}, so it was read as {label}." for label in labels]


def _differences_by_name(pairing: Pairing) -> dict[str, Difference]:
    """Return the difference of each pair that has numbers, by its name in A. Pairing has measured some already.

    Matrices that do not fit as they are, but do once one is turned, are added to `pairing.transposed`.
    """
    pending = [(a, b) for a, b in jobs.paced(pairing.pairs) if a.name not in pairing.measured]
    measured = _measure([(a, transposed(b) if a.name in pairing.transposed else b) for a, b in jobs.paced(pending)])
    unlike = (
        (a, b)
        for a, b in jobs.paced(pending)
        if a.name not in measured or (measured[a.name].relative_norm or 0) > _UNRELATED
    )
    turned = [(a, transposed(b)) for a, b in unlike if a.name not in pairing.transposed and looks_transposed(a, b)]
    for name, difference in _measure(turned).items() if turned else ():
        if (difference.relative_norm or 0) <= _UNRELATED:
            measured[name] = difference
            pairing.transposed.add(name)
    return measured | pairing.measured


def _measure(pairs: list[tuple[Tensor, Tensor]]) -> dict[str, Difference]:
    wanted = [(a, b) for a, b in jobs.paced(pairs) if are_comparable(a, b)]
    announce_reading(tensor for pair in wanted for tensor in pair)
    jobs.begin_phase("Comparing", 2 * sum(a.count for a, _ in wanted))
    return {a.name: difference for (a, _), difference in zip(wanted, differences(wanted), strict=True)}


def _pair(a: Tensor, b: Tensor, difference: Difference | None, doubts: _Doubts, is_turned: bool) -> Pair:
    """Return the verdict on two tensors. `difference` is None if their values could not be compared."""
    if reason := doubts.about(a, b):
        return Pair(a.name, b.name, "not compared", reason=reason)
    if a.shape != b.shape and not is_turned:
        return Pair(a.name, b.name, "reshaped")
    if difference is None:
        return _by_bytes(a, b)
    numbers = difference.max_abs, difference.relative_norm, difference.cosine, difference.non_finite
    if difference.is_none and _have_other_activation_scales(a, b):
        return Pair(a.name, b.name, "changed", *numbers, transposed=is_turned)
    if difference.is_none:
        return Pair(a.name, b.name, "same", *numbers, transposed=is_turned)
    return Pair(a.name, b.name, "changed", *numbers, rounding=difference.is_rounding, transposed=is_turned)


def _have_other_activation_scales(a: Tensor, b: Tensor) -> bool:
    """Return whether two weights with the same values scale their layers' inputs or outputs differently."""
    if not (a.packing and b.packing):
        return False
    x, y = ([scale.sha256() for scale in packing.activation_scales] for packing in (a.packing, b.packing))
    return x != y


def _by_bytes(a: Tensor, b: Tensor) -> Pair:
    """Compare tensors that have no numbers. Strings and records have no fixed bytes either."""
    if a.dtype == b.dtype and not (a.missing or b.missing) and (digest := a.sha256()):
        return Pair(a.name, b.name, "same" if digest == b.sha256() else "changed")
    return Pair(a.name, b.name, "not compared", reason=coverage.why_unreadable(a) or coverage.why_unreadable(b))


def _unequal_settings(a: Checkpoint, b: Checkpoint) -> dict[str, tuple[Any, Any]]:
    """Return the metadata and the values that differ. Two long lists may do so past the part of them that is shown."""
    in_both = a.plain_values.keys() & b.plain_values.keys()
    whole = {key: pair for key, pair in _unequal(a.plain_values, b.plain_values).items() if key in in_both}
    return whole | _unequal({**a.values, **a.metadata}, {**b.values, **b.metadata})


def _unequal(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return both values of each entry that differs. They are also compared as text, in which NaN equals itself."""

    def as_text(value: Any) -> str:
        return repr(list(value) if isinstance(value, LongArray) else value)

    both = {key: (a.get(key), b.get(key)) for key in {**a, **b}}
    return {key: (in_a, in_b) for key, (in_a, in_b) in both.items() if in_a != in_b and as_text(in_a) != as_text(in_b)}
