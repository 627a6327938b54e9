import json
from pathlib import Path

import diffusers
import numpy as np
import peft
import pytest
import torch
from adapter_helpers import (
    adapted,
    assert_same_output,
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
    tuned,
    unet,
)
from helpers import load, refusal, small_vit
from safetensors.torch import save_file

from tensorloupe.engine import bake, compare, decompose, export_checkpoint, extract
from tensorloupe.engine.cli import run
from tensorloupe.engine.combine import low_rank

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    "make", [llama, lambda: llama(tie_word_embeddings=True), gpt2, bert, t5, small_vit, unet, flux]
)
def test_peft_loads_an_extracted_lora_and_gives_the_fine_tunes_outputs(make):
    make().save_pretrained("base")
    model = tuned(make())
    model.save_pretrained("tuned")
    assert run(["extract", "base", "tuned", "lora", "--rank", "3"]) == 0
    assert_same_output(peft.PeftModel.from_pretrained(make(), "lora"), output(model))
    export_checkpoint(bake("base", "lora"), "again")
    torch.testing.assert_close(*(load(next(Path(folder).glob("*.safetensors"))) for folder in ("again", "tuned")))


def test_diffusers_loads_a_lora_extracted_from_single_files():
    def saved(path, denoiser, encoder):
        text = {f"cond_stage_model.transformer.text_model.{n}": t for n, t in encoder.state_dict().items()}
        save_file(single_file_unet(denoiser) | text, path)
        return denoiser, encoder

    denoiser, encoder = saved("base.safetensors", unet(), clip())
    expected = saved("tuned.safetensors", tuned(unet()), tuned(clip(), lambda name: "layers" in name))
    assert run(["extract", "base.safetensors", "tuned.safetensors", "lora", "--rank", "2"]) == 0
    pipeline = diffusers.StableDiffusionPipeline
    tensors, alphas = pipeline.lora_state_dict("lora", weight_name="pytorch_lora_weights.safetensors")
    pipeline.load_lora_into_unet(tensors, alphas, denoiser)
    pipeline.load_lora_into_text_encoder(tensors, alphas, encoder)
    for model, wanted in zip((denoiser, encoder), expected, strict=True):
        assert_same_output(model, output(wanted))


def test_fused_and_swapped_weights_become_diffusers_modules():
    shapes = {"double_blocks.0.img_attn.qkv.weight": (12, 4), "single_blocks.0.linear1.weight": (28, 4)}
    shapes["final_layer.adaLN_modulation.1.weight"] = (8, 4)
    after = {name: torch.randn(shape) for name, shape in shapes.items()}
    save_file({name: torch.randn(shape) for name, shape in shapes.items()}, "base.safetensors")
    save_file(after, "tuned.safetensors")
    lora = extract("base.safetensors", "tuned.safetensors", rank=4)
    assert lora.tensors["transformer.single_transformer_blocks.0.proj_mlp.lora_B.weight"].shape == (16, 4)
    torch.testing.assert_close(bake("base.safetensors", lora).state_dict(), after)


def test_the_shares_and_what_is_left_out_are_known_beforehand(capsys):
    update = torch.diag(torch.tensor([3.0, 2, 1, 0, 0, 0]))
    base = {"fc.weight": torch.ones(6, 6), "fc.bias": torch.ones(6), "norm.weight": torch.ones(6)}
    save_file(base | {"frozen.weight": torch.eye(3), "frozen.bias": torch.ones(3)}, "base.safetensors")
    changed = {name: tensor + (update if tensor.dim() == 2 else 1) for name, tensor in base.items()}
    save_file(changed | {"frozen.weight": torch.eye(3), "frozen.bias": torch.ones(3)}, "tuned.safetensors")
    assert run(["extract", "base.safetensors", "tuned.safetensors", "lora", "--rank", "4", "--dry-run", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["shares"] == pytest.approx([9 / 14, 13 / 14, 1, 1]) and list(report["modules"]) == ["fc"]
    assert report["left_out"] == {"fc.bias": "a bias", "norm.weight": "a norm"} and not Path("lora").exists()
    assert "differs" in refusal(extract, "base.safetensors", "base.safetensors", rank=2)
    save_file({"other.weight": update}, "other.safetensors")
    assert "none of its tensors" in refusal(extract, "base.safetensors", "other.safetensors", rank=2)
    assert "rank" in refusal(extract, "base.safetensors", "tuned.safetensors", rank=0)


@pytest.mark.parametrize("held", [low_rank.HELD, 0])
@pytest.mark.parametrize("decay", [0, 0.5, 2])
def test_the_error_is_near_the_least_possible(held, decay, monkeypatch):
    monkeypatch.setattr(low_rank, "HELD", held)
    torch.manual_seed(0)
    matrix = (torch.randn(700, 400) * torch.arange(1, 401.0) ** -decay) @ torch.randn(400, 400)

    def fill(out, first):
        out[:] = matrix[first : first + len(out)].numpy()

    found = low_rank.of_rows(fill, matrix.shape, 16)
    error = np.linalg.norm(np.matmul(*found.factors(16)) - matrix.numpy())
    u, s, v = torch.svd_lowrank(matrix, 16)
    assert error <= min((u * s @ v.T - matrix).norm(), 1.02 * torch.linalg.svdvals(matrix)[16:].norm())
    assert 1 - found.kept(16) == pytest.approx((error / matrix.norm().item()) ** 2, abs=1e-5)


@pytest.mark.parametrize(
    "more", [{"use_rslora": True, "alpha_pattern": {"v_proj": 2}}, {"use_dora": True}, {"lora_bias": True}]
)
def test_a_lowered_adapter_loads_in_peft(more):
    config = peft.LoraConfig(r=6, lora_alpha=5, target_modules=["q_proj", "v_proj"], **more)
    model = adapted(llama(attention_bias=True), config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("lora_A.default.weight"):
                parameter[:] = torch.randn(6, 2) @ parameter[:2]
    model.save_pretrained("adapter")
    assert run(["extract", "adapter", "smaller", "--rank", "2"]) == 0
    assert_same_output(peft.PeftModel.from_pretrained(llama(attention_bias=True), "smaller"), output(model))


def test_a_lowered_kohya_file_keeps_its_dialect_and_the_best_of_its_update():
    tensors, update = kohya("lora_unet_conv_in", (8, 4, 3, 3), rank=6, alpha=3.0)
    save_file(tensors, "lora.safetensors", {"ss_network_dim": "6", "ss_output_name": "style"})
    parts = decompose("lora.safetensors")
    u, s, v = torch.linalg.svd(update.flatten(1), full_matrices=False)
    assert parts.shares() == pytest.approx((s[:6].square().cumsum(0) / s.square().sum()).tolist(), abs=1e-5)
    smaller = parts.adapter(2)
    assert smaller.tensors.keys() == tensors.keys() and list(smaller.metadata) == ["ss_output_name"]
    save_file({"conv_in.weight": torch.zeros(8, 4, 3, 3)}, "zeros.safetensors")
    found = bake("zeros.safetensors", smaller).tensors["conv_in.weight"].torch()
    torch.testing.assert_close(found.flatten(1), u[:, :2] * s[:2] @ v[:2])
    assert "from 1 to 6" in refusal(parts.adapter, 7)


def test_comparing_an_adapter_with_its_base_gives_the_size_of_each_update(capsys):
    weight = torch.randn(8, 6).bfloat16()
    tensors, update = kohya("fc", (8, 6), alpha=0.001)
    save_file({"fc.weight": weight, "fc.bias": torch.ones(8)}, "base.safetensors")
    save_file(tensors, "lora.safetensors")
    [pair] = compare("lora.safetensors", "base.safetensors").pairs
    assert pair.relative_norm == pytest.approx(float(update.norm() / weight.float().norm()), rel=1e-2)
    assert run(["diff", "base.safetensors", "lora.safetensors"]) == 1
    assert "The adapter changes 1 of 2 tensors" in capsys.readouterr().out
    save_file({"other.weight": weight}, "other.safetensors")
    assert not compare("lora.safetensors", "other.safetensors").pairs


def test_a_bare_gpt2_file_is_paired_with_its_prefixed_fine_tune():
    gpt2().save_pretrained("base")
    bare = {name.removeprefix("transformer."): tensor for name, tensor in load("base/model.safetensors").items()}
    save_file({name: tensor.clone() for name, tensor in bare.items()}, "bare.safetensors")
    Path("bare.safetensors").replace("base/model.safetensors")
    model = tuned(gpt2())
    model.save_pretrained("tuned")
    export_checkpoint(extract("base", "tuned", rank=2), "lora")
    assert_same_output(peft.PeftModel.from_pretrained(gpt2(), "lora"), output(model))
    export_checkpoint(bake("base", "lora"), "again")
    assert_same_output(type(model).from_pretrained("again"), output(model))


def test_a_pipeline_gives_a_lora_that_diffusers_loads_and_that_bakes_back():
    def saved(folder, denoiser, encoder):
        absent = dict.fromkeys(("vae", "tokenizer", "safety_checker", "feature_extractor"))
        parts = {"unet": denoiser, "text_encoder": encoder, "scheduler": diffusers.DDIMScheduler()}
        pipeline = diffusers.StableDiffusionPipeline(**parts, **absent, requires_safety_checker=False)
        pipeline.save_pretrained(folder)
        return pipeline

    adapted_pipeline = saved("base", unet(), clip())
    expected = saved("tuned", tuned(unet()), tuned(clip(), lambda name: "layers" in name))
    assert run(["extract", "base", "tuned", "lora", "--rank", "2"]) == run(["merge", "base", "lora", "again"]) == 0
    adapted_pipeline.load_lora_weights("lora")
    for name in ("unet", "text_encoder"):
        wanted = getattr(expected, name)
        assert_same_output(getattr(adapted_pipeline, name), output(wanted))
        assert_same_output(type(wanted).from_pretrained(f"again/{name}"), output(wanted))


@pytest.mark.parametrize("make", [gemma3, neox])
def test_the_head_of_a_renamed_language_model_is_extracted_too(make):
    make().save_pretrained("base")
    model = tuned(make())
    model.save_pretrained("tuned")
    export_checkpoint(extract("base", "tuned", rank=2), "lora")
    assert_same_output(peft.PeftModel.from_pretrained(make(), "lora"), output(model))


@pytest.mark.parametrize(
    "config",
    [
        peft.AdaLoraConfig(target_modules=["q_proj"], total_step=9),
        peft.LoraConfig(target_modules=["q_proj"], init_lora_weights="olora"),
        peft.LoraConfig(target_modules=[], target_parameters=["q_proj.weight"]),
    ],
)
def test_the_rank_of_what_is_more_than_its_factors_is_not_lowered(config):
    adapted(llama(), config)
    assert refusal(decompose, "adapter")


@pytest.mark.parametrize(
    ("command", "existing", "target", "words"),
    [
        (["extract", "--rank", "2"], "out/adapter_model.safetensors", "out", "already exists"),
        (["extract", "--rank", "2"], "out", "out", "already exists"),
        (["extract", "--rank", "2"], "other", "out.pt", "only safetensors"),
        (["extract", "--rank", "2"], "out/model.safetensors", "out", "absent"),
        (["merge"], "out/model-00001-of-00002.safetensors", "out", "already exists"),
        (["merge"], "out.safetensors", "out.safetensors", "already exists"),
        (["merge", "--force"], "out.safetensors", "out.safetensors", "absent"),
    ],
)
def test_a_target_is_refused_before_the_other_model_is_opened(command, existing, target, words, capsys):
    save_file({"fc.weight": torch.ones(6, 6)}, "base.safetensors")
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).touch()
    assert run([*command, "base.safetensors", "absent.safetensors", target]) == 2
    assert words in capsys.readouterr().err
