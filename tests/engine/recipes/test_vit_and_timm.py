import json
from pathlib import Path

import libai
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, convert, load, refusal, small_vit
from safetensors.torch import save_file
from transformers import ViTForImageClassification

PIXELS = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def timm_forward(tensors, sizes, eps, activation=F.gelu):
    def layer(name):
        return tensors[f"{name}.weight"], tensors.get(f"{name}.bias")

    def norm(name, x):
        return F.layer_norm(x, x.shape[-1:], *layer(name), eps)

    x = F.conv2d(PIXELS, *layer("patch_embed.proj"), sizes["patch_size"]).flatten(2).transpose(1, 2)
    x = torch.cat([tensors["cls_token"].expand(len(x), -1, -1), x], 1) + tensors["pos_embed"]
    for block in (f"blocks.{number}" for number in range(sizes["depth"])):
        fused = F.linear(norm(f"{block}.norm1", x), *layer(f"{block}.attn.qkv"))
        mixed = F.scaled_dot_product_attention(*fused.unflatten(-1, (3, sizes["num_heads"], -1)).permute(2, 0, 3, 1, 4))
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), *layer(f"{block}.attn.proj"))
        hidden = activation(F.linear(norm(f"{block}.norm2", x), *layer(f"{block}.mlp.fc1")))
        x = x + F.linear(hidden, *layer(f"{block}.mlp.fc2"))
    return F.linear(norm("norm", x)[:, 0], *layer("head"))


def config(folder):
    return json.loads(Path(folder, "config.json").read_text())


def loaded(folder):
    model, report = ViTForImageClassification.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model


@pytest.mark.parametrize("qkv_bias", [True, False])
def test_timm_and_transformers_agree_in_both_directions(qkv_bias):
    model = small_vit(qkv_bias=qkv_bias)
    model.save_pretrained("m")
    tensors, sizes = convert("m", "vit-hf-to-timm", target="timm"), config("timm")["model_args"]
    torch.testing.assert_close(timm_forward(tensors, sizes, 1e-12), model(PIXELS).logits)
    assert int(sizes["embed_dim"] * sizes["mlp_ratio"]) == 48 and sizes["qkv_bias"] == qkv_bias
    assert_same(convert("timm", "vit-timm-to-hf", target="back"), load("m"))
    torch.testing.assert_close(loaded("back")(PIXELS).logits, timm_forward(tensors, sizes, 1e-6))
    assert config("back")["id2label"] == config("m")["id2label"]


def test_timm_heads_come_from_the_architecture_or_the_user():
    small_vit().save_pretrained("m")
    convert("m", "vit-hf-to-timm", target="timm")
    Path("timm/config.json").write_text('{"architecture": "vit_large_patch4_16"}')
    convert("timm", "vit-timm-to-hf", target="back")
    assert config("back")["num_attention_heads"] == 16
    Path("timm/config.json").write_text('{"architecture": "vit_own"}')
    assert "--set num_attention_heads=" in refusal(convert, "timm", "vit-timm-to-hf")


@pytest.mark.parametrize("name", ["blocks.0.ls1.gamma", "reg_token", "fc_norm.weight", "pre_logits.fc.weight"])
def test_what_transformers_has_no_place_for_is_refused(name):
    small_vit().save_pretrained("m")
    save_file(convert("m", "vit-hf-to-timm") | {name: torch.ones(32)}, "more")
    assert name.partition(".")[0] in refusal(convert, "more", "vit-timm-to-hf", overrides={"num_heads": 4})


def test_a_backbone_comes_back_without_a_prefix():
    small_vit().vit.save_pretrained("m")
    assert_same(convert("m", "vit-hf-to-libai", "vit-libai-to-hf"), load("m"))


def test_a_native_libai_checkpoint_gives_its_logits_in_transformers():
    small_vit().save_pretrained("m")
    tensors = convert("m", "vit-hf-to-libai", target="libai")
    for name, tensor in tensors.items():
        (folder := Path("model_final/model", name)).mkdir(parents=True)
        dims = "".join(f"  dim: {length}\n" for length in tensor.shape)
        (folder / "meta").write_text(f"shape {{\n{dims}}}\ndata_type: kFloat\n")
        (folder / "out").write_bytes(tensor.numpy().tobytes())
    Path("model_final/model/snapshot_done").touch()
    assert "--set num_attention_heads=" in refusal(convert, "model_final", "vit-libai-to-hf")
    convert("model_final", "vit-libai-to-hf", target="hf", overrides={"num_attention_heads": 4})
    torch.testing.assert_close(loaded("hf")(PIXELS).logits, libai.vit(tensors, config("libai"), PIXELS, 1e-5))


def timm_with(**arguments):
    small_vit().save_pretrained("m")
    tensors, stated = convert("m", "vit-hf-to-timm", target="timm"), config("timm")
    stated["model_args"] |= arguments
    Path("timm/config.json").write_text(json.dumps(stated))
    return tensors, stated["model_args"]


@pytest.mark.parametrize(
    ("name", "activation"),
    [
        ("relu", F.relu),
        ("gelu_tanh", lambda x: F.gelu(x, approximate="tanh")),
        ("quick_gelu", lambda x: x * torch.sigmoid(1.702 * x)),
    ],
)
def test_timms_activation_reaches_the_config(name, activation):
    tensors, sizes = timm_with(act_layer=name)
    convert("timm", "vit-timm-to-hf", target="back")
    torch.testing.assert_close(loaded("back")(PIXELS).logits, timm_forward(tensors, sizes, 1e-6, activation))


@pytest.mark.parametrize(("key", "value"), [("act_layer", "celu"), ("norm_layer", "rmsnorm"), ("global_pool", "avg")])
def test_timms_arguments_that_transformers_cannot_follow_are_refused(key, value):
    timm_with(**{key: value})
    assert value in refusal(convert, "timm", "vit-timm-to-hf")


def test_a_model_without_a_final_norm_is_refused():
    timm_with()
    assert "ends in a LayerNorm" in refusal(convert, "timm", "vit-timm-to-hf", drop=[r"^norm\."])
