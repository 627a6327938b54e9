"""Small tensors that are cast together come out, and are judged, as each would be alone."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from tensorloupe.engine import TensorloupeError, export_checkpoint, remap_checkpoint


def small_tensors(**changed):
    generator = torch.Generator().manual_seed(0)
    dtypes = [torch.float32] * 7 + [torch.bfloat16] * 3 + [torch.int32, torch.float64]
    shapes = [(3, 5), (), (0, 4), (7,), (70, 70)]
    tensors = {f"t{n}": (torch.randn(shapes[n % 5], generator=generator) * 9).to(dtypes[n % 12]) for n in range(700)}
    return tensors | changed


def export(tensors, dtype="float16", save=save_file):
    save(tensors, "m")
    return export_checkpoint(remap_checkpoint("m", dtype=dtype), "out.safetensors")


@pytest.mark.parametrize("save", [save_file, torch.save])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_values_are_those_of_torch(save, dtype):
    tensors = small_tensors(t300=torch.tensor([0.0, 1.0]), t500=torch.tensor([float("nan"), float("inf")]))
    assert not export(tensors, dtype, save).notes
    expected = {
        name: old.to(getattr(torch, dtype)) if old.is_floating_point() else old for name, old in tensors.items()
    }
    torch.testing.assert_close(load_file("out.safetensors"), expected, rtol=0, atol=0, equal_nan=True)


def test_an_overflow_names_only_its_own_tensor():
    with pytest.raises(TensorloupeError, match=r": t300 holds 1e\+06, which overflows"):
        export(small_tensors(t300=torch.tensor([1.0, 1e6])))


def test_a_flushed_tensor_is_noted_and_one_of_zeros_is_not():
    result = export(small_tensors(t300=torch.full((4,), 1e-12), t301=torch.zeros(4)))
    assert result.notes == ("The cast to float16 flushed 1 whole tensor to zero: t300.",)
