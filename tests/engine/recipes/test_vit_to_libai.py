import json
import os
from pathlib import Path

import libai
import pytest
import torch
from helpers import assert_same, convert, load, refusal, small_vit
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint, remap_checkpoint

RECIPE = "vit-hf-to-libai"


@pytest.mark.parametrize("qkv_bias", [True, False])
def test_gives_the_logits_of_transformers(qkv_bias):
    model, pixels = small_vit(qkv_bias=qkv_bias), torch.randn(2, 3, 16, 16)
    model.save_pretrained("m")
    tensors = convert("m", RECIPE, target="out")
    config = json.loads(Path("out/config.json").read_text())
    torch.testing.assert_close(libai.vit(tensors, config, pixels), model(pixels).logits)
    assert config.items() >= {"img_size": 16, "embed_dim": 32, "mlp_ratio": 1.5, "num_classes": 7}.items()


def test_key_order_prefix_and_dialect_do_not_matter():
    model = small_vit()
    model.save_pretrained("m")
    expected = convert("m", RECIPE, target="expected.safetensors")
    backwards = {name.removeprefix("vit."): tensor for name, tensor in reversed(load("m").items())}
    for tensors in (backwards, model.state_dict()):
        torch.save({"state_dict": tensors}, "other.pt")
        assert_same(convert("other.pt", RECIPE, overrides={"num_heads": 4}), expected)


def test_the_head_count_is_never_guessed():
    small_vit().save_pretrained("m")
    os.remove("m/config.json")
    assert "--set num_heads=" in refusal(convert, "m", RECIPE)
    assert "divide" in refusal(convert, "m", RECIPE, overrides={"num_heads": 5})
    assert "heads" in refusal(convert, "m", RECIPE, overrides={"heads": 4})


def test_each_field_says_where_it_came_from():
    small_vit().save_pretrained("m")
    plan = remap_checkpoint(open_checkpoint("m"), RECIPE, overrides={"num_heads": 2})
    fields = {field.name: (field.value, field.origin) for field in plan.fields}
    assert fields["num_heads"] == (2, "set by you") and fields["num_classes"] == (7, "the shapes")
    assert fields["depth"] == (2, "config.json: num_hidden_layers")


def test_an_incomplete_group_and_a_stray_prefix_are_refused():
    small_vit().save_pretrained("m")
    assert "value.weight" in refusal(convert, "m", RECIPE, drop=["1.attention.attention.value.weight"])
    save_file({f"module.{name}": tensor for name, tensor in load("m").items()}, "wrapped")
    assert "prefix" in refusal(convert, "wrapped", RECIPE, overrides={"num_heads": 4})


def test_sizes_saved_as_text_or_as_floats():
    small_vit().save_pretrained("m")
    clean = remap_checkpoint(open_checkpoint("m"), RECIPE).config
    config = json.loads(Path("m/config.json").read_text()) | {"hidden_size": "32", "num_attention_heads": 4.0}
    Path("m/config.json").write_text(json.dumps(config))
    assert json.dumps(remap_checkpoint(open_checkpoint("m"), RECIPE).config) == json.dumps(clean)
