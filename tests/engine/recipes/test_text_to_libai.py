import json
from pathlib import Path

import libai
import pytest
import torch
import transformers
from helpers import assert_same, convert, load, randomised, refusal
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint, remap_checkpoint

IDS = torch.tensor([[5, 9, 3, 17, 8, 30]])
SIZES = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 48}


def converted(model, recipe):
    model.save_pretrained("m")
    return convert("m", recipe, target="out"), json.loads(Path("out/config.json").read_text())


def bert():
    return randomised(transformers.BertForPreTraining(transformers.BertConfig(**SIZES)))


def test_bert_gives_the_logits_of_transformers():
    model = bert()
    found = libai.masked_lm(*converted(model, "bert-hf-to-libai"), IDS, "bert.", ("cls_head.predictions", "cls_head"))
    torch.testing.assert_close(found, model(IDS).prediction_logits)


def test_roberta_gives_the_logits_of_transformers():
    model = randomised(transformers.RobertaForMaskedLM(transformers.RobertaConfig(**SIZES)))
    found = libai.masked_lm(*converted(model, "roberta-hf-to-libai"), IDS, "roberta.", ("lm_head", "lm_head"), 2)
    torch.testing.assert_close(found, model(IDS).logits)
    assert "roberta-hf-to-libai" in refusal(convert, "m", "bert-hf-to-libai")


def test_bert_in_its_old_spelling_and_without_a_prefix():
    expected, _ = converted(bert(), "bert-hf-to-libai")
    names = {name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta") for name in load("m")}
    save_file({names[name].removeprefix("bert."): tensor for name, tensor in load("m").items()}, "old")
    found = convert("old", "bert-hf-to-libai", overrides={"num_attention_heads": 4})
    assert_same(found, {name.removeprefix("bert."): tensor for name, tensor in expected.items()})


@pytest.mark.parametrize("override", [{"hidden_layers": 2}, {"apply_residual_post_layernorm": False}])
def test_an_override_cannot_misplace_the_norms(override):
    bert().save_pretrained("m")
    assert "does not fit" in refusal(convert, "m", "bert-hf-to-libai", overrides=override)


@pytest.mark.parametrize("inner", [None, 32])
def test_gpt2_gives_the_logits_of_transformers(inner):
    config = transformers.GPT2Config(
        vocab_size=40, n_embd=32, n_layer=2, n_head=4, n_inner=inner, activation_function="gelu"
    )
    model = randomised(transformers.GPT2LMHeadModel(config))
    tensors, mapped = converted(model, "gpt2-hf-to-libai")
    torch.testing.assert_close(libai.gpt2(tensors, mapped, IDS), model(IDS).logits)
    assert mapped["ffn_hidden_size"] == (inner or 128)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("bert", {"tie_word_embeddings": False}),
        ("gpt2", {"tie_word_embeddings": False}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_what_libai_would_compute_differently_is_refused(kind, change):
    config = transformers.AutoConfig.for_model(kind, **SIZES | change)
    transformers.AutoModelForPreTraining.from_config(config).save_pretrained("m")
    assert "LiBai" in refusal(convert, "m", f"{kind}-hf-to-libai")


def test_what_has_no_rule_is_kept_and_listed():
    converted(bert(), "bert-hf-to-libai")
    save_file(load("m") | {"bert.embeddings.position_ids": torch.arange(4)}, "m/model.safetensors.new")
    Path("m/model.safetensors.new").replace("m/model.safetensors")
    plan = remap_checkpoint(open_checkpoint("m"), "bert-hf-to-libai")
    assert plan.tensors["bert.embeddings.position_ids"].dtype == "int64"
    assert any("No rule matched" in note and "position_ids" in note for note in plan.notes)
