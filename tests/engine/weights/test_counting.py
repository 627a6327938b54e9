import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import convert, weights

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.probes import model_size
from tensorloupe.engine.weights.structure import build_tree, in_reading_order

A, B = weights(1), weights(2)
SIZE = sum(tensor.numel() for tensor in A.values())
BASE = torch.rand(4, 4)
ADAM = {"state": {0: {"exp_avg": torch.ones(3, 3)}}, "param_groups": [{"lr": 0.1}]}
GPTQ = {
    "q.qweight": torch.zeros(8, 32, dtype=torch.int32),
    "q.qzeros": torch.zeros(1, 4, dtype=torch.int32),
    "q.scales": torch.ones(1, 32),
}


def parameters(path):
    """The count, on which the banner and the tree must agree."""
    checkpoint = open_checkpoint(path)
    counts, tree = model_size.count(checkpoint), build_tree(in_reading_order(checkpoint.weights.values()))
    assert (tree.parameters, tree.bytes) == (counts.parameters, counts.bytes)
    return counts.parameters


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (A | {"head.weight": A["embed.weight"]}, SIZE),
        (torch.nn.BatchNorm1d(3).state_dict(), 6),
        ({"model": A, "ema": B, "optimizer": ADAM}, SIZE),
        ({"model": A, "ema": A}, SIZE),
        ({"z": A, "z_ema": B, "critic": {"weight": BASE}}, SIZE),
        ({"state_dict": A | {"betas": torch.ones(9), "model_ema.embedweight": B["embed.weight"]}}, SIZE),
        (A | {"ema.conv.weight": BASE}, SIZE + 16),
        ({"encoder": A, "head": {"weight": BASE}}, SIZE + 16),
        (ADAM, 0),
        (GPTQ, 64 * 32),
        ({"a": BASE, "b": BASE.T, "c": BASE.view(2, 2, 4).permute(2, 0, 1)}, 16),
        ({"a": BASE[:2], "b": BASE[::2], "c": BASE[:, :2], "d": BASE[:, :2].T}, 24),
        ({"a": torch.empty(4, 4, device="meta"), "b": torch.empty(4, 4, device="meta")}, 32),
    ],
)
def test_parameters_are_counted_alike_everywhere(saved, expected):
    torch.save(saved, "m.pt")
    assert parameters("m.pt") == expected


def test_equal_arrays_are_not_tied():
    shared = np.zeros(3)
    Path("m.pkl").write_bytes(pickle.dumps({"a": np.zeros(3), "b": np.zeros(3), "c": shared, "d": shared}))
    assert parameters("m.pkl") == 9


def test_different_views_are_each_exported():
    torch.save({"a": BASE[:2], "b": BASE[::2], "c": BASE, "d": BASE.T, "e": BASE}, "m.pt")
    assert list(convert("m.pt", ties="once")) == ["a", "b", "c", "d"]
