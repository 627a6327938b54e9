"""The section that says how a graph is used: what it takes and gives, and what a runtime needs for it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tensorloupe.engine.core.graph import ValueType
from tensorloupe.engine.core.sections import Fact, FactsSection
from tensorloupe.engine.support.text import size_text, some


def interface(
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    data_sizes: Mapping[str, int | None],
    needs: Sequence[Fact],
    custom_operators: Sequence[str],
    operator_counts: Mapping[str, int],
) -> FactsSection:
    """Return the section that says how a graph is used. The size of a data file that is not there is None."""
    external = [
        Fact(name, "missing, or outside the folder", is_fault=True) if size is None else Fact(name, size_text(size))
        for name, size in data_sizes.items()
    ]
    custom = [Fact("Custom operators", some(custom_operators, 20))] if custom_operators else []
    groups = {
        "Inputs": [Fact(name, kind) for name, kind in inputs.items()],
        "Outputs": [Fact(name, kind) for name, kind in outputs.items()],
        "External data": external,
        "A runtime needs": [*needs, *custom],
        "Operators": [Fact(operator, f"{count:,}") for operator, count in Counter(operator_counts).most_common()],
    }
    shown = {heading: facts for heading, facts in groups.items() if facts}
    return FactsSection("Interface", shown, leading=("Inputs", "Outputs", "A runtime needs"))


def type_text(known: ValueType) -> str:
    """Return a type such as `float32[?, 3]`."""
    if known.shape is None:
        return known.dtype
    return f"{known.dtype}[{', '.join('?' if length is None else str(length) for length in known.shape)}]"
