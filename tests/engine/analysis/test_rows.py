import json
from base64 import b64encode
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from helpers import refusal, write_files
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tensorloupe.engine import check_health, measure, open_checkpoint, row_statistics, split_of, token_rows
from tensorloupe.engine.analysis import chunks, rows

WORDS = ["<unk>", "<pad>", " cat", " Cats", "dog", *(f"w{number}" for number in range(95))]


def table(count=100, width=64):
    return torch.randn(count, width, generator=torch.Generator().manual_seed(0)) + 0.5


def opened(tensor, name="w"):
    save_file({name: tensor}, "m.safetensors")
    return open_checkpoint("m.safetensors").tensors[name]


def kinds(path):
    return {finding.kind: finding for finding in check_health(path).findings}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int8])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("widest", [10, rows.WIDEST_BAND])
def test_statistics_along_an_axis_agree_with_torch(dtype, axis, widest, monkeypatch):
    monkeypatch.setattr(rows, "WIDEST_BAND", widest)
    monkeypatch.setattr(chunks, "CHUNK", 1000)
    monkeypatch.setattr(chunks, "SPAN", 8000)
    values = (table().reshape(50, 8, 16) * 9).to(dtype)
    found, flat = row_statistics(opened(values), axis), values.double().movedim(axis, 0).flatten(1)
    expected = {"norm": flat.norm(dim=1), "mean": flat.mean(1), "std": flat.std(1, correction=0)}
    expected |= {"min": flat.amin(1), "max": flat.amax(1), "zeros": (flat == 0).sum(1)}
    for field, own in expected.items():
        np.testing.assert_allclose(getattr(found, field), own, rtol=1e-5)


def test_rows_count_what_is_not_finite():
    found = row_statistics(opened(torch.tensor([[3, torch.inf, 4], [torch.nan] * 3])))
    assert (found[0].norm, found.non_finite.tolist()) == (pytest.approx(5), [1, 3]) and np.isnan(found[1].mean)
    assert "no values along" in refusal(row_statistics, opened(torch.tensor(1.0)))


def sentencepiece(words):
    """Each piece is a message of its text and its score. The trainer's settings follow them."""
    pieces = (word.replace(" ", "▁").encode() for word in words)
    return b"".join(b"\n%c\n%c%s\x15\0\0\0\0" % (len(text) + 7, len(text), text) for text in pieces) + b"\x12\2\x18\1"


def tokenizer_files():
    pieces, encoded = [word.replace(" ", "▁") for word in WORDS], [b64encode(word.encode()).decode() for word in WORDS]
    lines = "".join(f"{token} {number}\n" for number, token in enumerate(encoded))
    tekken = {
        "config": {"default_vocab_size": 100, "default_num_special_tokens": 2},
        "vocab": [{"rank": rank, "token_bytes": token} for rank, token in enumerate([*encoded[2:], "eA=="])],
        "special_tokens": [{"rank": rank, "token_str": WORDS[rank]} for rank in range(2)],
    }
    return [
        {"tokenizer.json": Tokenizer(models.Unigram([(piece, 0.0) for piece in pieces], 0)).to_str()},
        {"vocab.json": {piece: number for number, piece in reversed(list(enumerate(pieces)))}},
        {"vocab.txt": "\ufeff" + "\r\n".join(WORDS[:99]), "added_tokens.json": {WORDS[99]: 99}},
        {"tokenizer.model": sentencepiece(WORDS), "tokenizer.json": "{"},
        {
            "spiece.model": sentencepiece(WORDS[:99]),
            "tokenizer_config.json": {"added_tokens_decoder": {"99": {"content": WORDS[99]}}},
        },
        {"tokenizer.model": lines},
        {"qwen.tiktoken": lines},
        {"tekken.json": tekken},
    ]


@pytest.mark.parametrize("files", tokenizer_files(), ids=" ".join)
def test_each_kind_of_tokenizer_names_the_rows(files):
    write_files("m", {"mine.safetensors": {"wte.weight": table(102)}, **files})
    assert token_rows("m/mine.safetensors").tokens == [*WORDS, None, None]


def test_byte_level_tokens_read_as_their_library_decodes_them():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(["naïve café 東京\n\tend"], trainer)
    tokenizer.add_tokens(["<Ġtool>"])
    size = tokenizer.get_vocab_size()
    write_files("m", {"model.safetensors": {"wte.weight": table(size)}, "tokenizer.json": tokenizer.to_str()})
    *tokens, added = token_rows("m").tokens
    whole = {number: text for number in range(size - 1) if "�" not in (text := tokenizer.decode([number]))}
    assert " 東京" in whole.values() and {number: tokens[number] for number in whole} == whole
    assert added == "<Ġtool>" and "\\xe6" in tokens


def test_a_quantised_gguf_has_its_tokens_and_its_heads():
    writer, kind = gguf.GGUFWriter("m.gguf", "llama"), gguf.GGMLQuantizationType.Q8_0
    writer.add_token_list([word.replace(" ", "▁") for word in WORDS])
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_embedding_length(64)
    values = table()
    values[4], values[3] = 0, values[2] * 2
    for name, tensor in {"token_embd.weight": values, "blk.0.attn_k.weight": table(32)}.items():
        writer.add_tensor(name, gguf.quantize(tensor.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert token_rows("m.gguf").neighbours(" cat")[0].token == " Cats"
    assert "'dog' (4)" in kinds("m.gguf")["untrained-tokens"].message
    model = open_checkpoint("m.gguf")
    keys = model.weights["blk.0.attn_k.weight"]
    np.testing.assert_array_equal(split_of(model, keys).part(1).numpy(), keys.numpy()[16:])


def test_search_and_neighbours():
    write_files("m", {"model.safetensors": {"lm_head.weight": table().t().contiguous()}, "vocab.txt": "\n".join(WORDS)})
    tokens = token_rows("m")
    assert (tokens.search("cat"), tokens.search("␣c"), tokens.search("77")) == ([2, 3], [2, 3], [77, 82])
    cosines, ids = torch.cosine_similarity(table(), table()[4:5]).topk(6)
    nearest = tokens.neighbours("dog", 5)
    assert [other.id for other in nearest] == ids[1:].tolist()
    assert [other.cosine for other in nearest] == pytest.approx(cosines[1:].tolist(), abs=1e-5)
    assert "no token 'cow'" in refusal(tokens.neighbours, "cow")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no tokenizer"),
        ({"vocab.txt": "a\nb"}, "do not fit"),
        ({"vocab.json": {"a": 10**9}}, "damaged"),
        ({"tokenizer.model": sentencepiece(WORDS)[:-9]}, "damaged"),
        ({"spiece.model": sentencepiece(WORDS), "added_tokens.json": {"<unk>": 3}}, "in another way"),
    ],
)
def test_a_tokenizer_that_is_of_no_use_labels_nothing(files, cause):
    write_files("m", {"model.safetensors": {"wte.weight": table().index_fill(0, torch.tensor(7), 0)}, **files})
    assert cause in refusal(token_rows, "m")
    assert "untrained tokens" not in check_health("m").checked


def test_untrained_tokens_are_noted_unless_they_are_spare():
    values = table(104)
    values[[1, 100, 101, 102, 103]] = 0
    write_files("m", {"model.safetensors": {"embed_tokens.weight": values}, "vocab.txt": "\n".join(WORDS)})
    assert check_health("m").looks_sound and "untrained tokens" in check_health("m").checked
    values[4], values[99] = values[4] / 50, values[:99].mean(0)
    write_files("m", {"model.safetensors": {"embed_tokens.weight": values}})
    finding = kinds("m")["untrained-tokens"]
    assert (finding.severity, finding.position) == ("note", (4, 0)) and "'dog' (4), 'w94' (99)." in finding.message


def test_near_copies_look_untrained_and_a_pair_of_them_does_not():
    values = table()
    values[10:15] = values[10] + table()[:5] / 300
    values[51] = values[50]
    write_files("m", {"model.safetensors": {"lm_head.weight": values}, "vocab.txt": "\n".join(WORDS)})
    assert token_rows("m").untrained == [10, 11, 12, 13, 14]


@pytest.mark.parametrize("name", ["layers.0.mlp.experts.gate_up_proj", "blk.0.ffn_up_exps.weight"])
def test_dead_and_exploded_experts_are_found(name):
    values = table().reshape(10, 20, 32)
    opened(values, name)
    assert check_health("m.safetensors").looks_sound
    values[3], values[8], values[5, 2, 1] = 0, values[8] * 40, torch.nan
    stack = opened(values, name)
    found = {kind: finding.position for kind, finding in kinds("m.safetensors").items()}
    assert found == {"nan": (5, 2, 1), "dead-expert": (3, 0, 0), "exploded-expert": (8, 0, 0)}
    assert measure(stack).std == pytest.approx(values[values.isfinite()].std(correction=0).item())
    assert torch.equal(split_of(open_checkpoint("m.safetensors"), stack).part(8).torch(), values[8])


@pytest.mark.parametrize(
    ("config", "name", "shape", "label", "index"),
    [
        ({"num_key_value_heads": 2}, "self_attn.k_proj.weight", (16, 32), "head 1", np.s_[8:16]),
        ({"head_dim": 16}, "self_attn.o_proj.weight", (32, 64), "head 1", np.s_[:, 16:32]),
        ({"num_key_value_heads": 2}, "self_attn.qkv_proj.weight", (64, 32), "value head 0", np.s_[48:56]),
        ({"model_type": "gpt2"}, "attn.c_attn.weight", (32, 96), "key head 1", np.s_[:, 40:48]),
        ({"model_type": "gpt2"}, "attn.c_proj.weight", (32, 32), "head 1", np.s_[8:16]),
        ({"model_type": "gpt_neox"}, "attention.query_key_value.weight", (96, 32), "head 1", np.s_[24:48]),
        ({"model_type": "falcon"}, "self_attention.query_key_value.weight", (96, 32), None, None),
        ({}, "self_attn.q_proj.weight", (48, 32), None, None),
        ({}, "mlp.c_proj.weight", (32, 32), None, None),
    ],
)
def test_heads_follow_the_config(config, name, shape, label, index):
    write_files("m", {"model.safetensors": {name: table(*shape)}})
    Path("m/config.json").write_text(json.dumps({"hidden_size": 32, "num_attention_heads": 4, **config}))
    model = open_checkpoint("m")
    split = split_of(model, model.weights[name])
    assert torch.equal(split.part(split.labels.index(label)).torch(), table(*shape)[index]) if label else split is None
