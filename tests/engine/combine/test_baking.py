import copy
import json
import os
import re
import runpy
from pathlib import Path

import diffusers
import gguf
import peft
import pytest
import quantisers
import torch
import transformers
from adapter_helpers import (
    SIZES,
    adapted,
    assert_same_output,
    bart,
    bert,
    clip,
    flux,
    gemma3,
    gpt2,
    kohya,
    llama,
    neox,
    output,
    single_file_unet,
    t5,
    unet,
)
from diffusers.loaders import single_file_utils
from helpers import load, randomised, refusal, small_vit
from peft.helpers import rescale_adapter_scale
from safetensors.torch import save_file
from samples import finish_gguf

from tensorloupe.engine import adapter_fit, bake, compare, export_checkpoint, merge, open_checkpoint, remap_checkpoint
from tensorloupe.engine.cli import run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LINEAR, CONV = ["q_proj", "v_proj", "down_proj"], ["conv1", "proj_in", "to_k"]


def lora(targets, **settings):
    return peft.LoraConfig(r=3, lora_alpha=5, target_modules=targets, **settings)


def tied():
    return llama(tie_word_embeddings=True)


def biased():
    return llama(attention_bias=True, mlp_bias=True)


def reloaded(model, *arguments, **options):
    export_checkpoint(bake("base", *arguments, **options), "out", verify=True)
    return type(model).from_pretrained("out")


ALGORITHMS = {
    "patterns": (llama, lora(LINEAR, use_rslora=True, rank_pattern={"v_proj": 2}, alpha_pattern={r"1\.mlp.*": 9})),
    "DoRA": (llama, lora(LINEAR, use_dora=True)),
    "DoRA of convolutions": (unet, lora(CONV, use_dora=True)),
    "DoRA of GPT-2": (gpt2, lora(["c_attn", "c_proj"], use_dora=True)),
    "DoRA of an embedding": (llama, lora(["embed_tokens"], use_dora=True)),
    "GPT-2 and its head": (gpt2, lora(["c_proj", "lm_head"])),
    "tied embedding": (tied, lora(["embed_tokens"])),
    "tied, in a multimodal model": (gemma3, lora(["embed_tokens", "q_proj"])),
    "GPT-NeoX's head": (neox, lora(["lm_head"])),
    "tied, and kept so": (tied, lora(["embed_tokens"], ensure_weight_tying=True)),
    "BERT's embedding": (bert, lora(["word_embeddings"])),
    "BERT's tied head": (bert, lora(["decoder"])),
    "BERT's saved head": (bert, lora(["query"], modules_to_save=["decoder"])),
    "BART's embeddings": (bart, lora(["embed_tokens"])),
    "BART's tied head": (bart, lora(["lm_head"])),
    "trained tokens": (llama, lora(LINEAR, trainable_token_indices=[5, 1, 2])),
    "trained tokens, tied": (t5, lora(["q"], trainable_token_indices=[5, 1, 2])),
    "trained tokens, two sets": (tied, lora(LINEAR, trainable_token_indices={"embed_tokens": [5], "lm_head": [3, 4]})),
    "trained tokens alone": (bert, peft.TrainableTokensConfig(token_indices=[9, 2])),
    "saved modules": (tied, lora(LINEAR, modules_to_save=["embed_tokens", "input_layernorm"])),
    "biases": (biased, lora(LINEAR, lora_bias=True)),
    "trained biases": (biased, lora(LINEAR, bias="all")),
    "LoCon": (unet, lora(CONV)),
    "LoHa": (llama, peft.LoHaConfig(r=2, alpha=3, target_modules=LINEAR)),
    "LoHa of convolutions": (unet, peft.LoHaConfig(r=2, alpha=3, target_modules=CONV)),
    "LoHa, Tucker": (unet, peft.LoHaConfig(r=2, alpha=3, target_modules=CONV, use_effective_conv2d=True)),
    "LoKr, whole": (llama, peft.LoKrConfig(r=8, alpha=3, target_modules=LINEAR)),
    "LoKr, split": (unet, peft.LoKrConfig(r=1, alpha=3, target_modules=CONV, decompose_both=True)),
    "LoKr, Tucker": (unet, peft.LoKrConfig(r=1, alpha=3, target_modules=CONV, use_effective_conv2d=True)),
    "IA3": (biased, peft.IA3Config(target_modules=LINEAR, feedforward_modules=["down_proj"])),
    "IA3 of GPT-2": (
        gpt2,
        peft.IA3Config(target_modules=["attn.c_proj", "mlp.c_proj"], feedforward_modules=["mlp.c_proj"]),
    ),
    "IA3 of convolutions": (unet, peft.IA3Config(target_modules=["conv1", "conv2"], feedforward_modules=["conv2"])),
    "FLUX.1": (flux, lora(["to_q", "proj_out", "linear"])),
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_baked_model_gives_the_adapted_models_outputs(algorithm):
    make, config = ALGORITHMS[algorithm]
    model = make()
    before = output(model)
    expected = output(adapted(model, copy.deepcopy(config)))
    assert not torch.allclose(before, expected, atol=1e-3)
    assert_same_output(reloaded(model, "adapter"), expected)
    assert adapter_fit("adapter", "base").fits


@pytest.mark.parametrize("use_dora", [False, True])
def test_strength_is_pefts(use_dora):
    model = llama()
    with_adapter = adapted(model, lora(LINEAR, use_dora=use_dora))
    with rescale_adapter_scale(with_adapter, 0.6):
        assert_same_output(reloaded(model, "adapter", [0.6]), output(with_adapter))


def test_two_adapters_add_up_over_a_saved_embedding():
    model = adapted(llama(), lora(["embed_tokens", "q_proj"]), "one")
    adapted(llama(), lora(["embed_tokens", "up_proj"]), "two")
    model.load_adapter("two", "two")
    model.base_model.set_adapter(["default", "two"])
    assert_same_output(reloaded(llama(), ["one", "two"]), output(model))


def test_added_tokens_reach_the_config():
    larger = tied()
    larger.resize_token_embeddings(34, mean_resizing=False)
    expected = output(adapted(larger, lora(["embed_tokens", "q_proj"])))
    tied().save_pretrained("base")
    assert_same_output(reloaded(larger, "adapter"), expected)


def test_a_new_classifier_is_added_to_a_headless_base():
    config = transformers.BertConfig(
        vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    headless = randomised(transformers.BertModel(config))
    headless.save_pretrained("headless")
    model = transformers.BertForSequenceClassification.from_pretrained("headless", num_labels=5)
    expected = output(adapted(model, lora(["query"], task_type="SEQ_CLS")))
    export_checkpoint(bake("headless", "adapter"), "out")
    assert_same_output(type(model).from_pretrained("out"), expected)


def test_vit_is_found_under_the_names_of_its_file():
    model = small_vit()
    expected = output(adapted(model, lora(["q_proj", "o_proj", "fc2"])))
    assert_same_output(reloaded(model, "adapter"), expected)


def test_kohyas_locon_goes_into_either_layout_as_diffusers_applies_it():
    model, tensors = unet(), {}
    model.save_pretrained("base")
    save_file(single_file_unet(model), "single.safetensors")
    for name, layer in model.named_modules():
        if "block" in name and isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            tensors |= kohya(f"lora_unet_{name.replace('.', '_')}", layer.weight.shape)[0]
    save_file(tensors, "lora.safetensors")
    pipeline = diffusers.StableDiffusionPipeline
    pipeline.load_lora_into_unet(*pipeline.lora_state_dict("lora.safetensors"), model)
    assert_same_output(reloaded(model, "lora.safetensors"), output(model))
    baked, other = bake("single.safetensors", "lora.safetensors").state_dict(), unet()
    other.load_state_dict(single_file_utils.convert_ldm_unet_checkpoint(baked, dict(model.config)))
    assert_same_output(other, output(model))


def test_original_block_names_go_into_a_diffusers_unet():
    model = unet()
    model.save_pretrained("base")
    tensors, update = kohya("lora_unet_output_blocks_4_1_transformer_blocks_0_attn2_to_k", (8, 8))
    save_file(tensors, "lora.safetensors")
    name = "up_blocks.1.attentions.1.transformer_blocks.0.attn2.to_k.weight"
    torch.testing.assert_close(
        bake("base", "lora.safetensors").tensors[name].torch(), model.state_dict()[name] + update
    )


def test_xlabs_fused_layers_go_into_diffusers_flux():
    model, tensors = flux(), {}
    model.save_pretrained("base")
    stems = {
        f"double_blocks.0.processor.{x}_lora{n}": (48 if x == "qkv" else 16, 16) for x in ("qkv", "proj") for n in "12"
    }
    stems |= {"single_blocks.0.processor.qkv_lora": (48, 16), "single_blocks.0.processor.proj_lora": (16, 80)}
    for stem, (rows, columns) in stems.items():
        tensors |= {f"{stem}.down.weight": torch.randn(2, columns) / 3, f"{stem}.up.weight": torch.randn(rows, 2) / 3}
    save_file(tensors, "lora.safetensors")
    converted = remap_checkpoint("lora.safetensors", "lora-kohya-to-diffusers")
    export_checkpoint(converted, "converted.safetensors")
    export_checkpoint(remap_checkpoint("lora.safetensors", "lora-diffusers-to-kohya"), "kohya.safetensors")
    pipeline, other = diffusers.FluxPipeline, flux()
    pipeline.load_lora_into_transformer(pipeline.lora_state_dict("lora.safetensors"), None, model)
    pipeline.load_lora_into_transformer(pipeline.lora_state_dict("converted.safetensors"), None, other)
    assert_same_output(other, output(model))
    assert_same_output(reloaded(model, "lora.safetensors"), output(model))
    other = flux()
    other.load_state_dict(bake("base", "kohya.safetensors").state_dict())
    assert_same_output(other, output(model))


def test_separate_modules_go_to_their_rows_of_fused_and_swapped_weights():
    base = {
        "single_blocks.0.linear1.weight": torch.randn(28, 4),
        "final_layer.adaLN_modulation.1.weight": torch.randn(8, 4),
    }
    save_file(base, "base.safetensors")
    k, k_update = kohya("lora_transformer_single_transformer_blocks_0_attn_to_k", (4, 4))
    mlp, mlp_update = kohya("lora_transformer_single_transformer_blocks_0_proj_mlp", (16, 4), rank=3)
    last, last_update = kohya("lora_transformer_norm_out_linear", (8, 4))
    save_file(k | mlp | last, "lora.safetensors")
    fused, swapped = base.values()
    fused[4:8] += 2 * k_update
    fused[12:] += 2 * mlp_update
    swapped += 2 * last_update.roll(4, 0)
    torch.testing.assert_close(bake("base.safetensors", ["lora.safetensors"] * 2).state_dict(), base)


def test_text_encoders_are_found_in_a_single_file_and_alone():
    model = clip()
    model.save_pretrained("base")
    prefix = "conditioner.embedders.1.model."
    fused, projection = f"{prefix}transformer.resblocks.0.attn.in_proj_weight", f"{prefix}text_projection"
    first = "conditioner.embedders.0.transformer.text_model.encoder.layers.0.self_attn.out_proj.weight"
    base = {fused: torch.randn(24, 8), projection: torch.randn(8, 8), first: torch.randn(8, 8)}
    save_file(base, "single.safetensors")
    one, one_update = kohya("lora_te1_text_model_encoder_layers_0_self_attn_out_proj", (8, 8))
    two, two_update = kohya("lora_te2_text_model_encoder_layers_0_self_attn_v_proj", (8, 8))
    last, last_update = kohya("lora_te2_text_projection", (8, 8))
    save_file(one | two | last, "lora.safetensors")
    base[first] += one_update
    base[fused][16:] += two_update
    base[projection] += last_update.T
    torch.testing.assert_close(bake("single.safetensors", "lora.safetensors").state_dict(), base)
    save_file(one, "one.safetensors")
    pipeline = diffusers.StableDiffusionXLPipeline
    pipeline.load_lora_into_text_encoder(*pipeline.lora_state_dict("one.safetensors"), model)
    assert_same_output(reloaded(model, "one.safetensors"), output(model))


def test_an_absent_component_is_refused_until_it_is_skipped():
    unet().save_pretrained("base")
    text, _ = kohya("lora_te_text_model_encoder_layers_0_mlp_fc1", (12, 8))
    save_file(text | kohya("lora_unet_conv_in", (8, 4, 3, 3))[0], "lora.safetensors")
    fit = adapter_fit("lora.safetensors", "base")
    assert (fit.fits, fit.matched, fit.absent) == (True, 1, {"text encoder": 1})
    assert "no text encoder (1 module)" in refusal(bake, "base", "lora.safetensors")
    assert run(["merge", "base", "lora.safetensors", "out", "--skip-absent"]) == 0
    assert "Left out its 1 module" in bake("base", "lora.safetensors", skip_absent=True).notes[-1]


FAULTS = {
    "has no weight": lambda: kohya("other", (6, 4))[0],
    "is for a weight of 4×6": lambda: kohya("b", (4, 6))[0],
    "do not match": lambda: kohya("b", (6, 4))[0] | {"b.lora_up.weight": torch.ones(6, 3)},
    "OFT": lambda: {"b.oft_blocks": torch.ones(2, 3, 3)},
    "neither a known factor": lambda: {"b.lora_E": torch.ones(2)},
    "has no bias": lambda: {"b.diff_b": torch.ones(6)},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_module_that_cannot_be_baked_is_refused_by_name(fault):
    save_file({"a.weight": torch.ones(6, 4), "b.weight": torch.ones(6, 4)}, "base.safetensors")
    save_file(kohya("a", (6, 4))[0] | FAULTS[fault](), "lora.safetensors")
    assert fault in refusal(bake, "base.safetensors", "lora.safetensors", skip_absent=True)
    assert len(adapter_fit("lora.safetensors", "base.safetensors").unmatched) == 1


def test_alpha_is_asked_for_when_pefts_config_is_lost():
    model = flux()
    expected = output(adapted(model, lora(["to_q"])))
    os.remove("adapter/adapter_config.json")
    assert "--set alpha=" in refusal(bake, "base", "adapter")
    assert "--set alpha=" in refusal(remap_checkpoint, "adapter", "lora-diffusers-to-kohya")
    assert_same_output(reloaded(model, "adapter", alpha=5), expected)
    converted = remap_checkpoint("adapter", "lora-diffusers-to-kohya", overrides={"alpha": 5, "flux": True})
    other = flux()
    other.load_state_dict(bake("base", converted).state_dict())
    assert_same_output(other, expected)


def test_an_adapter_that_moved_its_base_is_refused():
    adapted(llama(), lora(LINEAR, init_lora_weights="pissa"))
    assert "pissa" in refusal(bake, "base", "adapter")


@pytest.mark.parametrize("axis", [0, 1])
def test_lycoris_magnitudes_follow_their_axis_and_their_strength(axis):
    weight = torch.randn(700, 60, 3, 3)  # It takes several steps, and reads that end inside a row.
    tensors, update = kohya("conv", weight.shape)
    norm = (weight + update).square().sum([1 - axis, 2, 3], keepdim=True).sqrt()
    magnitude = norm * (1 + torch.rand_like(norm))
    save_file({"conv.weight": weight}, "base.safetensors")
    save_file(tensors | {"conv.dora_scale": magnitude}, "lora.safetensors")
    found = bake("base.safetensors", "lora.safetensors", [0.5]).tensors["conv.weight"]
    expected = (weight + update) * (1 + 0.5 * (magnitude / norm - 1))
    torch.testing.assert_close(found.torch(), expected)
    torch.testing.assert_close(torch.from_numpy(found.flat(77, 300_000)), expected.flatten()[77:300_000])


def test_the_other_forms_of_lycoris_and_mlx():
    names = ("tucker", "full", "scaled", "whole")
    base = {f"{name}.weight": torch.randn(4, 6, 3, 3) for name in names} | {"full.bias": torch.randn(4)}
    save_file(base, "base.safetensors")
    shapes = {"tucker.lora_up.weight": (4, 2, 1, 1), "tucker.lora_mid.weight": (2, 2, 3, 3)}
    shapes |= {"tucker.lora_down.weight": (2, 6, 1, 1), "full.diff": (4, 6, 3, 3), "full.diff_b": (4,)}
    shapes |= {"scaled.weight": (1, 6, 1, 1), "whole.lokr_w1": (2, 2), "whole.lokr_w2": (2, 3, 3, 3)}
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    up, mid, down, diff, diff_bias, scales, w1, w2 = tensors.values()
    save_file(tensors | {"scaled.on_input": torch.tensor(1), "whole.alpha": torch.tensor(9.0)}, "lora.safetensors")
    base["tucker.weight"] += 0.5 * torch.einsum("oi,ijhw,jc->ochw", up.flatten(1), mid, down.flatten(1))
    base["full.weight"] += 0.5 * diff
    base["full.bias"] += 0.5 * diff_bias
    base["scaled.weight"] *= 1 + 0.5 * scales
    base["whole.weight"] += 0.5 * torch.kron(w1[..., None, None], w2)
    torch.testing.assert_close(bake("base.safetensors", "lora.safetensors", [0.5]).state_dict(), base)

    a, b = torch.randn(6, 2), torch.randn(2, 4)
    save_file({"fc.weight": torch.zeros(4, 6)}, "zeros.safetensors")
    os.mkdir("mlx")
    save_file({"fc.lora_a": a, "fc.lora_b": b}, "mlx/adapters.safetensors")
    assert "alpha" in refusal(bake, "zeros.safetensors", "mlx")
    Path("mlx/adapter_config.json").write_text(json.dumps({"lora_parameters": {"rank": 2, "scale": 20.0}}))
    torch.testing.assert_close(bake("zeros.safetensors", "mlx").tensors["fc.weight"].torch(), 20 * (a @ b).T)


def test_the_sum_is_rounded_once():
    weight = torch.randn(64, 64).bfloat16()
    tensors, update = kohya("fc", weight.shape, alpha=0.02)
    save_file({"fc.weight": weight}, "base.safetensors")
    save_file(tensors, "lora.safetensors")
    baked = merge("base.safetensors", *["lora.safetensors"] * 3)
    exact = weight.float() + 3 * update
    assert (baked.tensors["fc.weight"].torch() != exact.bfloat16()).sum() <= 1
    torch.testing.assert_close(remap_checkpoint(baked, dtype="float32").tensors["fc.weight"].torch(), exact)


def test_a_quantised_base_is_dequantised_and_says_so(capsys):
    parts, *_ = quantisers.nf4()
    save_file(quantisers.layer(parts), "base.safetensors")
    weight = open_checkpoint("base.safetensors").weights["fc.weight"].torch()
    tensors, update = kohya("fc", weight.shape)
    save_file(tensors, "lora.safetensors")
    assert adapter_fit("lora.safetensors", "base.safetensors").fits
    assert run(["merge", "base.safetensors", "lora.safetensors", "out.safetensors"]) == 0
    assert "Dequantised 1 weight" in capsys.readouterr().out
    torch.testing.assert_close(load("out.safetensors"), {"fc.weight": weight + update})


def test_an_adapter_with_nan_is_never_written():
    save_file({"fc.weight": torch.ones(4, 4)}, "base.safetensors")
    save_file(kohya("fc", (4, 4))[0] | {"fc.lora_up.weight": torch.full((4, 2), torch.nan)}, "lora.safetensors")
    assert "NaN" in refusal(export_checkpoint, bake("base.safetensors", "lora.safetensors"), "out.safetensors")
    assert not os.path.exists("out.safetensors")


def test_pefts_adapter_goes_into_a_gguf_whose_rows_are_reordered():
    model = llama()
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    expected = output(adapted(model, lora(["q_proj", "k_proj", "up_proj"])))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    writer = gguf.GGUFWriter("base.gguf", "llama")
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(model.config.rms_norm_eps)
    for name, tensor in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor.reshape(-1, 2, 2, 16).transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), tensor.numpy())
    finish_gguf(writer)
    assert adapter_fit("adapter", "base.gguf").fits
    export_checkpoint(bake("base.gguf", "adapter"), "out")
    assert_same_output(type(model).from_pretrained("out"), expected)


def sd3_shapes():
    inner = {
        "attn.qkv": (24, 8),
        "adaLN_modulation.1": (48, 8),
        "attn.proj": (8, 8),
        "mlp.fc1": (8, 8),
        "mlp.fc2": (8, 8),
    }
    blocks = ("0.x_block", "0.context_block", "1.x_block")
    shapes = {f"joint_blocks.{block}.{name}": shape for block in blocks for name, shape in inner.items()}
    last = "joint_blocks.1.context_block"
    shapes |= {f"{last}.attn.qkv": (24, 8), f"{last}.adaLN_modulation.1": (16, 8)}
    outer = ["x_embedder.proj", "context_embedder", "final_layer.linear"]
    outer += [f"{kind}_embedder.mlp.{number}" for kind in "ty" for number in (0, 2)]
    return shapes | dict.fromkeys(outer, (8, 8)) | {"final_layer.adaLN_modulation.1": (16, 8)}


def wan_shapes():
    inner = [f"{kind}_attn.{name}" for kind in ("self", "cross") for name in "qkvo"] + ["ffn.0", "ffn.2"]
    return {f"blocks.0.{name}": (8, 8) for name in inner}


@pytest.mark.parametrize(
    ("shapes", "convert"),
    [
        (sd3_shapes(), single_file_utils.convert_sd3_transformer_checkpoint_to_diffusers),
        (wan_shapes(), single_file_utils.convert_wan_transformer_to_diffusers),
    ],
)
def test_baking_before_or_after_diffusers_converter_comes_to_the_same(shapes, convert):
    base = {f"{name}.weight": torch.randn(shape) for name, shape in shapes.items()}
    base |= {f"{name}.bias": torch.randn(shape[0]) for name, shape in shapes.items()} | {"pos_embed": torch.ones(1)}
    save_file(base, "original.safetensors")
    save_file({name: tensor.clone() for name, tensor in convert(dict(base)).items()}, "diffusers.safetensors")
    modules = [kohya(f"diffusion_model.{name}", shape)[0] for name, shape in shapes.items()]
    save_file({name: tensor for module in modules for name, tensor in module.items()}, "lora.safetensors")
    in_original, in_diffusers = (bake(f"{name}.safetensors", "lora.safetensors") for name in ("original", "diffusers"))
    torch.testing.assert_close(in_diffusers.state_dict(), convert(in_original.state_dict()))


def test_the_documented_example_runs():
    adapted(llama(), lora(LINEAR))
    page = (Path(__file__).parents[3] / "docs/combining.md").read_text("utf-8")
    Path("example.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    runpy.run_path("example.py")
    assert json.loads(Path("lora/adapter_config.json").read_text())["r"] <= 3


def test_a_trainers_folder_is_baked_without_its_other_weights():
    model = llama()
    with_adapter = adapted(model, lora(LINEAR))
    with_adapter.save_pretrained("adapter/checkpoint-10")
    with_adapter.save_pretrained("adapter/ref")
    torch.save({"state": {0: {"exp_avg": torch.ones(3, 16)}}, "param_groups": []}, "adapter/optimizer.pt")
    save_file({"v_head.weight": torch.ones(1, 16)}, "adapter/value_head.safetensors")
    assert adapter_fit("adapter", "base").fits
    assert_same_output(reloaded(model, "adapter"), output(with_adapter))


def test_a_gguf_adapter_goes_into_a_quantised_gguf():
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks, a, b = gguf.quantize(torch.randn(8, 32).numpy(), kind), torch.randn(2, 32), torch.randn(8, 2)
    base, adapter = gguf.GGUFWriter("base.gguf", "llama"), gguf.GGUFWriter("adapter.gguf", "llama")
    base.add_tensor("blk.0.attn_q.weight", blocks, raw_dtype=kind)
    adapter.add_float32("adapter.lora.alpha", 6)
    adapter.add_tensor("blk.0.attn_q.weight.lora_a", a.numpy())
    adapter.add_tensor("blk.0.attn_q.weight.lora_b", b.numpy())
    finish_gguf(base)
    finish_gguf(adapter)
    expected = torch.from_numpy(gguf.dequantize(blocks, kind)) + 3 * b @ a
    torch.testing.assert_close(bake("base.gguf", "adapter.gguf").state_dict(), {"blk.0.attn_q.weight": expected})


def test_a_float8_base_is_widened_before_a_small_update_is_lost_in_it():
    weight = torch.randn(8, 8).to(torch.float8_e4m3fn)
    tensors, update = kohya("fc", weight.shape, alpha=0.1)
    save_file({"fc.weight": weight}, "base.safetensors")
    save_file(tensors, "lora.safetensors")
    assert run(["merge", "base.safetensors", "lora.safetensors", "out.safetensors", "--dtype", "float16"]) == 0
    torch.testing.assert_close(load("out.safetensors")["fc.weight"], (weight.float() + update).half())


def test_an_alpha_that_would_be_ignored_is_refused(capsys):
    adapted(llama(), lora(LINEAR))
    for command in ("merge base adapter out", "diff base adapter", "extract adapter out --rank 2"):
        assert run([*command.split(), "--set", "alpha=9"]) == 2
        assert "states its own" in capsys.readouterr().err
    assert run(["merge", "base", "adapter", "out", "--set", "alpha=5"]) == 0


def edit_config(folder, **changes):
    """Change a saved config. None removes a key."""
    path = Path(folder, "config.json")
    config = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in config.items() if changes.get(key, 0) is not None}))


def test_a_head_that_is_tied_by_default_keeps_its_values():
    expected = output(adapted(bert(), lora(["word_embeddings"])))
    edit_config("base", tie_word_embeddings=None)
    assert_same_output(reloaded(bert(), "adapter"), expected)
    assert json.loads(Path("out/config.json").read_text())["tie_word_embeddings"] is False


@pytest.mark.parametrize("target", ["shared", "embed_tokens", "lm_head"])
def test_what_t5_cannot_load_apart_is_refused_but_can_be_measured(target):
    adapted(t5(), lora([target]))
    assert "load it with PEFT" in refusal(bake, "base", "adapter")
    assert compare("base", "adapter").pairs


def test_a_t5_head_with_values_of_its_own_is_not_taken_for_tied():
    model = t5()
    model.lm_head.weight = torch.nn.Parameter(torch.randn(30, 16))
    expected = output(adapted(model, lora(["lm_head"])))
    assert_same_output(reloaded(model, "adapter"), expected)


def test_a_base_of_no_known_class_says_what_may_be_tied():
    adapted(bert(), lora(["word_embeddings"]))
    adapted(bert(), lora(["decoder"]), "head")
    edit_config("base", architectures=None)
    assert "If it ties a head" in bake("base", "adapter").notes[-1]
    assert "names its class" in refusal(bake, "base", "head")
    edit_config("base", architectures=["BertForMaskedLM"])
    assert adapter_fit("head", "base").fits


def test_trained_tokens_have_to_be_listed_and_in_the_vocabulary():
    adapted(llama(), lora(LINEAR, trainable_token_indices=[5, 1]))
    path = Path("adapter/adapter_config.json")
    for tokens, cause in (([5, 30], "has 30 rows"), ([5], "does not list")):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"trainable_token_indices": tokens}))
        assert cause in refusal(bake, "base", "adapter")


def test_only_the_adapters_of_one_run_are_averaged():
    def save(name, tensors):
        save_file(tensors, f"{name}.safetensors")
        return f"{name}.safetensors"

    torch.manual_seed(0)
    one, unrelated = (kohya("lora_unet_mid_block_proj", (8, 256))[0] for _ in range(2))
    first = save("first", one)
    assert merge(first, save("later", {name: each * 1.1 if each.dim() else each for name, each in one.items()})).tensors
    assert "unrelated" in refusal(merge, first, save("unrelated", unrelated))
    assert "alpha" in refusal(merge, first, save("stronger", {name: each * 2 for name, each in one.items()}))


def test_a_classifier_on_berts_first_names_gets_its_norms_and_its_class():
    transformers.BertForPreTraining(transformers.BertConfig(vocab_size=30, **SIZES)).save_pretrained("first")
    model = transformers.BertForSequenceClassification.from_pretrained("first")
    expected = output(adapted(model, lora(["query"], task_type="SEQ_CLS", modules_to_save=["LayerNorm"])))
    tensors = load("first/model.safetensors").items()
    renamed = {n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t for n, t in tensors}
    save_file(renamed, "first/model.safetensors")
    export_checkpoint(bake("first", "adapter"), "out")
    [name] = json.loads(Path("out/config.json").read_text())["architectures"]
    assert_same_output(getattr(transformers, name).from_pretrained("out"), expected)
