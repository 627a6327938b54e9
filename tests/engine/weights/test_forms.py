"""Weights of one form share the working out of their layout, and nothing else."""

import torch
from helpers import refusal, write_files
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.probes.model_size import count


def experts(scale_shape):
    torch.manual_seed(0)
    tensors = {}
    for number in range(3):
        tensors[f"experts.{number}.weight"] = torch.randn(4, 8).to(torch.float8_e4m3fn)
        tensors[f"experts.{number}.weight_scale"] = torch.rand(scale_shape)
    return tensors


def test_each_expert_has_its_own_values_and_scales():
    stored = experts((4, 1))
    save_file(stored, "m.safetensors")
    for name, weight in open_checkpoint("m.safetensors").weights.items():
        assert torch.equal(weight.torch(), stored[name].float() * stored[f"{name}_scale"])
        assert [scale.name for scale in weight.packing.scales] == [f"{name}_scale"]


def test_a_fault_names_the_experts_own_tensor():
    stored = experts((4, 1))
    save_file({name: t.to(torch.complex64) if "scale" in name else t for name, t in stored.items()}, "m.safetensors")
    for name, weight in open_checkpoint("m.safetensors").weights.items():
        assert f"{name}_scale is complex64" in str(refusal(weight.numpy))


def test_layers_whose_own_bytes_state_their_shapes_do_not_share_one():
    stored = {}
    for name, inputs in (("a", 16), ("b", 15)):
        stored[f"{name}.weight_packed"] = torch.zeros(4, 2, dtype=torch.int32)
        stored[f"{name}.weight_scale"] = torch.ones(4, 1)
        stored[f"{name}.weight_shape"] = torch.tensor([4, inputs])
    save_file(stored, "m.safetensors")
    assert [weight.shape for weight in open_checkpoint("m.safetensors").weights.values()] == [(4, 16), (4, 15)]


def test_experts_at_one_offset_of_different_shards_are_not_tied():
    stored = experts((4, 1))
    shards = {
        f"model-0000{number + 1}-of-00003.safetensors": {k: v for k, v in stored.items() if f".{number}." in k}
        for number in range(3)
    }
    write_files("m", shards | {"config.json": {}})
    assert count(open_checkpoint("m")).parameters == 3 * 32
