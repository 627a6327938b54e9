"""Which weights a folder stands for, and the further sets that are part of the same model."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from helpers import (
    Calls,
    assert_same,
    convert,
    load,
    names_below,
    read,
    refusal,
    small_vit,
    weights,
    write_files,
    write_model,
    write_shards,
)

from tensorloupe.engine import (
    Rename,
    check_health,
    compare,
    copy_checkpoint,
    export_checkpoint,
    find_duplicates,
    open_checkpoint,
    remap_checkpoint,
    scan_paths,
)
from tensorloupe.engine.library import cache

MODULES = [{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}]


def write_sentence_model(folder, dense, name="model.safetensors"):
    others = {"modules.json": MODULES, "1_Pooling/config.json": {"a": 1}, "2_Dense/config.json": {"in_features": 8}}
    write_model(folder, others | {f"2_Dense/{name}": {"linear.weight": dense}})


@pytest.mark.parametrize("sharded_first", [True, False])
def test_after_two_saves_the_weights_are_those_that_transformers_loads(sharded_first):
    from transformers import ViTForImageClassification

    for number, model in enumerate([small_vit(), small_vit()]):
        torch.nn.init.constant_(model.classifier.bias, number)
        model.save_pretrained("m", max_shard_size="20kB" if sharded_first == (number == 0) else "1GB")
    loaded = ViTForImageClassification.from_pretrained("m").classifier.bias
    assert torch.equal(read("m")["classifier.bias"], loaded)


def test_what_else_is_there_is_named():
    write_shards("m", weights(1))
    write_model("m", seed=2)
    export = export_checkpoint(open_checkpoint("m"), "out")
    assert_same(load("out"), weights(2))
    assert "model.safetensors.index.json" in export.notes[0] and "model-00002-of-00002" in export.notes[0]
    assert_same(read("m/model.safetensors.index.json"), weights(1))


def test_diffusers_prefers_its_shards():
    write_shards("m", weights(1), stem="diffusion_pytorch_model")
    write_files("m", {"diffusion_pytorch_model.safetensors": weights(2), "config.json": {}})
    assert_same(read("m"), weights(1))


@pytest.mark.parametrize("max_shard_size", [None, 500])
def test_a_config_that_names_its_weights_is_followed_and_kept_true(max_shard_size):
    write_model("m", {"mine.safetensors": weights(1), "config.json": {"transformers_weights": "mine.safetensors"}})
    export_checkpoint(open_checkpoint("m"), "out", max_shard_size=max_shard_size)
    named = json.loads(Path("out/config.json").read_text())["transformers_weights"]
    assert_same(read(Path("out", named)), weights(1))


@pytest.mark.parametrize("total", ["00002", "00003"])
@pytest.mark.parametrize("opened", [0, 1, 2])
def test_shards_that_count_from_zero(total, opened):
    tensors = dict(list(weights().items())[:3])
    write_files("m", {f"model-0000{n}-of-{total}.safetensors": dict([item]) for n, item in enumerate(tensors.items())})
    assert_same(convert(f"m/model-0000{opened}-of-{total}.safetensors"), tensors)
    assert_same(convert("m"), tensors)
    os.remove(f"m/model-00001-of-{total}.safetensors")
    assert "00001" in refusal(convert, "m")


def test_health_comparison_and_duplicates_cover_every_set():
    write_sentence_model("a", torch.ones(4, 8))
    write_sentence_model("b", torch.full((4, 8), torch.nan))
    write_sentence_model("c", torch.ones(4, 8), "pytorch_model.bin")
    assert [finding.tensor for finding in check_health(open_checkpoint("b")).findings] == ["2_Dense/linear.weight"]
    assert compare(open_checkpoint("a"), open_checkpoint("b")).differs
    assert find_duplicates(["a", "b", "c"]) == [[Path("a"), Path("c")]]
    assert [entry.name for entry in scan_paths(".")] == ["a", "b", "c"]


@pytest.mark.parametrize("source", ["m", "m/model.safetensors"])
def test_a_further_set_is_cast_and_a_pickled_one_becomes_safetensors(source):
    write_sentence_model("m", torch.ones(4, 8), "pytorch_model.bin")
    plan = remap_checkpoint(open_checkpoint(source), Rename("^", "bert."), dtype="float16")
    export_checkpoint(plan, "out", max_shard_size=10_000)
    assert names_below("out") == names_below("m") - {"2_Dense/pytorch_model.bin"} | {"2_Dense/model.safetensors"}
    assert_same(load("out/2_Dense"), {"linear.weight": torch.ones(4, 8).half()})
    assert_same(load("out"), {f"bert.{name}": tensor.half() for name, tensor in weights().items()})


def test_one_file_takes_the_main_weights_and_names_the_rest():
    write_sentence_model("m", torch.ones(4, 8))
    export = export_checkpoint(open_checkpoint("m"), "out.safetensors")
    assert_same(load("out.safetensors"), weights())
    assert export.tensors == len(weights()) and "2_Dense/model.safetensors" in export.notes[0]
    assert list(convert("m", root="2_Dense")) == ["linear.weight"]


def test_a_further_set_that_is_broken_refuses_the_export():
    write_sentence_model("m", torch.ones(4, 8))
    Path("m/2_Dense/model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "LFS" in refusal(convert, "m", target="out")


def test_a_head_beside_the_weights_is_part_of_the_model_and_another_version_is_not():
    head = {"weight": torch.ones(1, 8)}
    write_model("m", {"sparse_linear.pt": head, "best.pt": {"state_dict": weights(1)}, "labels.pkl": ["a", "b"]})
    checkpoint = open_checkpoint("m")
    assert list(checkpoint.further_sets) == ["sparse_linear"] and list(checkpoint.unopened) == ["best.pt"]
    export = export_checkpoint(checkpoint, "out")
    assert_same(load("out/sparse_linear.safetensors"), head)
    assert {file.name for file in export.side_files if not file.is_carried} == {"best.pt", "labels.pkl"}


def test_large_models_beside_a_config_make_the_folder_a_place_to_look():
    write_model("m", {"other.safetensors": {"w": torch.ones(1 << 19)}, "taxes.txt": "mine", "vocab.txt": "a"})
    assert [entry.name for entry in scan_paths("m")] == ["model.safetensors", "other.safetensors"]
    export = export_checkpoint(open_checkpoint("m/model.safetensors"), "out")
    assert names_below("out") == {"model.safetensors", "config.json", "vocab.txt"}
    assert "taxes.txt" in export.notes[0]


def test_main_weights_in_the_first_module_stay_there():
    write_model("m/0_Transformer")
    write_files("m", {"modules.json": [{"path": "0_Transformer"}, {"path": "1_Pooling"}], "1_Pooling/config.json": {}})
    export_checkpoint(open_checkpoint("m"), "out")
    assert names_below("out") == names_below("m")
    assert [entry.name for entry in scan_paths(".")] == ["m", "out"]


@pytest.mark.parametrize("pickled", [False, True])
def test_sentence_transformers_gives_the_same_embeddings(pickled):
    from sentence_transformers import SentenceTransformer, models
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "sat"]
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained("bert")
    BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained("bert")
    stages = [models.Transformer("bert"), models.Pooling(16, "max"), models.Dense(16, 4), models.Normalize()]
    model = SentenceTransformer(modules=stages)
    model.save("m", safe_serialization=not pickled, create_model_card=False)
    export_checkpoint(open_checkpoint("m"), "out")
    assert (SentenceTransformer("out").encode(["a cat sat"]) == model.encode(["a cat sat"])).all()


def test_the_verdict_on_weights_that_share_their_folder_covers_their_config_and_code(monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_NS", -1)
    write_model("m", {"other.safetensors": {"w": torch.ones(1 << 19)}})
    assert [entry.verdict for entry in scan_paths("m")] == ["safe", "safe"]
    write_files("m", {"tokenizer_config.json": {"auto_map": {"AutoTokenizer": "mine.Mine"}}})
    assert [entry.verdict for entry in scan_paths("m")] == ["unverified", "safe"]


@pytest.mark.parametrize("name", ["._x", "vocab.txt", "tokenizer/vocab.txt"])
def test_a_search_covers_the_side_files_of_a_folder_of_several_models(name):
    write_model("m", {"other.safetensors": {"w": torch.ones(1 << 19)}, name: pickle.dumps(Calls(os.system, "x"), 0)})
    assert [entry.verdict for entry in scan_paths("m")] == ["dangerous", "safe"]


@pytest.mark.parametrize(
    "name", ["speaker.onnx", "mmproj-f16.gguf", "model.ema.safetensors", "head.npz", "projector/model.safetensors"]
)
def test_weights_that_are_not_opened_are_never_called_the_same(name):
    for folder in "ab":
        write_model(folder, {name: weights(ord(folder))})
    a, b = open_checkpoint("a"), open_checkpoint("b")
    assert list(a.unopened) == [name] and compare(a, b).differs and find_duplicates(["a", "b"]) == []


def test_twins_and_a_trainers_checkpoints_leave_nothing_unchecked():
    names = ("pytorch_model.bin", "model.fp16.safetensors", "model_int8.onnx", "checkpoint-5/model.safetensors")
    write_model("m", dict.fromkeys(names, weights()))
    assert open_checkpoint("m").unopened == {}


def test_a_listed_part_that_is_missing_is_a_problem():
    write_sentence_model("m", torch.ones(4, 8))
    write_files("m", {"modules.json": [*MODULES, {"path": "3_Normalize"}]})
    assert open_checkpoint("m").problems == ()
    shutil.rmtree("m/1_Pooling")
    assert "1_Pooling is missing" in export_checkpoint(open_checkpoint("m"), "out").notes[0]
    os.remove("m/2_Dense/model.safetensors")
    assert "2_Dense are missing" in refusal(convert, "m", target="out")


def test_a_failed_download_is_not_carried_as_an_ordinary_file():
    pointer = "version https://git-lfs.github.com/spec/v1\n"
    write_model(
        "m", {"head.safetensors": pointer, "head2.bin": bytes(99), "tokenizer.json": pointer, "table.bin": "ab"}
    )
    checkpoint = open_checkpoint("m")
    notes = " ".join(export_checkpoint(checkpoint, "out").notes)
    assert len(checkpoint.problems) == 2 and names_below("out") == {"model.safetensors", "config.json", "table.bin"}
    assert "`git lfs pull` fetches the file): head.safetensors, tokenizer.json" in notes


def test_a_copy_is_never_shadowed_by_older_weights():
    write_files("m", {"pytorch_model.bin": weights(1), "config.json": {}})
    write_model("old", seed=2)
    assert "in place of the copy" in refusal(copy_checkpoint, open_checkpoint("m"), "old", force=True)
    os.remove("old/model.safetensors")
    copy_checkpoint(open_checkpoint("m"), "old", force=True)
    assert_same(read("old"), weights(1))


def test_a_router_is_one_model_and_each_route_is_cast():
    routes = {"query_0_Transformer": "x.Transformer", "document_0_Transformer": "x.Transformer"}
    write_files("m", {"modules.json": [{"path": ""}], "router_config.json": {"types": routes}})
    for seed, route in enumerate(routes):
        write_model(f"m/{route}", {"config.json": {"dtype": "float32"}}, seed)
    assert [entry.name for entry in scan_paths(".")] == ["m"]
    export_checkpoint(remap_checkpoint(open_checkpoint("m"), dtype="float16"), "out")
    assert names_below("out") == names_below("m")
    for seed, route in enumerate(routes):
        assert_same(load(f"out/{route}"), {name: tensor.half() for name, tensor in weights(seed).items()})
        assert json.loads(Path("out", route, "config.json").read_text()) == {"dtype": "float16"}


def test_a_suffix_is_not_taken_for_a_shorter_one():
    write_files("m", {"config.json": {}, "model.pth": weights(), "model.pte": b"not opened"})
    assert open_checkpoint("m").files[0].name == "model.pth"
