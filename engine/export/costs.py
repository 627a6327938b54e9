"""What an export's change of precision would cost each tensor, worked out before anything is written."""

from msgspec import Struct

from tensorloupe.engine.analysis.difference import are_comparable, differences
from tensorloupe.engine.core.tensor import announce_reading
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import number_text, plural
from tensorloupe.engine.weights import cast_losses, casting

COST_HEADER = ("Tensor", "Becomes", "Error", "Largest", "")


class Cost(Struct, frozen=True, gc=False):
    """What one tensor would lose.

    Attributes:
        scheme: Its new dtype or quantisation scheme.
        relative_norm: The norm of the error, divided by the tensor's norm.
        max_abs: The largest error of one value.
        overflows: The number of values that would become NaN or Inf. The other figures leave those out.
    """

    name: str
    scheme: str
    relative_norm: float
    max_abs: float
    overflows: int

    def cells(self) -> list[str]:
        """Return the texts of a table's row, in the order of `COST_HEADER`."""
        remark = f"{plural(self.overflows, 'value')} would overflow" if self.overflows else ""
        return [self.name, self.scheme, f"{self.relative_norm:.2%}", number_text(self.max_abs), remark]


def cast_costs(plan: Remapped) -> list[Cost]:
    """Measure what a plan's casts and scaled FP8 would lose. This reads every tensor that they change.

    Args:
        plan: The result of `remap_checkpoint`.

    Returns:
        A cost for each tensor whose dtype changes, worst first.
    """
    pairs = []
    for name, after in jobs.paced(plan.weights.items()):
        before = casting.uncast(plan.before_cast.get(name, after))
        if before.scheme != after.scheme and are_comparable(before, after):
            pairs.append((before, after))
    announce_reading(before for before, _ in pairs)
    jobs.begin_phase("Measuring the cost", 2 * sum(before.count for before, _ in pairs))
    with cast_losses.counting():  # An overflow is then counted, and does not raise.
        measured = differences(pairs)
    costs = [
        Cost(after.name, after.scheme, change.relative_norm or 0.0, change.max_abs or 0.0, change.non_finite)
        for (_, after), change in zip(pairs, measured, strict=True)
    ]
    return sorted(costs, key=lambda cost: (not cost.overflows, -cost.relative_norm))


def cost_summary(costs: list[Cost]) -> str:
    """Return one sentence on costs that are sorted worst first."""
    if overflowing := sum(bool(cost.overflows) for cost in costs):
        return f"{plural(overflowing, 'tensor')} would overflow."
    if not costs:
        return "No tensor changes its precision, so nothing is lost."
    if not costs[0].relative_norm:
        return "No value would change."
    usual = costs[len(costs) // 2].relative_norm
    return (
        f"Of {plural(len(costs), 'tensor')}, the worst loses {costs[0].relative_norm:.2%} and the median {usual:.2%}."
    )
