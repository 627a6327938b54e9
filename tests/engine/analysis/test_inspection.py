import pytest
import torch

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.analysis.inspection import measure_missing, parse_index, sparkline
from tensorloupe.engine.probes.traits import tied_to


@pytest.mark.parametrize(
    ("text", "position"),
    [("1, 2", (1, 2)), ("[-1 -3]", (1, 0)), ("1", (1, 0)), ("2", None), ("0, -4", None), ("0,0,0", None), ("", None)],
)
def test_a_typed_index(text, position):
    assert parse_index(text, (2, 3)) == position


def test_only_tensors_with_finite_values_get_a_sparkline():
    torch.save(
        {"a": torch.arange(240.0), "nan": torch.full((3,), torch.nan), "meta": torch.empty(2, device="meta")}, "m"
    )
    tensors, known = open_checkpoint("m").tensors, {}
    measure_missing(tensors.values(), known)
    bars = {name: sparkline(tensor, known.get(name)) for name, tensor in tensors.items()}
    assert bars == {"a": [1.0] * 24, "nan": [], "meta": []}


def test_ties_are_found_by_storage():
    shared = torch.ones(4, 4)
    torch.save({"embed": shared, "head": shared, "copy": shared.clone(), "later_rows": shared[2:]}, "m")
    tensors = open_checkpoint("m").tensors
    assert [tensor.name for tensor in tied_to(tensors["embed"], tensors.values())] == ["head"]
