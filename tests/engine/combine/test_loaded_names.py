"""The record of transformers' classes, held to the library itself."""

import json
from pathlib import Path

import peft
import pytest
import torch
import transformers
from adapter_helpers import SIZES, adapted, bart, llama, tuned
from helpers import randomised, refusal
from transformers.conversion_mapping import _build_checkpoint_conversion_mapping

from tensorloupe.engine import adapter_fit, bake, decompose, export_checkpoint, extract
from tensorloupe.engine.combine.transformers_classes import known

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXT, VISION = {**SIZES, "vocab_size": 30, "num_key_value_heads": 2}, {**SIZES, "image_size": 28, "patch_size": 14}
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8], "depths": [1], "out_features": ["stage1"]}
SWIN = {"embed_dim": 8, "depths": [1], "num_heads": [2]}
DETR = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
RENAMED_ON_LOADING = {
    "Dinov2Model": SIZES,
    "BeitModel": SIZES,
    "SwinModel": SWIN,
    "CLIPTextModel": TEXT,
    "DetrForObjectDetection": {**DETR, "backbone_config": RESNET},
    "MixtralForCausalLM": {**TEXT, "num_local_experts": 2},
    "LlavaForConditionalGeneration": {"text_config": TEXT, "vision_config": {**VISION, "model_type": "dinov2"}},
    "VisionEncoderDecoderModel": {
        "encoder": {**SWIN, "model_type": "swin"},
        "decoder": {**TEXT, "model_type": "bert", "is_decoder": True, "add_cross_attention": True},
    },
    "Qwen2VLForConditionalGeneration": {
        "text_config": TEXT,
        "vision_config": {"depth": 1, "embed_dim": 16, "hidden_size": 16, "num_heads": 2},
    },
}


def built(name, settings):
    kind = getattr(transformers, name)
    torch.manual_seed(0)
    return randomised(kind(kind.config_class(**json.loads(json.dumps(settings)))))


def base_and_tuned(model, takes=lambda name: True, **options):
    model.save_pretrained("base", **options)
    tuned(model, takes).save_pretrained("tuned", **options)


def assert_peft_gives(model):
    """Extract a LoRA, and have PEFT merge it into the base as transformers loads that."""
    export_checkpoint(extract("base", "tuned", rank=2), "lora")
    merged = peft.PeftModel.from_pretrained(type(model).from_pretrained("base"), "lora").merge_and_unload()
    torch.testing.assert_close(merged.state_dict(), model.state_dict())


@pytest.mark.skipif(known().version != transformers.__version__, reason="The record is of another release.")
def test_the_record_has_every_rule_of_the_library():
    def texts(rules):
        return [(rule.compiled_sources.pattern, rule.target_patterns[0]) for rule in rules]

    recorded = {key: [(rule.pattern, rule.replacement) for rule in rules] for key, rules in known().renamings.items()}
    assert recorded == {key: texts(rules) for key, rules in _build_checkpoint_conversion_mapping().items()}


@pytest.mark.parametrize("name", RENAMED_ON_LOADING)
def test_modules_have_the_names_that_transformers_gives_them_on_loading(name):
    model = built(name, RENAMED_ON_LOADING[name])
    base_and_tuned(model, lambda name: not any(word in name for word in ("query_position", "gate.", "word_embeddings")))
    assert_peft_gives(model)
    assert len(decompose("base", "tuned", most_rank=2).notes(2)) == 1
    baked = export_checkpoint(bake("base", "lora"), "again").target
    torch.testing.assert_close(type(model).from_pretrained(baked).state_dict(), model.state_dict())


def test_pefts_own_adapter_for_a_renamed_model_is_baked():
    model = built("DetrForObjectDetection", RENAMED_ON_LOADING["DetrForObjectDetection"])
    merged = adapted(model, peft.LoraConfig(target_modules=["o_proj", "fc1"])).merge_and_unload()
    assert adapter_fit("adapter", "base").fits
    export_checkpoint(bake("base", "adapter"), "out")
    torch.testing.assert_close(type(model).from_pretrained("out").state_dict(), merged.state_dict())


def test_a_weight_that_is_split_on_loading_is_refused_until_it_is_saved_so():
    base_and_tuned(built("NomicBertModel", TEXT))
    assert "save_original_format=False" in refusal(extract, "base", "tuned", rank=2)
    base_and_tuned(model := built("NomicBertModel", TEXT), save_original_format=False)
    assert_peft_gives(model)


def test_what_peft_cannot_apply_is_left_out_and_listed():
    base_and_tuned(bart())
    assert "embed_positions" in " ".join(decompose("base", "tuned", most_rank=2).left_out)
    model = built("MixtralForCausalLM", RENAMED_ON_LOADING["MixtralForCausalLM"])
    model.save_pretrained("base")
    with torch.no_grad():
        model.model.layers[0].mlp.experts.down_proj += 1
    tuned(model).save_pretrained("tuned")
    listed = " ".join(decompose("base", "tuned", most_rank=2).left_out)
    assert "experts.1.w2" in listed and "gate.weight" in listed


@pytest.mark.parametrize(("classes", "words"), [(["NewForCausalLM"], "How NewForCausalLM"), (None, "No config names")])
def test_an_unknown_class_is_said_to_be_so(classes, words):
    base_and_tuned(llama())
    path = Path("base/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"architectures": classes}))
    assert words in extract("base", "tuned", rank=2).notes[-1]
