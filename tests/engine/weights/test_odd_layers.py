"""One quantised layer that lacks a part, or contradicts the config, is never passed off as sound."""

import os

import pytest
import torch
from helpers import refusal, write_files

from tensorloupe.engine import check_health, export_checkpoint, remap_checkpoint

BY_BLOCKS = {"quant_method": "fp8", "weight_block_size": [16, 16]}


def write_model(tensors, settings):
    write_files("m", {"model.safetensors": tensors, "config.json": {"quantization_config": settings}})


def fp8(layer, grid=(2, 4)):
    return {
        f"{layer}.weight": torch.ones(32, 64).to(torch.float8_e4m3fn),
        f"{layer}.weight_scale_inv": torch.ones(grid),
    }


@pytest.mark.parametrize("is_packed", [True, False])
def test_an_asymmetric_layer_needs_its_zero_points(is_packed):
    packed = {"a.weight_packed": torch.zeros(8, 2, dtype=torch.int32), "a.weight_shape": torch.tensor([8, 16])}
    codes = packed if is_packed else {"a.weight": torch.zeros(8, 16, dtype=torch.int8)}
    groups = {"0": {"weights": {"num_bits": 4 if is_packed else 8, "symmetric": False}}}
    write_model(
        codes | {"a.weight_scale": torch.ones(8, 1)}, {"quant_method": "compressed-tensors", "config_groups": groups}
    )
    assert "weight_zero_point is missing" in str(refusal(remap_checkpoint, "m", dequantise=True))


def test_scales_are_not_stretched_against_the_configs_blocks():
    write_model(fp8("a") | fp8("b", grid=(1, 4)), BY_BLOCKS)
    assert "need 2×4 scales, and it has 1×4" in str(refusal(remap_checkpoint, "m", dequantise=True))
    assert [entry.name for entry in check_health("m").unchecked] == ["b.weight"]


def test_scales_without_their_codes_are_reported():
    write_model(fp8("a") | {"b.weight_scale_inv": torch.rand(2, 4)}, BY_BLOCKS)
    assert [finding.tensor for finding in check_health("m").findings if finding.kind == "scale"] == [
        "b.weight_scale_inv"
    ]
    assert any("b.weight_scale_inv are missing" in note for note in remap_checkpoint("m", dequantise=True).notes)


def test_a_config_that_says_only_that_the_model_is_quantised_stays_behind():
    write_model(fp8("a"), BY_BLOCKS)
    export_checkpoint(remap_checkpoint("m", dequantise=True), "out")
    assert os.listdir("out") == ["model.safetensors"]
