from pathlib import Path

import pytest
import torch
from helpers import assert_same, convert, refusal
from safetensors.torch import save_file

STACKING = """
from = ["l.{i}.{e}.a", "l.{i}.{e}.b"]
to = "l.{i}.ab"
do = ["concat()", "stack('e')", "permute(0, 2, 1)"]
"""
UNSTACKING = """
from = "l.{i}.ab"
to = ["l.{i}.{e}.a", "l.{i}.{e}.b"]
do = ["unstack('e')", "transpose()", "split(2)"]
"""


def by_rule(rule, tensors):
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, "m")
    Path("r.toml").write_text(f"version = 1\n[[rule]]\n{rule}")
    return convert("m", "r.toml")


def layouts():
    """Return two layers, of 12 experts and of 1, apart and stacked."""
    stacks = [torch.randn(count, 4, 3) for count in (12, 1)]
    apart = {
        f"l.{i}.{e}.{name}": part
        for i, stack in enumerate(stacks)
        for e, expert in enumerate(stack)
        for name, part in zip("ab", expert.chunk(2), strict=True)
    }
    return apart, {f"l.{i}.ab": stack.mT for i, stack in enumerate(stacks)}


def test_any_number_of_tensors_is_stacked_in_the_order_of_their_numbers_and_back():
    apart, stacked = layouts()
    assert_same(by_rule(STACKING, apart), stacked)
    assert_same(by_rule(UNSTACKING, stacked), apart)


def test_a_gap_or_an_odd_shape_is_refused():
    apart, _ = layouts()
    with_gap = {name: tensor for name, tensor in apart.items() if ".7." not in name}
    assert "there is no l.0.7.a" in refusal(by_rule, STACKING, with_gap)
    assert "cannot be stacked" in refusal(by_rule, STACKING, apart | {"l.0.7.a": torch.ones(5, 3)})
    assert "cannot be unstacked" in refusal(by_rule, UNSTACKING, {"l.0.ab": torch.ones(0, 3, 4)})


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ("stack(e)", "in quotes"),
        ("stack('e')", "does not capture"),
        ("unstack('i')", "needs a new name"),
        ("""unstack('e')", "stack('i')""", "only once"),
        ("require(shapes == [[3]], 'it must be 3 long')", "w.0 (2): it must be 3 long"),
        ("reshape(lacking('length to give'))", "there is no length to give"),
    ],
)
def test_mistakes_and_unmet_requirements(do, message):
    assert message in refusal(by_rule, f'from = "w.{{i}}"\nto = "x"\ndo = ["{do}"]', {"w.0": torch.ones(2)})
