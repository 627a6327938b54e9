import base64
import json
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
import transformers
from helpers import refusal
from safetensors.torch import save_file
from samples import write_gguf

from tensorloupe import resources
from tensorloupe.engine import Checkpoint, Tensor, identify, open_checkpoint
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.probes import markers, model_size, signatures
from tensorloupe.engine.probes.card import read_card
from tensorloupe.engine.support import user_folders

TEXT = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 99}
SD = {"cross_attention_dim": 768}
SDXL = {
    "block_out_channels": (320, 640, 1280),
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
    "cross_attention_dim": 2048,
}


def described(shapes, dtype="float16", **more):
    tensors = {name: Tensor(name, dtype, tuple(shape), Missing(name)) for name, shape in shapes.items()}
    return Checkpoint(path=Path("m"), format="safetensors", tensors=tensors, **more)


def built(name, **options):
    with torch.device("meta"):
        if hasattr(diffusers, name):
            return getattr(diffusers, name)(**options)
        kind = getattr(transformers, name)
        return kind(kind.config_class(**options))


@pytest.mark.parametrize(
    ("name", "options", "kind", "family"),
    [
        ("LlamaForCausalLM", TEXT, "language-model", "llama"),
        ("Qwen2ForCausalLM", TEXT, "language-model", "qwen2"),
        ("Qwen3Model", TEXT, "language-model", "qwen3"),
        ("MixtralForCausalLM", TEXT, "language-model", "mixtral"),
        ("Gemma3ForCausalLM", TEXT, "language-model", None),
        ("Olmo2ForCausalLM", TEXT, "language-model", None),
        ("GPT2LMHeadModel", {"n_layer": 2}, "language-model", "gpt2"),
        ("BertModel", TEXT, "language-model", "bert"),
        ("RobertaForMaskedLM", TEXT, "language-model", "roberta"),
        ("DistilBertModel", {}, "language-model", None),
        ("BartModel", {}, "language-model", "bart"),
        ("T5ForConditionalGeneration", {}, "language-model", "t5"),
        ("T5EncoderModel", {}, "text-encoder", "t5"),
        ("CLIPTextModel", {}, "text-encoder", "clip"),
        ("ResNetForImageClassification", {}, "vision-model", "resnet"),
        ("WhisperModel", {}, "audio-model", "whisper"),
        ("UNet2DConditionModel", SD, "main", "sd1"),
        ("UNet2DConditionModel", {"cross_attention_dim": 1024, "in_channels": 9}, "main", "sd2"),
        ("UNet2DConditionModel", {"cross_attention_dim": 512}, "main", None),
        ("ControlNetModel", SDXL, "controlnet", "sdxl"),
        ("T2IAdapter", {"adapter_type": "full_adapter_xl", "downscale_factor": 16}, "t2i-adapter", "sdxl"),
        ("AutoencoderKL", {"latent_channels": 16}, "vae", "flux1"),
        ("AutoencoderKLWan", {}, "vae", "wan"),
        ("SD3Transformer2DModel", {"num_layers": 2, "num_attention_heads": 24}, "main", "sd3"),
        ("SD3ControlNetModel", {"num_layers": 2}, "controlnet", "sd3"),
        ("FluxTransformer2DModel", {"num_layers": 1, "num_single_layers": 1}, "main", "flux1"),
        ("FluxControlNetModel", {"num_layers": 1, "num_single_layers": 0}, "controlnet", "flux1"),
        ("Flux2Transformer2DModel", {"num_layers": 1, "num_single_layers": 1}, "main", "flux2"),
        ("ChromaTransformer2DModel", {"num_layers": 1, "num_single_layers": 1}, "main", None),
        ("HunyuanVideoTransformer3DModel", {"num_layers": 1, "num_single_layers": 1}, "main", "hunyuan-video"),
        ("QwenImageTransformer2DModel", {"num_layers": 1}, "main", "qwen-image"),
        ("QwenImageControlNetModel", {"num_layers": 1}, "controlnet", "qwen-image"),
        ("WanTransformer3DModel", {"num_layers": 1}, "main", "wan"),
        ("ZImageTransformer2DModel", {"n_layers": 1}, "main", "z-image"),
        ("Lumina2Transformer2DModel", {"num_layers": 1}, "main", None),
        ("MochiTransformer3DModel", {"num_layers": 1}, "main", None),
    ],
)
def test_the_libraries_own_architectures_and_adapters_of_them(name, options, kind, family):
    model = built(name, **options)
    shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
    found = identify(described(shapes))
    assert (found.kind, found.family) == (kind, family) and found.evidence
    wrapped = identify(described({f"module.{key}": shapes[key] for key in reversed(shapes)}, "bfloat16"))
    assert (wrapped.title, wrapped.facts) == (found.title, found.facts)
    if kind in ("main", "language-model") and family not in (None, "gpt2"):  # GPT-2 has no nn.Linear
        linear = {key: layer for key, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
        lora = {f"base_model.model.{key}.lora_A.weight": (4, layer.in_features) for key, layer in linear.items()}
        lora |= {f"base_model.model.{key}.lora_B.weight": (layer.out_features, 4) for key, layer in linear.items()}
        assert identify(described(lora)).kind == "adapter" and family in identify(described(lora)).candidates


def test_hyperparameters():
    model = built("Qwen3ForCausalLM", **TEXT, head_dim=32, intermediate_size=96)
    facts = identify(described({key: tensor.shape for key, tensor in model.state_dict().items()})).facts
    assert facts == {
        "layers": 2,
        "width": 64,
        "vocabulary": 99,
        "mlp_width": 96,
        "head_size": 32,
        "heads": 4,
        "key_value_heads": 2,
    }


@pytest.mark.parametrize(
    ("shapes", "family"),
    [
        ({"emb_params": (2, 1024)}, "sd2"),
        ({"<cat-toy>": (768,)}, "sd1"),
        ({"weight": (10, 768)}, None),
        ({"arr_0": (768,)}, None),
        ({"vectors": (4, 768)}, None),
        ({"table": (5000, 768)}, None),
    ],
)
def test_embeddings(shapes, family):
    found = identify(described(shapes))
    assert (found.kind, found.family) == ("embedding" if family else "unknown", family)


def test_gguf_names():
    names = ("attn_norm", "attn_q", "attn_output", "ffn_gate")
    write_gguf("m", {f"blk.0.{name}.weight": np.ones((4, 4), "f4") for name in names})
    assert identify(open_checkpoint("m")).family == "llama"


def test_packed_weights_count_unpacked_and_ties_once():
    embedding = torch.ones(10, 64)
    packed = {
        "qweight": torch.zeros(8, 32, dtype=torch.int32),
        "qzeros": torch.zeros(2, 4, dtype=torch.int32),
        "scales": torch.ones(2, 32),
    }
    weights = {"embed.weight": embedding, "head.weight": embedding, "bn.running_mean": torch.ones(3)}
    torch.save(
        {"model": weights | {f"fc.{name}": part for name, part in packed.items()}, "optimizer": {"m": torch.ones(7)}},
        "m",
    )
    counts = model_size.count(open_checkpoint("m"))
    assert (counts.parameters, counts.other, counts.quantisation) == (640 + 64 * 32, 7, "GPTQ 4-bit")


def test_the_card_and_a_conflict():
    stem = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_k"
    metadata = {
        "ss_base_model_version": "sd_v1",
        "ss_tag_frequency": json.dumps({"a": {"cat": 2, " sky": 1}, "b": {"cat": 1}}),
        "ss_dataset_dirs": json.dumps({"a": {"img_count": 2}, "b": {"img_count": 1}}),
        "modelspec.thumbnail": "data:image/png;base64," + base64.b64encode(b"picture").decode(),
    }
    save_file(
        {f"{stem}.lora_down.weight": torch.ones(4, 2048), f"{stem}.lora_up.weight": torch.ones(9, 4)}, "m", metadata
    )
    found, card = identify(open_checkpoint("m")), read_card(open_checkpoint("m"))
    assert found.family == "sdxl" and "sd_v1" in found.conflicts[0]
    assert (card.tags, card.trigger_phrase, card.possible_triggers) == ([("cat", 3), ("sky", 1)], None, ["cat"])
    assert (card.parts, card.thumbnail) == ({"UNet cross-attention": 1}, b"picture")


def test_a_users_own_signature():
    path = user_folders.user_folder("signatures") / "mine.toml"
    path.parent.mkdir(parents=True)
    path.write_text('[[models]]\nkind = "audio-model"\nfamily = ["mine"]\nneeds = ["tower.N.gate [*, 7]"]\n')
    assert identify(described({"tower.3.gate.weight": (2, 7)})).family == "mine"
    path.with_name("wrong.toml").write_text('[[models]]\nneeds = ["a"]\n[[models]]\nneeds = ["a [x]"]\n')
    assert "wrong.toml: entry 2" in refusal(identify, described({}))


@pytest.mark.parametrize("path", sorted((resources.FOLDER / "signatures").iterdir()), ids=lambda path: path.stem)
def test_our_own_signatures_parse(path):
    for signature in signatures.group(path.stem):
        assert all(markers.parse(marker)[0] for marker in signature.markers())
        assert signature.then is None or signatures.group(signature.then)
