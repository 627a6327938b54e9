from operator import attrgetter
from pathlib import Path

import pytest
import torch
from helpers import weights
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.analysis.comparison import compare
from tensorloupe.engine.analysis.difference import differences, subtracted
from tensorloupe.engine.analysis.health import check_health


def compared(a, b):
    torch.save(a, "a")
    torch.save(b, "b")
    return compare(open_checkpoint("a"), open_checkpoint("b"))


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        ("bfloat16", 1),
        ("float32", 1),
        ("float32", 1e9),
        ("float32", 1e-9),
        ("float32", 1e37),
        ("float32", 1e-30),
        ("float64", 1e200),
        ("complex64", 1),
        ("int32", 1e3),
    ],
)
def test_the_numbers_agree_with_float64(dtype, scale):
    torch.manual_seed(0)
    base = torch.randn(300_001, dtype=torch.float64)
    a, b = ((side * scale).to(getattr(torch, dtype)) for side in (base, base + torch.randn_like(base) / 10))
    (pair,) = compared({"w": a}, {"w": b}).pairs
    x, y = ((side.real if side.is_complex() else side).double() / scale for side in (a, b))
    expected = (x - y).abs().max() * scale, (x - y).norm() / x.norm(), x @ y / x.norm() / y.norm()
    assert (pair.max_abs, pair.relative_norm, pair.cosine) == pytest.approx(
        [each.item() for each in expected], rel=1e-6, abs=0
    )


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        ([1.0, torch.nan, torch.inf], [1.0, torch.nan, torch.inf], "same"),
        ([1.0, torch.nan], [1.0, 2.0], "changed"),
        ([torch.inf], [-torch.inf], "changed"),
        ([2**62], [2**62 + 1], "changed"),
        ([1e-44], [0.0], "changed"),
        ([1, 2], [1.0, 2.0], "same"),
        ([1, 2], [[1, 2]], "reshaped"),
    ],
)
def test_status(a, b, status):
    assert compared({"w": torch.tensor(a)}, {"w": torch.tensor(b)}).pairs[0].status == status


def test_another_root_and_prefix_prefers_the_live_weights():
    tuned = {f"module.{name}": tensor for name, tensor in (weights() | {"head.bias": torch.ones(5)}).items()}
    result = compared(weights(), {"ema": tuned, "state_dict": tuned})
    assert all(pair.b == f"state_dict.module.{pair.a}" for pair in result.pairs)
    assert result.summary == "1 of 5 tensors changed, under other names, 5 only in B"


def test_a_rename_is_found_by_content_even_across_a_cast():
    zeros = {f"layers.{n}.fc.bias": torch.zeros(8) for n in range(3)}
    renamed = {
        name.replace("layers", "h").replace("fc", "dense") + "_": t.half() for name, t in (weights() | zeros).items()
    }
    result = compared(weights() | zeros, renamed)
    assert all(pair.b == pair.a.replace("layers", "h").replace("fc", "dense") + "_" for pair in result.pairs)
    assert result.summary == "Same weights under other names up to rounding (float32 to float16)"


def test_unrelated_heads_are_not_paired():
    heads = [{f"{name}.weight": torch.randn(4, 4), f"{name}.bias": torch.randn(4)} for name in ("vocab", "classifier")]
    result = compared(weights() | heads[0] | {"epoch": 1}, weights() | heads[1] | {"epoch": 2})
    assert (result.only_a, result.only_b, result.metadata) == (list(heads[0]), list(heads[1]), {"epoch": (1, 2)})


def test_the_difference_as_a_tensor():
    compared({"w": torch.tensor([1, torch.nan, torch.nan]).bfloat16()}, {"w": torch.tensor([3, torch.nan, 0])})
    difference = subtracted(*(open_checkpoint(side).tensors["w"] for side in "ab")).torch()
    torch.testing.assert_close(difference, torch.tensor([2, 0, torch.nan]), equal_nan=True)


def test_an_export_is_paired_with_the_set_that_it_came_from():
    pairs = compared({"model": weights(1), "ema": weights(2)}, weights(2)).pairs
    assert {(pair.a.partition(".")[0], pair.status) for pair in pairs} == {("ema", "same")}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_small_tensors_taken_together_compare_as_they_do_alone(dtype):
    a = {str(n): values.clone() for n, values in enumerate(torch.randn(40, 3, 7, generator=torch.manual_seed(0)))}
    b = {name: (values + int(name) % 3 / 4).to(dtype) for name, values in a.items()}
    a["0"][0, 0] = b["0"][0, 0] = b["3"][1, 1] = torch.nan
    a["6"][:] = 0
    save_file(a, "a")
    torch.save(b, "b")
    pairs = [(tensor, open_checkpoint("b").tensors[name]) for name, tensor in open_checkpoint("a").tensors.items()]
    numbers = attrgetter("max_abs", "relative_norm", "cosine", "non_finite", "within_rounding")
    for together, pair in zip(differences(pairs), pairs, strict=True):
        assert numbers(together) == pytest.approx(numbers(differences([pair])[0]))


@pytest.mark.parametrize("count", [1, 10])  # Ten small tensors are compared as one pack.
@pytest.mark.parametrize(("scale", "dtype"), [(3e-4, torch.float8_e4m3fn), (1e-9, torch.float16)])
def test_a_loss_is_not_rounding(scale, dtype, count):
    torch.manual_seed(0)
    faint = {f"w{n}": torch.randn(64, 8) * scale for n in range(count)}
    result = compared(faint, {name: tensor.to(dtype) for name, tensor in faint.items()})
    assert {pair.word for pair in result.pairs} == {"changed"} and "rounding" not in result.summary
    assert not compared(faint, {f"other_{name}": tensor.to(dtype) for name, tensor in faint.items()}).pairs


def test_an_ordinary_float8_cast_is_rounding():
    result = compared(weights(), {name: tensor.to(torch.float8_e5m2) for name, tensor in weights().items()})
    assert result.summary == "Same weights up to rounding (float32 to float8_e5m2)"


def test_what_cannot_be_read_is_not_compared():
    meta = {"meta": torch.empty(4, 4, device="meta")}
    result = compared(weights() | meta, weights() | meta)
    assert (result.summary, result.differs) == ("5 tensors the same, 1 not compared", True)
    assert (result.pairs[-1].status, [entry.name for entry in result.not_compared]) == ("not compared", ["meta"])
    assert compared(meta, meta).summary == "1 tensor not compared"
    assert compared({"epoch": 1}, {"epoch": 1}).differs


def test_codes_are_not_compared_with_values():
    quantised = {"fc.weight": torch.full((4, 4), 2, dtype=torch.int8), "fc.odd_scale": torch.tensor(0.5)}
    assert compared({"fc.weight": torch.ones(4, 4)}, quantised).pairs[0].status == "not compared"
    assert compared(quantised, quantised).summary == "Same weights"


def test_weights_that_were_not_opened_are_not_vouched_for():
    Path("m").mkdir()
    Path("m/config.json").write_text('{"model_type": "mine"}')
    save_file(weights(), "m/model.safetensors")
    torch.save({"state_dict": weights(1)}, "m/best.pt")
    save_file(weights(), "b")
    result = compare(open_checkpoint("m"), open_checkpoint("b"))
    assert (result.summary, result.differs) == ("5 tensors the same, 1 file not compared", True)
    health = check_health(open_checkpoint("m"))
    assert [entry.name for entry in health.unchecked] == ["best.pt"]
    assert health.summary == "No findings, but 1 file was not checked."


def test_lists_that_differ_only_past_what_is_shown_of_them():
    for name, last in (("a.pt", 0.1), ("b.pt", 0.2)):
        torch.save({"w": torch.ones(2), "losses": [0.1] * 500 + [last]}, name)
    assert compare("a.pt", "b.pt").metadata["losses"][1][-1] == 0.2
