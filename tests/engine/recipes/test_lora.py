import copy
import json
import os

import diffusers
import peft
import pytest
import torch
import transformers
from helpers import convert, randomised, refusal
from safetensors import safe_open
from safetensors.torch import save_file

TO_DIFFUSERS, TO_KOHYA = "lora-kohya-to-diffusers", "lora-diffusers-to-kohya"


def unet(xl=False):
    down, up = ["DownBlock2D", "CrossAttnDownBlock2D"], ["CrossAttnUpBlock2D", "UpBlock2D"]
    sizes = {"block_out_channels": (8, 16), "norm_num_groups": 4, "cross_attention_dim": 8, "attention_head_dim": 2}
    more = {"transformer_layers_per_block": 2, "use_linear_projection": True} if xl else {}
    return randomised(diffusers.UNet2DConditionModel(down_block_types=down, up_block_types=up, **sizes, **more))


def flux():
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "joint_attention_dim": 8, "pooled_projection_dim": 8}
    model = diffusers.FluxTransformer2DModel(
        in_channels=4, num_layers=1, num_single_layers=1, axes_dims_rope=(2, 2, 4), guidance_embeds=True, **sizes
    )
    return randomised(model)


def clip():
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
    return randomised(transformers.CLIPTextModel(transformers.CLIPTextConfig(vocab_size=10, **sizes)))


def layers(model):
    return {name: layer for name, layer in model.named_modules() if type(layer) in (torch.nn.Linear, torch.nn.Conv2d)}


def factors(stem, shape, rank, alpha):
    """A kohya module, and its update."""
    down, up = torch.randn(rank, *shape[1:]), torch.randn(shape[0], rank, *[1] * (len(shape) - 2))
    tensors = {f"{stem}.lora_down.weight": down, f"{stem}.lora_up.weight": up}
    tensors |= {} if alpha is None else {f"{stem}.alpha": torch.tensor(alpha)}
    return tensors, (up.flatten(1) @ down.flatten(1)).reshape(shape) * (alpha or rank) / rank


def updates(model):
    """As PEFT computes them."""
    adapted = {name: layer for name, layer in model.named_modules() if isinstance(layer, peft.tuners.lora.LoraLayer)}
    return {name: layer.get_delta_weight(next(iter(layer.r))) for name, layer in adapted.items()}


def in_diffusers(model, path):
    """The updates after a pipeline's own loader has read the file."""
    model = copy.deepcopy(model)
    if isinstance(model, diffusers.FluxTransformer2DModel):
        tensors = diffusers.FluxPipeline.lora_state_dict(path)
        diffusers.FluxPipeline.load_lora_into_transformer(tensors, None, model)
    else:
        pipeline = diffusers.StableDiffusionXLPipeline
        tensors, alphas = pipeline.lora_state_dict(path, unet_config=getattr(model, "config", None))
        is_unet = isinstance(model, diffusers.UNet2DConditionModel)
        (pipeline.load_lora_into_unet if is_unet else pipeline.load_lora_into_text_encoder)(tensors, alphas, model)
    return updates(model)


def assert_close(found, expected):
    assert expected
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def with_peft(model, targets, **settings):
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules=targets, init_lora_weights=False, **settings)
    adapted = peft.get_peft_model(copy.deepcopy(model), config)
    adapted.save_pretrained("peft")
    return adapted.base_model.model


@pytest.mark.parametrize(
    ("make", "stem"), [(unet, "lora_unet"), (clip, "lora_te_text_model"), (flux, "lora_transformer")]
)
def test_kohya_loads_in_diffusers_with_every_update(make, stem):
    model, tensors, expected = make(), {}, {}
    for number, (name, layer) in enumerate(layers(model).items()):
        flat = name.removeprefix("text_model.").replace(".", "_")
        module, expected[name] = factors(
            f"{stem}_{flat}", layer.weight.shape, 2 + number % 2, [1.0, None, 5.0][number % 3]
        )
        tensors |= module
    save_file(tensors, "kohya", {"ss_network_alpha": "1", "ss_output_name": "style"})
    convert("kohya", TO_DIFFUSERS, target="out")
    assert os.listdir("out") == ["pytorch_lora_weights.safetensors"]
    assert_close(in_diffusers(model, "out/pytorch_lora_weights.safetensors"), expected)
    with safe_open("out/pytorch_lora_weights.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt", "ss_output_name": "style"}


@pytest.mark.parametrize("xl", [False, True])
@pytest.mark.parametrize(
    "settings", [{"use_rslora": True}, {"alpha_pattern": {"attn1.to_.": 7}, "rank_pattern": {"to_q": 3}}]
)
def test_peft_goes_to_kohya_and_on_to_diffusers(xl, settings):
    model = unet(xl)
    expected = updates(with_peft(model, [name for name in layers(model) if "attentions" in name], **settings))
    tensors = convert("peft", TO_KOHYA, target="kohya.safetensors")
    assert any("input_blocks_4_1" in name for name in tensors) == xl
    assert_close(in_diffusers(model, "kohya.safetensors"), expected)
    convert("kohya.safetensors", TO_DIFFUSERS)
    assert_close(in_diffusers(model, "out.safetensors"), expected)


def test_sdxl_convolutions_get_the_original_names():
    model = unet(xl=True)
    expected = updates(with_peft(model, list(layers(model))))
    stems = {
        name.partition(".")[0].removeprefix("lora_unet_") for name in convert("peft", TO_KOHYA, target="k.safetensors")
    }
    assert stems >= {"input_blocks_0_0", "input_blocks_3_0_op", "input_blocks_4_0_skip_connection", "out_2"}
    assert stems >= {"middle_block_2_emb_layers_1", "output_blocks_2_2_conv", "output_blocks_5_0_out_layers_3"}
    convert("k.safetensors", TO_DIFFUSERS)
    assert_close(in_diffusers(model, "out.safetensors"), expected)


def test_a_unet_that_could_be_either_kind_is_not_guessed():
    with_peft(unet(xl=True), ["conv1"])
    assert "sdxl" in refusal(convert, "peft", TO_KOHYA)
    assert "lora_unet_input_blocks_1_0_in_layers_2.alpha" in convert("peft", TO_KOHYA, overrides={"sdxl": True})


def test_fluxs_fused_layers_are_split():
    model = flux()
    tensors, fused = factors("lora_unet_double_blocks_0_txt_attn_qkv", (48, 16), 2, 1.0)
    expected = {f"transformer_blocks.0.attn.add_{x}_proj": part for x, part in zip("qkv", fused.chunk(3), strict=True)}
    single, fused = factors("lora_unet_single_blocks_0_linear1", (112, 16), 3, 2.0)
    names = (f"single_transformer_blocks.0.{name}" for name in ("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"))
    expected |= dict(zip(names, fused.split([16, 16, 16, 64]), strict=True))
    last, modulation = factors("lora_unet_final_layer_adaLN_modulation_1", (32, 16), 2, 4.0)
    save_file(tensors | single | last, "kohya")
    convert("kohya", TO_DIFFUSERS)
    assert_close(in_diffusers(model, "out.safetensors"), expected | {"norm_out.linear": modulation.roll(16, 0)})


@pytest.mark.parametrize("left_out", [(), ("to_k", "proj_mlp", "add_q_proj")])
def test_fluxs_layers_are_fused(left_out):
    model = flux()
    targets = [name for name in layers(model) if not name.endswith(left_out)]
    expected = updates(with_peft(model, targets, rank_pattern={"to_v": 3}))
    tensors = convert("peft", TO_KOHYA, target="kohya.safetensors")
    down, up, alpha = (
        tensors[f"lora_unet_single_blocks_0_linear1.{n}"] for n in ("lora_down.weight", "lora_up.weight", "alpha")
    )
    assert up.shape == (112, len(down)) and alpha == len(down)
    convert("kohya.safetensors", TO_DIFFUSERS)
    zeros = {name: torch.zeros_like(layer.weight) for name, layer in layers(model).items()}
    assert_close(in_diffusers(model, "out.safetensors"), zeros | expected)


def test_fluxs_names_are_those_that_diffusers_reads_as_kohyas():
    model = flux()
    # diffusers splits linear1 only at FLUX.1's real width.
    targets = [name for name in layers(model) if "single" not in name or name.endswith(("proj_out", "linear"))]
    expected = updates(with_peft(model, targets))
    convert("peft", TO_KOHYA)
    read = {
        n.removeprefix("transformer."): t for n, t in diffusers.FluxPipeline.lora_state_dict("out.safetensors").items()
    }
    assert_close({name: read[f"{name}.lora_B.weight"] @ read[f"{name}.lora_A.weight"] for name in expected}, expected)


def test_another_transformer_is_not_taken_for_flux():
    stems = [f"transformer.transformer_blocks.{number}.attn.to_q" for number in range(60)]
    shapes = {"A": (2, 3072), "B": (3072, 2)}
    save_file({f"{stem}.lora_{f}.weight": torch.ones(shape) for stem in stems for f, shape in shapes.items()}, "m")
    assert "FLUX.1" in refusal(convert, "m", TO_KOHYA)


def test_alpha_in_diffusers_metadata_is_folded_and_forgotten():
    stems = {
        "unet.conv_in": "lora_unet_conv_in",
        "text_encoder.encoder.layers.0.mlp.fc1": "lora_te_text_model_encoder_layers_0_mlp_fc1",
    }
    settings = {"unet.lora_alpha": 8, "unet.r": 2, "text_encoder.lora_alpha": 1, "text_encoder.r": 2}
    tensors = {f"{name}.lora_{factor}.weight": torch.ones(2, 2) for name in stems for factor in "AB"}
    save_file(tensors, "m", {"lora_adapter_metadata": json.dumps(settings)})
    found = convert("m", TO_KOHYA)
    assert [(found[f"{s}.lora_up.weight"][0, 0], found[f"{s}.alpha"]) for s in stems.values()] == [(4, 2), (0.5, 2)]
    with safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"}


def test_folding_does_not_underflow():
    up = torch.full((4, 128), 1e-6).half()
    module = {"lora_down.weight": torch.ones(128, 4).half(), "lora_up.weight": up, "alpha": torch.tensor(1.0)}
    save_file({f"lora_unet_conv_in.{name}": tensor for name, tensor in module.items()}, "m")
    assert torch.equal(convert("m", TO_DIFFUSERS)["unet.conv_in.lora_B.weight"] * 128, up.float())


def test_dora_gives_the_same_outputs():
    model, name = unet(), "mid_block.attentions.0.transformer_blocks.0.attn1.to_q"
    adapted, x = with_peft(model, [name], use_dora=True), torch.randn(3, 16)
    convert("peft", TO_KOHYA, TO_DIFFUSERS)
    model.load_lora_adapter("out.safetensors", prefix="unet")
    torch.testing.assert_close(model.get_submodule(name)(x), adapted.get_submodule(name)(x))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lora_unet_conv_in.lora_up.weight": None}, "to go with it"),
        ({"lora_unet_conv_in.lora_mid.weight": torch.ones(2, 2)}, "lora_mid"),
        ({"lora_unet_conv_in.dora_scale": torch.ones(1, 4)}, "dora_scale"),
        ({"lora_unet_conv_in.alpha": torch.tensor(float("nan"))}, "alpha"),
        (factors("lora_unet_new_layer", (4, 4), 2, 1.0)[0], "lora_unet_new_layer"),
    ],
)
def test_what_cannot_be_carried_over_is_refused(change, words):
    tensors = factors("lora_unet_conv_in", (4, 4), 2, 1.0)[0] | change
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, "m")
    assert words in refusal(convert, "m", TO_DIFFUSERS)


def test_peft_keeps_its_names_and_needs_its_config():
    model = unet()
    expected = updates(with_peft(model, ["to_q"]))
    convert("peft", target="out")
    assert_close(updates(peft.PeftModel.from_pretrained(model, "out").base_model.model), expected)
    os.remove("out/adapter_config.json")
    assert "adapter_config.json" in refusal(convert, "out", TO_KOHYA)
