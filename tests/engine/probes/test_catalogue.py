import json
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from samples import write_gguf

from tensorloupe.engine import Checkpoint, Tensor, identify
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.probes.catalogue import store, well_known
from tensorloupe.engine.support import user_folders

SMALL = {"num_hidden_layers": 3, "hidden_size": 48, "intermediate_size": 80, "num_attention_heads": 4, "vocab_size": 99}
DECODER = SMALL | {"num_key_value_heads": 2, "pad_token_id": 0}


def built(name, **settings):
    model_class = getattr(transformers, name)
    return model_class(model_class.config_class(**settings))


def shapes_of(name, prefix="", **settings):
    with torch.device("meta"):
        model = getattr(diffusers, name)(**settings) if "2D" in name else built(name, **settings)
    return {prefix + key: tuple(tensor.shape) for key, tensor in model.state_dict().items()}


def identity_of(shapes, **more):
    tensors = {name: Tensor(name, "float16", shape, Missing(name)) for name, shape in shapes.items()}
    return identify(Checkpoint(path=Path("m"), format="safetensors", tensors=tensors, **more))


@pytest.fixture(scope="module")
def llama():
    return shapes_of("LlamaForCausalLM", **DECODER)


@pytest.mark.parametrize(
    ("name", "settings", "title"),
    [
        ("BloomForTokenClassification", {"n_layer": 1, "hidden_size": 32}, "BLOOM"),
        ("MambaForCausalLM", SMALL, "Mamba layout"),
        ("FNetForQuestionAnswering", SMALL, "FNet"),
        ("LlamaForSequenceClassification", DECODER | {"attention_bias": True, "mlp_bias": True}, "Llama layout"),
        ("Qwen2MoeForCausalLM", DECODER | {"num_experts": 5, "moe_intermediate_size": 24}, "Qwen2 MoE"),
        ("DistilBertForMaskedLM", {"n_layers": 1, "dim": 24, "hidden_dim": 40}, "DistilBERT"),
        ("SwinForImageClassification", {"embed_dim": 12, "depths": [1, 3], "num_heads": [2, 3]}, "Swin"),
    ],
)
def test_a_saved_model_of_any_size_and_head_is_named_without_its_config(name, settings, title):
    model = built(name, **settings)
    model.save_pretrained("saved")
    Path("saved/model.safetensors").rename("bare.safetensors")
    torch.save({"model": model.state_dict(), "optimizer": {"state": torch.ones(3)}}, "memory.pt")
    for found in map(identify, ("bare.safetensors", "memory.pt")):
        assert found.architectures[0] == f"transformers/{model.config.model_type}"
        assert found.title == title and name in found.classes and found.evidence


def test_a_shared_layout_is_called_one(llama):
    found = identity_of(llama)
    assert (found.title, found.family, found.candidates) == ("Llama layout", "llama", ("llama", "mistral"))
    assert {"transformers/gemma", "transformers/granite"} < set(found.architectures)
    assert "transformers/qwen2" not in found.architectures


def test_wrappers_strays_ties_and_heads_change_nothing(llama):
    untied = {name: shape for name, shape in llama.items() if name != "lm_head.weight"}
    for changed in (
        {f"module._orig_mod.{name}": shape for name, shape in llama.items()},
        {name.replace(".mlp", "._checkpoint_wrapped_module.mlp"): shape for name, shape in llama.items()},
        llama | {"model.layers.0.self_attn.rotary_emb.inv_freq": (6,), "step": ()},
        untied,
        untied | {"value_head.0.weight": (8, 48), "value_head.2.weight": (1, 8)},
    ):
        assert identity_of(changed).architectures[:2] == ("transformers/llama", "transformers/mistral")
    assert identity_of({f"policy.{name}": shape for name, shape in llama.items()}).prefix == "policy."


def test_quantisation_changes_nothing(llama):
    tensors = {}
    for name, shape in shapes_of("LlamaForCausalLM", **DECODER | {"hidden_size": 64, "intermediate_size": 96}).items():
        stem = name.removesuffix("weight")
        if "_proj" in name:
            tensors[stem + "qweight"] = torch.zeros(shape[1] // 8, shape[0], dtype=torch.int32)
            tensors[stem + "qzeros"] = torch.zeros(1, shape[0] // 8, dtype=torch.int32)
            tensors |= {stem + "scales": torch.ones(1, shape[0]), stem + "bias": torch.zeros(shape[0])}
        else:
            tensors[name] = torch.ones(shape)
    save_file(tensors, "m")
    assert {"transformers/llama", "transformers/mistral"} <= set(identify("m").architectures)


def test_a_prefix_and_shapes_tell_relatives_apart():
    assert "transformers/bert" not in identity_of(shapes_of("RobertaForMaskedLM", **SMALL)).architectures
    assert "transformers/gpt_bigcode" not in identity_of(shapes_of("GPT2Model", n_layer=1)).architectures


def test_a_config_settles_or_conflicts(llama):
    settled = identity_of(llama, config={"model_type": "granite"} | DECODER)
    assert (settled.architectures, settled.title, settled.family) == (("transformers/granite",), "Granite", None)
    assert not settled.conflicts
    for config, word in (({"model_type": "bert"}, "bert"), ({"model_type": "gemma", "num_hidden_layers": 9}, "9")):
        found = identity_of(llama, config=config)
        assert found.title == "Llama layout" and word in found.conflicts[0]
    unheard_of = identity_of(llama, config={"model_type": "my_own"})
    assert unheard_of.traits == ("stated to be my_own",) and not unheard_of.conflicts


@pytest.mark.parametrize(("stated", "name", "conflicts"), [("gemma", "gemma", 0), ("qwen3", "llama", 1)])
def test_a_gguf_header_settles_or_conflicts(stated, name, conflicts):
    layer = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {f"blk.0.{part}.weight": (4, 4) for part in layer} | {"token_embd.weight": (9, 4)}
    shapes |= {f"{part}_norm.weight": (4,) for part in ("blk.0.attn", "blk.0.ffn", "output")}
    found = identity_of(shapes, metadata={"general.architecture": stated})
    assert found.architectures[0] == f"transformers/{name}" and len(found.conflicts) == conflicts
    write_gguf("m", {name: np.ones(shape, "f4") for name, shape in shapes.items()})
    assert identify("m").family == "llama"


def test_what_fits_nothing_is_compared_and_not_named(llama):
    mixers = {f"model.layers.{number}.memory_mixer.weight": (48, 48) for number in range(3)}
    normless = {name: shape for name, shape in llama.items() if "input_layernorm" not in name}
    scrambled = {name: tuple(7 + place + axis for axis in range(len(llama[name]))) for place, name in enumerate(llama)}
    for shapes, title in (
        (llama | mixers, "Like Llama, plus memory_mixer in each layer"),
        (llama | dict([mixers.popitem()]), "Like Llama, plus memory_mixer in some layers"),
        (normless, "without input_layernorm"),
        ({name: (*shape, 3) for name, shape in scrambled.items()}, "Like Llama, with other shapes"),
    ):
        found = identity_of(shapes)
        assert title in found.title and found.resembles
        assert (found.architectures, found.family, found.kind) == ((), None, "language-model")


def test_an_encoder_without_its_embeddings_is_not_named_as_a_model_that_can_switch_them_off():
    shapes = shapes_of("BertModel", **SMALL)
    found = identity_of({name: shape for name, shape in shapes.items() if not name.startswith("embeddings.")})
    assert (found.title, found.architectures, found.kind) == ("Like BERT, without embeddings", (), "language-model")


def test_the_parts_of_a_model_of_ones_own():
    shapes = shapes_of("CLIPVisionModel", "eyes.", **SMALL) | shapes_of("Qwen2ForCausalLM", "brain.", **DECODER)
    found = identity_of(shapes | {"mm_projector.0.weight": (48, 48)})
    assert found.title == "Model with a CLIP image encoder, a projector and a Qwen2 decoder"
    assert not found.architectures


def test_a_backbone():
    shapes = shapes_of("ResNetModel", "backbone.") | {"neck.weight": (8, 2048, 1, 1)}
    assert identity_of(shapes).title == "Model with a ResNet backbone, plus neck"


@pytest.mark.parametrize(
    ("name", "settings", "architecture"),
    [
        ("DeepseekV2Model", {"q_lora_rank": None, "first_k_dense_replace": 1, "num_hidden_layers": 2}, "deepseek_v2"),
        ("DebertaV2Model", {"relative_attention": True, "norm_rel_ebd": "layer_norm"}, "deberta-v2"),
        ("Wav2Vec2ForCTC", {"feat_extract_norm": "layer", "conv_bias": True}, "wav2vec2"),
    ],
)
def test_options_combine(name, settings, architecture):
    assert f"transformers/{architecture}" in identity_of(shapes_of(name, **settings)).architectures


def test_a_plain_description():
    shapes = {"a.weight": (16, 3, 3, 3), "b.weight": (32, 16, 3, 3), "c.weight": (10, 512)}
    found = identity_of(shapes)
    assert (found.title, found.kind) == ("Convolutional network, 3 layers, 3 channels in, 10 out", "unknown")


def test_a_diffusion_model_keeps_its_family_and_a_relative_gets_none():
    assert identity_of(shapes_of("UNet2DConditionModel", cross_attention_dim=768)).title == "SD 1.x"
    relative = identity_of(shapes_of("OvisImageTransformer2DModel", num_layers=1, num_single_layers=1))
    assert (relative.architectures, relative.family) == (("diffusers/OvisImageTransformer2DModel",), None)


@pytest.mark.parametrize(
    ("module", "base", "name", "title"),
    [
        ("model.layers.0.self_attn.q_proj", None, "llama", "the Llama layout"),
        ("model.layers.0.self_attn.q_proj", "Qwen/Qwen2.5-7B", "qwen2", "Qwen2"),
        ("model.layers.0.self_attn.q_proj", "google/gemma-2b", "gemma", "Gemma"),
        ("transformer.h.0.self_attention.query_key_value", None, "bloom", "BLOOM or Falcon"),
    ],
)
def test_an_adapters_base(module, base, name, title):
    Path("lora").mkdir()
    pair = {f"base_model.model.{module}.lora_{part}.weight": torch.ones(4, 4) for part in "AB"}
    save_file(pair, "lora/adapter_model.safetensors")
    Path("lora/adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base, "r": 4}))
    found = identify("lora")
    assert (found.architectures[0], found.title, found.base_model) == (
        f"transformers/{name}",
        f"LoRA for {title}",
        base,
    )


def test_a_users_signature_comes_first(llama):
    path = user_folders.user_folder("signatures") / "mine.toml"
    path.parent.mkdir(parents=True)
    path.write_text('[[models]]\nkind = "language-model"\ntitle = "Ours"\nneeds = ["embed_tokens.weight [99, 48]"]\n')
    assert identity_of(llama).title == "Ours"


def test_only_a_small_part_of_the_catalogue_is_unpacked(llama):
    store.architecture.cache_clear()
    identity_of(llama)
    assert store.architecture.cache_info().currsize < len(store.catalogue().names) / 5
    assert store.PATH.stat().st_size < 3_000_000
    assert set(well_known.entries()) <= set(store.catalogue().names)
