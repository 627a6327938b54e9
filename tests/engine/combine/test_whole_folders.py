"""A combined model is all of its folder: the config and the tokenizer have to be as true as the weights."""

import json
from pathlib import Path

import peft
import pytest
import torch
import transformers
from adapter_helpers import SIZES, adapted, assert_same_output, bert, llama, output
from helpers import names_below, randomised, refusal, small_vit, write_files
from safetensors.torch import load_file, save_file

from tensorloupe.engine import average, bake, copy_checkpoint, export_checkpoint, extract, merge, remap_checkpoint


def lora(targets, **settings):
    return peft.LoraConfig(r=3, lora_alpha=5, target_modules=targets, **settings)


def config(folder):
    return json.loads(Path(folder, "config.json").read_text())


def as_its_config_says(folder):
    [name] = config(folder)["architectures"]
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    return model


def tokenizer(*words):
    vocabulary = {word: number for number, word in enumerate(["[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]", *words])}
    return transformers.BertTokenizer(vocab=vocabulary)


def test_a_baked_model_has_the_tokenizer_that_its_adapter_was_trained_with():
    adapted(llama(), lora(["q_proj"]))
    own = tokenizer("a")
    own.chat_template = "the base's"
    own.save_pretrained("base")
    export_checkpoint(bake("base", "adapter"), "plain")
    assert transformers.AutoTokenizer.from_pretrained("plain").chat_template == "the base's"
    tokenizer("a", "b").save_pretrained("adapter")
    export = export_checkpoint(bake("base", "adapter"), "out")
    found = transformers.AutoTokenizer.from_pretrained("out")
    assert found.tokenize("b") == ["b"] and found.chat_template is None
    assert "Its tokenizer is the one that was saved with adapter." in export.notes


def test_new_tokens_without_their_tokenizer_are_pointed_out():
    larger = llama()
    larger.resize_token_embeddings(34, mean_resizing=False)
    adapted(larger, lora(["q_proj"], modules_to_save=["embed_tokens", "lm_head"]))
    llama().save_pretrained("base")
    assert bake("base", "adapter").notes[-1].startswith("No tokenizer")
    tokenizer().save_pretrained("adapter")
    assert bake("base", "adapter").notes[-1] == "The vocabulary now has 34 tokens."


def test_an_adapter_in_its_bases_folder_is_applied_once():
    model = adapted(llama(), lora(["q_proj"]), "base")
    export_checkpoint(merge("base/model.safetensors", "base/adapter_model.safetensors"), "out")
    assert not any("adapter" in name for name in names_below("out"))
    assert_same_output(as_its_config_says("out"), output(model))


@pytest.mark.parametrize("force", [False, True])
def test_a_model_and_an_adapter_are_not_brought_into_one_folder(force):
    adapted(llama(), lora(["q_proj"]))
    tokenizer().save_pretrained("adapter")
    before = names_below(".")
    assert "holds an adapter" in refusal(export_checkpoint, bake("base", "adapter"), "adapter", force=force)
    assert "holds an adapter" in refusal(copy_checkpoint, "base", "adapter", force=force)
    assert "holds a model" in refusal(export_checkpoint, "adapter", "base", force=force)
    assert "holds a model" in refusal(copy_checkpoint, "adapter", "base", force=force)
    assert names_below(".") == before
    assert export_checkpoint("adapter", "adapter", force=True).written


def test_older_files_that_stay_in_the_target_are_named():
    bert().save_pretrained("m")
    write_files("out", {"tokenizer.json": {}, "notes.txt": "x"})
    [note] = export_checkpoint("m", "out").notes
    assert "tokenizer.json" in note and "notes.txt" not in note
    assert not export_checkpoint("out", "out", force=True).notes


def test_a_head_without_a_task_gets_its_class_and_its_count():
    randomised(transformers.ViTModel(small_vit().config)).save_pretrained("headless")
    model = transformers.ViTForImageClassification.from_pretrained("headless", num_labels=7)
    expected = output(adapted(model, lora(["q_proj"], modules_to_save=["classifier"])))
    export_checkpoint(bake("headless", "adapter"), "out")
    assert_same_output(as_its_config_says("out"), expected)


def test_a_layer_that_neither_file_has_is_named():
    bert().save_pretrained("masked")
    model = transformers.BertForSequenceClassification.from_pretrained("masked")
    adapted(model, lora(["query"], task_type="SEQ_CLS"))
    assert any("Neither file has bert.pooler.dense" in note for note in bake("masked", "adapter").notes)
    assert not any("Neither" in note for note in bake("base", "adapter").notes)


@pytest.mark.parametrize(
    ("stated", "head", "rows", "expected"),
    [
        (
            {"architecture": "x", "num_classes": 9, "label_names": ["a"] * 9, "pretrained_cfg": {"num_classes": 9}},
            "head",
            9,
            {"architecture": "x", "num_classes": 4, "pretrained_cfg": {"num_classes": 4}},
        ),
        ({"id2label": dict.fromkeys("012345", "a")}, "class_labels_classifier", 7, {"labels": 3}),
        ({"id2label": dict.fromkeys("012345", "a")}, "decode_head.classifier", 6, {"labels": 4}),
        ({"vocab_size": 9}, "lm_head", 9, {"vocab_size": 4}),
        ({"outputs": 9}, "head", 9, None),
    ],
)
def test_a_resized_head_is_counted_or_else_the_config_is_left_out(stated, head, rows, expected):
    base = {"body.weight": torch.ones(8, 8), f"{head}.weight": torch.ones(rows, 8), f"{head}.bias": torch.ones(rows)}
    write_files("base", {"model.safetensors": base, "config.json": stated})
    tensors = {"body.lora_A.weight": torch.ones(2, 8), "body.lora_B.weight": torch.ones(8, 2)}
    tensors |= {f"{head}.weight": torch.ones(4, 8), f"{head}.bias": torch.ones(4)}
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "modules_to_save": [head]}
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    write_files("adapter", {"adapter_model.safetensors": named, "adapter_config.json": settings})
    export = export_checkpoint(bake("base", "adapter"), "out")
    if expected is None:
        assert not Path("out/config.json").exists() and any("Left out the config" in note for note in export.notes)
    elif "labels" in expected:
        assert len(config("out")["id2label"]) == expected["labels"]
    else:
        assert config("out") == expected


@pytest.mark.parametrize("wrapper", ["", "model.", "module."])
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_whole_peft_model_is_baked_under_any_wrapper(wrapper, is_tied):
    model = adapted(llama(tie_word_embeddings=is_tied), lora(["q_proj"]))
    torch.save({"state_dict": {wrapper + name: each for name, each in model.state_dict().items()}}, "whole.ckpt")
    assert "alpha" in refusal(merge, "base", "whole.ckpt")
    export_checkpoint(merge("base", "whole.ckpt", alpha=5), "out")
    assert_same_output(as_its_config_says("out"), output(model))


def test_a_wrapper_does_not_hide_that_alpha_is_lost():
    adapted(llama(), lora(["q_proj"]))
    tensors = load_file("adapter/adapter_model.safetensors")
    save_file({f"module.{name}": tensor for name, tensor in tensors.items()}, "wrapped.safetensors")
    assert "alpha" in refusal(bake, "base", "wrapped.safetensors")
    assert "alpha" in refusal(extract, "wrapped.safetensors", rank=2)


def classifier(folder, labels, **changes):
    settings = transformers.BertConfig(vocab_size=30, id2label=dict(enumerate(labels)), **SIZES | changes)
    transformers.BertForSequenceClassification(settings).save_pretrained(folder)
    return folder


def test_models_whose_rows_mean_different_things_are_not_averaged():
    first = classifier("first", ["bad", "good"])
    assert "good" in refusal(average, [classifier("swapped", ["GOOD", "BAD"]), first])
    assert "num_attention_heads" in refusal(
        average, [first, classifier("wide", ["bad", "good"], num_attention_heads=4)]
    )
    assert len(average([first, classifier("same", ["bad", "good"], use_cache=False)]).notes) == 1
    assert "hidden_act" in average([first, classifier("relu", ["bad", "good"], hidden_act="relu")]).notes[1]


@pytest.mark.parametrize("dropped", ["classifier", r"embeddings\.LayerNorm"])
def test_an_adapter_without_a_saved_module_still_loads(dropped):
    classifier("first", ["bad", "good"])
    kind = transformers.BertForSequenceClassification
    adapted(kind.from_pretrained("first"), lora(["query"], task_type="SEQ_CLS", modules_to_save=["LayerNorm"]))
    export_checkpoint(remap_checkpoint("adapter", drop=dropped), "smaller")
    loaded = peft.PeftModel.from_pretrained(kind.from_pretrained("first"), "smaller")
    export_checkpoint(bake("first", "smaller"), "out")
    assert_same_output(loaded, output(as_its_config_says("out")))


def bare_adapter(stated, head, rows, new_rows, **settings):
    """Write a base whose head has `rows`, if it has one, and an adapter that saves a head of `new_rows`."""
    base = {"body.weight": torch.ones(8, 8)} | ({f"{head}.weight": torch.ones(rows, 8)} if rows else {})
    write_files("base", {"model.safetensors": base, "config.json": stated})
    tensors = {"body.lora_A.weight": torch.ones(2, 8), "body.lora_B.weight": torch.ones(8, 2)}
    tensors[f"{head}.weight"] = torch.zeros(new_rows, 8)
    settings |= {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "modules_to_save": [head]}
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    write_files("adapter", {"adapter_model.safetensors": named, "adapter_config.json": settings})


@pytest.mark.parametrize(("head", "rows"), [("head", 2), ("lm_head", 9)])
def test_no_count_is_made_up_for_a_config_of_an_unknown_kind(head, rows):
    bare_adapter({"outputs": rows}, head, rows, 4)
    baked = bake("base", "adapter")
    assert baked.config is None and "Left out the config" in baked.notes[-1]


def test_class_names_that_a_new_head_inherits_are_said_to_be_the_bases():
    bare_adapter({"id2label": {"0": "cat", "1": "dog", "2": "eel"}}, "classifier", 3, 3)
    assert "names of the classes are the base's" in bake("base", "adapter").notes[-1]


@pytest.mark.parametrize("settings", [{}, {"task_type": "SEQ_CLS"}])
def test_a_new_head_that_no_known_class_runs_is_pointed_out(settings):
    bare_adapter({"architectures": ["OwnModel"]}, "score", 0, 2, **settings)
    assert "is not known whether" in bake("base", "adapter").notes[-1]


def test_a_part_of_a_tokenizer_is_not_called_the_tokenizer():
    adapted(llama(), lora(["q_proj"]))
    tokenizer("a").save_pretrained("base")
    write_files("adapter", {"chat_template.jinja": "new"})
    assert bake("base", "adapter").notes[-1] == "Took only chat_template.jinja from adapter."


def test_what_a_bake_in_place_leaves_of_the_old_tokenizer_is_named():
    adapted(llama(), lora(["q_proj"]))
    write_files("base", {"chat_template.jinja": "old"})
    tokenizer("a").save_pretrained("adapter")
    assert "chat_template.jinja" in export_checkpoint(bake("base", "adapter"), "base", force=True).notes[-1]


def test_an_average_says_which_settings_it_could_not_compare():
    first = classifier("first", ["bad", "good"])
    assert "window" in average([first, classifier("more", ["bad", "good"], window=4)]).notes[-1]
    Path(classifier("bare", ["good", "bad"]), "config.json").unlink()
    assert "were not compared" in average([first, "bare"]).notes[-1]


def test_a_saved_module_that_a_recipe_drops_leaves_the_config_too():
    bare_adapter({}, "head", 3, 3)
    Path("r.toml").write_text('version = 1\n[[rule]]\nfrom = "base_model.model.head.weight"\ndrop = true')
    assert remap_checkpoint("adapter", "r.toml").config["modules_to_save"] is None
