import pytest
import torch
from helpers import assert_same, convert, refusal
from safetensors.torch import save_file

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("target", FLOATS)
@pytest.mark.parametrize("source", FLOATS)
def test_rounds_as_torch_does(source, target):
    torch.manual_seed(0)
    spread = torch.randn(70_000, dtype=torch.float64) * 10 ** torch.empty(70_000).uniform_(-12, 1.5)
    halfway = torch.arange(4096, dtype=torch.float64) / 4096 + 1
    values = torch.cat([spread, halfway, halfway + 2**-30, torch.tensor([0.0, -0.0])]).to(getattr(torch, source))
    others = {"ids": torch.tensor([100_001]), "mask": torch.tensor([True]), "z": torch.ones(1, dtype=torch.complex64)}
    save_file({"w": values} | others, "m")
    assert_same(convert("m", dtype=target), {"w": values.to(getattr(torch, target))} | others)


@pytest.mark.parametrize(
    ("value", "dtype"), [(65520.0, "float16"), (-1e300, "float32"), (float("inf"), "float8_e4m3fn")]
)
def test_an_overflow_is_refused(value, dtype):
    save_file({"big": torch.tensor([float("nan"), value], dtype=torch.float64)}, "m")
    assert "--keep-dtype 'big'" in refusal(convert, "m", dtype=dtype)
    assert convert("m", dtype=dtype, keep_dtype=["big"])["big"][1] == value


def test_what_was_not_finite_stays_so():
    save_file({"w": torch.tensor([float("-inf"), 65519.0, float("nan")])}, "m")
    result = convert("m", dtype="float16")["w"]
    assert result[:2].tolist() == [float("-inf"), 65504] and result[2].isnan()
