from pathlib import Path

import pytest
import quantisers
import torch
from helpers import load, refusal
from safetensors.torch import save_file

from tensorloupe.engine import average, export_checkpoint, open_checkpoint, remap_checkpoint


def saved(count, dtype=torch.float32, shape=(300, 500), **extra):
    torch.manual_seed(0)
    models = [{"w": torch.randn(shape).to(dtype)} | extra for _ in range(count)]
    for number, model in enumerate(models):
        save_file(model, f"{number}.safetensors")
    return [f"{number}.safetensors" for number in range(count)], [model["w"] for model in models]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.complex64])
def test_an_average_is_rounded_once(dtype):
    paths, (a, b, c) = saved(3, dtype)
    export_checkpoint(average(paths, [0.25, 0.5]), "out.safetensors", verify=True)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    expected = (0.25 * a.to(wide) + 0.25 * b.to(wide) + 0.5 * c.to(wide)).to(dtype)
    exactly = {"rtol": 0, "atol": 0} if dtype.itemsize == 2 else {}
    torch.testing.assert_close(load("out.safetensors")["w"], expected, **exactly)


def test_a_wider_dtype_gets_the_unrounded_average():
    paths, weights = saved(3, torch.bfloat16)
    found = remap_checkpoint(average(paths), dtype="float32").tensors["w"].torch()
    torch.testing.assert_close(found, torch.stack(weights).float().mean(0))


def test_a_difference_is_added_and_what_all_share_is_untouched():
    frozen = torch.tensor([0.1, float("-inf"), 1e-30])
    paths, (a, b, c) = saved(3, frozen=frozen, ids=torch.arange(4))
    found = average(paths, [0.3, -0.3]).state_dict()
    torch.testing.assert_close(found["w"], a + 0.3 * (b - c))
    assert torch.equal(found["frozen"], frozen) and torch.equal(found["ids"], torch.arange(4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(("spoilt", "value"), [(0, torch.nan), (2, torch.nan), (1, torch.inf)])
def test_a_model_that_has_diverged_refuses_the_export(dtype, spoilt, value):
    paths, weights = saved(3, dtype)
    weights[spoilt][250, 7] = value
    save_file({"w": weights[spoilt]}, paths[spoilt])
    assert "w holds NaN or Inf" in str(refusal(export_checkpoint, average(paths), "out.safetensors"))
    assert not Path("out.safetensors").exists()


def test_a_nan_that_all_share_is_kept():
    paths, _ = saved(2, unset=torch.tensor([torch.nan, 1.0]))
    assert average(paths).state_dict()["unset"].isnan().tolist() == [True, False]


def test_models_of_one_name_are_told_apart():
    for run in "ab":
        Path(run).mkdir()
        save_file({"w": torch.ones(2)}, f"{run}/last.safetensors")
    a, b = (Path(run, "last.safetensors") for run in "ab")
    assert average([a, b]).notes == (f"Averaged 0.5 × {a}, 0.5 × {b}.",)


def test_only_counters_may_differ_among_integers():
    for name in ("bn.num_batches_tracked", "ids"):
        for number in (1, 2):
            save_file({name: torch.tensor(number), "w": torch.ones(2)}, f"{name}{number}.safetensors")
    result = average([f"bn.num_batches_tracked{number}.safetensors" for number in (1, 2)])
    assert result.tensors["bn.num_batches_tracked"].item() == 1 and "1 counter" in result.notes[-1]
    assert "ids differs" in str(refusal(average, ["ids1.safetensors", "ids2.safetensors"]))


def test_unlike_models_and_wrong_weights_are_refused():
    paths, _ = saved(2)
    save_file({"w": torch.ones(2), "more": torch.ones(2)}, "other.safetensors")
    message = str(refusal(average, [paths[0], "other.safetensors"]))
    assert "also has more" in message and "300×500" in message
    assert "2 weights" in str(refusal(average, paths, [0.5, 0.5]))
    assert "finite" in str(refusal(average, paths, [float("nan")]))


def test_an_overflow_refuses_the_export():
    save_file({"w": torch.tensor([6e4]).half()}, "a.safetensors")
    save_file({"w": torch.tensor([0.0]).half()}, "b.safetensors")
    result = average(["a.safetensors", "b.safetensors"], [-1])
    assert "overflows" in str(refusal(export_checkpoint, result, "out.safetensors"))


def test_wrappers_come_off_and_ties_stay():
    for number in (1.0, 3.0):
        tied = torch.full((2, 2), number).half()
        torch.save({"state_dict": {"a.weight": tied, "b.weight": tied}, "epoch": 1}, f"{number}.pt")
    result = remap_checkpoint(average(["1.0.pt", "3.0.pt"]), ties="once")
    assert list(result.tensors) == ["a.weight"] and result.tensors["a.weight"].item() == 2


def test_quantised_weights_are_averaged_as_floats():
    parts, *_ = quantisers.fp8()
    save_file(quantisers.layer(parts), "a.safetensors")
    weight = open_checkpoint("a.safetensors").weights["fc.weight"].torch()
    save_file({"fc.weight": 3 * weight}, "b.safetensors")
    result = average(["a.safetensors", "b.safetensors"])
    torch.testing.assert_close(result.tensors["fc.weight"].torch(), 2 * weight)
    assert any("Dequantised" in note for note in result.notes)
