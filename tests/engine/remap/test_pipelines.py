"""Crossing between single files and diffusers, checked by diffusers' own converters and by the images."""

import json
from pathlib import Path

import diffusers
import pytest
import torch
import transformers
from diffusers.loaders import single_file_utils
from helpers import assert_same, convert, load, refusal
from safetensors.torch import save_file

from tensorloupe.engine import export_checkpoint, remap_checkpoint

THERE, BACK = "single-file-to-diffusers", "diffusers-to-single-file"
UNUSUAL = {"attention_heads": 2, "norm_groups": 4, "text_heads": 2}
SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}


def tokenizer():
    letters = [*"abc", *(f"{letter}</w>" for letter in "abc"), "<|startoftext|>", "<|endoftext|>"]
    return transformers.CLIPTokenizer({token: n for n, token in enumerate(letters)}, [], model_max_length=8)


def clip(activation, kind=transformers.CLIPTextModel):
    sizes = {"hidden_size": 8, "intermediate_size": 12, "projection_dim": 8, "num_attention_heads": 2, "vocab_size": 8}
    ids = {"bos_token_id": 0, "eos_token_id": 2, "max_position_embeddings": 8}
    return kind(transformers.CLIPTextConfig(**sizes, **ids, num_hidden_layers=3, hidden_act=activation))


def vae(**more):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return diffusers.AutoencoderKL(**blocks, block_out_channels=(4, 8), norm_num_groups=4, **more)


def unet(attending, **more):
    return diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16, 16),
        down_block_types=["CrossAttnDownBlock2D" if each else "DownBlock2D" for each in attending],
        up_block_types=["CrossAttnUpBlock2D" if each else "UpBlock2D" for each in reversed(attending)],
        attention_head_dim=2,
        norm_num_groups=4,
        **more,
    )


def stable_diffusion(is_second):
    prediction = "v_prediction" if is_second else "epsilon"
    scheduler = diffusers.DDIMScheduler(
        **SCHEDULE, clip_sample=False, set_alpha_to_one=False, prediction_type=prediction
    )
    denoiser = unet([True, True, False], cross_attention_dim=8, use_linear_projection=is_second)
    encoder = clip("gelu" if is_second else "quick_gelu")
    return diffusers.StableDiffusionPipeline(vae(), encoder, tokenizer(), denoiser, scheduler, None, None, None, False)


def sdxl():
    extra = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 32,
    }
    denoiser = unet(
        [False, True, True],
        cross_attention_dim=16,
        use_linear_projection=True,
        transformer_layers_per_block=[1, 1, 2],
        **extra,
    )
    encoders = clip("quick_gelu"), clip("gelu", transformers.CLIPTextModelWithProjection)
    scheduler = diffusers.EulerDiscreteScheduler(**SCHEDULE, timestep_spacing="leading")
    return diffusers.StableDiffusionXLPipeline(
        vae(scaling_factor=0.13025), *encoders, tokenizer(), tokenizer(), denoiser, scheduler
    )


def flux():
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "joint_attention_dim": 8, "pooled_projection_dim": 8}
    denoiser = diffusers.FluxTransformer2DModel(
        **sizes, in_channels=16, num_layers=2, num_single_layers=3, axes_dims_rope=(2, 2, 4), guidance_embeds=True
    )
    config = transformers.T5Config(
        vocab_size=9, d_model=8, d_kv=4, d_ff=12, num_layers=2, num_heads=2, feed_forward_proj="gated-gelu"
    )
    words = transformers.T5Tokenizer([(word, 0.0) for word in ("<pad>", "</s>", "<unk>", "▁a", "▁b")], extra_ids=0)
    autoencoder = vae(scaling_factor=0.3611, shift_factor=0.1159, use_quant_conv=False, use_post_quant_conv=False)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True)
    encoder = transformers.T5EncoderModel(config).eval()
    return diffusers.FluxPipeline(scheduler, autoencoder, clip("quick_gelu"), tokenizer(), encoder, words, denoiser)


def image(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    generator = torch.manual_seed(1)
    return pipeline("a b", height=16, width=16, num_inference_steps=2, generator=generator, output_type="pt").images


@pytest.mark.parametrize(
    ("build", "fields"),
    [
        (lambda: stable_diffusion(False), {}),
        (lambda: stable_diffusion(True), {}),
        (sdxl, {"size_embedding_width": 4}),
        (flux, {"rotary_axes": [2, 2, 4]}),
    ],
    ids=["sd1", "sd2", "sdxl", "flux"],
)
def test_a_pipeline_gives_the_same_image_after_crossing_both_ways(build, fields):
    torch.manual_seed(0)
    pipeline = build()
    pipeline.save_pretrained("pipeline")
    convert("pipeline", BACK, target="single.safetensors")
    overrides = UNUSUAL | fields | {"tokenizers_from": "pipeline"}
    export_checkpoint(remap_checkpoint("single.safetensors", THERE, overrides=overrides), "out")
    loaded = diffusers.DiffusionPipeline.from_pretrained("out")
    assert type(loaded) is type(pipeline)
    torch.testing.assert_close(image(loaded), image(pipeline))


def test_diffusers_own_converters_read_the_single_file():
    pipeline = sdxl()
    pipeline.save_pretrained("pipeline")
    single = convert("pipeline", BACK)
    assert_same(
        single_file_utils.convert_ldm_unet_checkpoint(dict(single), pipeline.unet.config), pipeline.unet.state_dict()
    )
    assert_same(
        single_file_utils.convert_ldm_vae_checkpoint(dict(single), pipeline.vae.config), pipeline.vae.state_dict()
    )
    encoder = pipeline.text_encoder_2
    converted = single_file_utils.convert_open_clip_checkpoint(encoder, dict(single), "conditioner.embedders.1.model.")
    assert_same(converted, encoder.state_dict())


@pytest.mark.parametrize(("name", "context", "heads"), [("sd1", 768, 8), ("sd2", 1024, [5, 10, 20, 20])])
def test_a_unet_of_the_usual_size_needs_no_answers(name, context, heads):
    from tensorloupe.engine import Checkpoint, Tensor
    from tensorloupe.engine.core.sources.base import Memory

    with torch.device("meta"):
        model = diffusers.UNet2DConditionModel(
            cross_attention_dim=context, attention_head_dim=heads, use_linear_projection=name == "sd2"
        )
    tensors = {
        key: Tensor(key, "float16", tuple(value.shape), Memory(b"")) for key, value in model.state_dict().items()
    }
    config = remap_checkpoint(Checkpoint(path=Path("m"), format="safetensors", tensors=tensors), BACK, THERE).config
    for field in ("attention_head_dim", "block_out_channels", "down_block_types", "up_block_types", "layers_per_block"):
        assert json.dumps(config[field]) == json.dumps(model.config[field])


def test_a_folder_asks_for_what_it_cannot_know_and_names_what_it_lacks():
    stable_diffusion(True).save_pretrained("pipeline")
    single = convert("pipeline", BACK)
    assert "v_pred" in single
    unmarked = {name: tensor for name, tensor in single.items() if not name.startswith(("v_pred", "first_stage"))}
    save_file(unmarked | {"model_ema.decay": torch.ones(1), "betas": torch.ones(3)}, "sd2.safetensors")
    assert "attention_heads" in refusal(convert, "sd2.safetensors", THERE, target="out")
    assert "prediction_type" in refusal(convert, "sd2.safetensors", THERE, target="out", overrides=UNUSUAL)
    plan = remap_checkpoint("sd2.safetensors", THERE, overrides=UNUSUAL | {"prediction_type": "v"})
    notes = " ".join(export_checkpoint(plan, "out").notes)
    assert "also needs vae/, tokenizer/" in notes and "model_ema.decay" in notes
    assert json.loads(Path("out/scheduler/scheduler_config.json").read_text())["prediction_type"] == "v_prediction"

    save_file(single | {"model.diffusion_model.extra.weight": torch.ones(2)}, "odd.safetensors")
    assert "no place for model.diffusion_model.extra.weight" in refusal(convert, "odd.safetensors", THERE)
    assert "which way" in refusal(convert, "pipeline", THERE) and "which way" in refusal(
        convert, "odd.safetensors", BACK
    )


def test_a_lone_vae_needs_its_scaling_factor_only_for_a_folder():
    (original := vae()).save_pretrained("vae")
    convert("vae", BACK, target="vae.safetensors")
    assert_same(convert("vae.safetensors", THERE), load("vae/diffusion_pytorch_model.safetensors"))
    assert "scaling_factor" in refusal(convert, "vae.safetensors", THERE, target="out")
    export_checkpoint(
        remap_checkpoint("vae.safetensors", THERE, overrides={"scaling_factor": 0.5, "norm_groups": 4}), "out"
    )
    assert_same(diffusers.AutoencoderKL.from_pretrained("out").state_dict(), original.state_dict())
