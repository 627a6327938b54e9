import json

import pytest
import torch
from helpers import convert, refusal, write_files
from torch.testing import assert_close

from tensorloupe.engine import cast_costs, cli, compare, open_checkpoint, remap_checkpoint


@pytest.fixture
def faint():
    torch.manual_seed(0)
    tensors = {
        "faint.weight": torch.randn(40, 24) * 1e-5,
        "fc.weight": torch.randn(8, 8),
        "embed.weight": torch.randn(9, 8),
    }
    write_files(".", {"m.safetensors": tensors})
    return tensors


def test_transformers_loads_scaled_fp8_and_its_dequantised_form_alike():
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    sizes = {"hidden_size": 192, "intermediate_size": 320, "num_attention_heads": 3, "num_hidden_layers": 1}
    AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=64, **sizes)).save_pretrained("m")
    assert convert("m", target="fp8", scaled_fp8="transformers")["lm_head.weight"].dtype == torch.float32
    floats = convert("fp8", target="back", dequantise=True)
    for folder in ("fp8", "back"):
        assert_close(
            AutoModelForCausalLM.from_pretrained(folder).state_dict(), floats, rtol=0.01, atol=0, check_dtype=False
        )
    comparison = compare("m", "fp8")
    assert 8 < comparison.bits < 8.01 and 0.02 < comparison.worst_first[0].relative_norm < 0.03
    assert "--dequantise" in refusal(convert, "fp8", scaled_fp8="comfyui")


def test_scaled_fp8_keeps_the_faint_weights_that_a_cast_loses(faint):
    assert "faint.weight" in refusal(convert, "m.safetensors", dtype="float8_e4m3fn")
    assert "--scaled-fp8 comfyui" in refusal(convert, "m.safetensors", scaled_fp8="transformers")
    written = convert("m.safetensors", scaled_fp8="comfyui", dtype="float16", keep_dtype=["^fc"])
    assert json.loads(bytes(written["faint.comfy_quant"])) == {"format": "float8_e4m3fn"}
    assert (written["fc.weight"].dtype, written["embed.weight"].dtype) == (torch.float32, torch.float16)
    values = written["faint.weight"].float() * written["faint.weight_scale"]
    assert (values - faint["faint.weight"]).norm() < 0.03 * faint["faint.weight"].norm()
    assert_close(open_checkpoint("out.safetensors").weights["faint.weight"].torch(), values)


def test_the_cost_of_a_cast_comes_worst_first(faint, capsys):
    write_files(".", {"m.safetensors": faint | {"large": torch.tensor([1e6, 1.0])}})
    large, worst, *others = cast_costs(remap_checkpoint("m.safetensors", dtype="float8_e4m3fn"))
    assert (large.name, large.overflows, worst.name, worst.relative_norm) == ("large", 1, "faint.weight", 1)
    for cost in others:
        error = faint[cost.name].to(torch.float8_e4m3fn).float() - faint[cost.name]
        assert cost.relative_norm == pytest.approx(float(error.norm() / faint[cost.name].norm()), rel=1e-4)
    assert cli.run(["convert", "m.safetensors", "out", "--scaled-fp8", "comfyui", "--cost"]) == 0
    assert "Of 2 tensors, the worst loses 2." in capsys.readouterr().out
