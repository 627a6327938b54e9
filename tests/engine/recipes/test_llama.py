import json
import math
import os
from pathlib import Path

import gguf
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import assert_same, convert, load, problems, randomised, refusal, verdict
from samples import finish_gguf

from tensorloupe.engine import open_checkpoint, remap_checkpoint

IDS = torch.randint(3, 40, (1, 24), generator=torch.Generator().manual_seed(0))
SIZES = {"vocab_size": 40, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 131072}
SCALED = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALED |= {"original_max_position_embeddings": 8192, "rope_theta": 5e5}


def small(kind="llama", **changes):
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes)
    model = randomised(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    model.save_pretrained("m")
    return model


def assert_computes_as(folder, model):
    found, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, attn_implementation="eager"
    )
    assert type(found) is type(model) and not any(report.values())
    torch.testing.assert_close(found(IDS).logits, model(IDS).logits)
    assert found.config.rope_parameters == model.config.rope_parameters


def meta_forward(tensors, params):
    """Meta rotates neighbouring values, as complex numbers."""
    size = params.get("head_dim", params["dim"] // params["n_heads"])
    angles = torch.outer(torch.arange(IDS.shape[1]), params["rope_theta"] ** -(torch.arange(0, size, 2) / size))

    def norm(name, x):
        return F.rms_norm(x, x.shape[-1:], tensors[f"{name}.weight"], params["norm_eps"])

    def linear(name, x):
        return x @ tensors[f"{name}.weight"].T

    def rotated(x):
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * torch.exp(1j * angles)).flatten(-2)

    x = tensors["tok_embeddings.weight"][IDS]
    for layer in (f"layers.{number}" for number in range(params["n_layers"])):
        normed = norm(f"{layer}.attention_norm", x)
        q, k, v = (linear(f"{layer}.attention.w{n}", normed).unflatten(-1, (-1, size)).transpose(1, 2) for n in "qkv")
        mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + linear(f"{layer}.attention.wo", mixed.transpose(1, 2).flatten(2))
        normed, mlp = norm(f"{layer}.ffn_norm", x), f"{layer}.feed_forward"
        x = x + linear(f"{mlp}.w2", F.silu(linear(f"{mlp}.w1", normed)) * linear(f"{mlp}.w3", normed))
    return linear("output", norm("norm", x))


@pytest.mark.parametrize("changes", [{}, {"tie_word_embeddings": True}, {"head_dim": 8}])
def test_metas_layout_gives_the_logits_of_transformers(changes):
    model = small(**changes)
    tensors = convert("m", "llama-hf-to-meta", target="meta")
    params = json.loads(Path("meta/config.json").read_text())
    torch.testing.assert_close(meta_forward(tensors, params), model(IDS).logits)
    width = int(params["ffn_dim_multiplier"] * int(8 * params["dim"] / 3))
    assert math.ceil(width / params["multiple_of"]) * params["multiple_of"] == 96


@pytest.mark.parametrize(
    ("kind", "changes"), [("llama", {"rope_parameters": SCALED}), ("mistral", {"sliding_window": 5})]
)
def test_the_config_survives_the_way_to_meta_and_back(kind, changes):
    model = small(kind, **changes)
    convert("m", "llama-hf-to-meta", "llama-meta-to-hf", target="back")
    assert_computes_as("back", model)


@pytest.mark.parametrize(
    ("kind", "changes"), [("gemma", {}), ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}})]
)
def test_what_meta_would_compute_differently_is_refused(kind, changes):
    small(kind, **changes)
    assert "does not fit" in refusal(convert, "m", "llama-hf-to-meta")


def write_meta_shards(count, embedding_axis=1):
    tensors = convert("m", "llama-hf-to-meta", target="meta")
    axes = dict.fromkeys(("wq", "wk", "wv", "w1", "w3", "output"), 0) | {
        "wo": 1,
        "w2": 1,
        "tok_embeddings": embedding_axis,
    }
    os.mkdir("shards")
    os.rename("meta/config.json", "shards/params.json")
    for number in range(count):
        shard = {"rope.freqs": torch.ones(8)}
        for name, tensor in tensors.items():
            axis = axes.get(name.split(".")[-2])
            shard[name] = tensor if axis is None else tensor.chunk(count, axis)[number].clone()
        torch.save(shard, f"shards/consolidated.{number:02}.pth")


@pytest.mark.parametrize(("count", "embedding_axis"), [(1, 0), (2, 0), (2, 1), (4, 1)])
def test_metas_shards_are_joined(count, embedding_axis):
    model = small()
    write_meta_shards(count, embedding_axis)
    assert not problems("shards") and len(open_checkpoint("shards").files) == count
    assert verdict("shards").verdict == "safe"
    assert_same(convert("shards/consolidated.00.pth", "llama-meta-to-hf"), load("m"))
    convert("shards", "llama-meta-to-hf", target="hf")
    assert_computes_as("hf", model)


@pytest.mark.parametrize("lost", [0, 1])
def test_one_shard_alone_is_refused(lost):
    small()
    write_meta_shards(2)
    os.remove(f"shards/consolidated.0{lost}.pth")
    assert "missing" in problems("shards")
    for steps in ([], ["llama-meta-to-hf"]):
        assert "consolidated" in refusal(convert, "shards", *steps)
    assert "consolidated" in refusal(convert, "shards", select=["wq"])
    os.rename(f"shards/consolidated.0{1 - lost}.pth", "shards/model.pth")
    assert "one shard alone" in refusal(convert, "shards", "llama-meta-to-hf")


def test_shards_of_different_models_are_refused():
    small()
    write_meta_shards(2)
    torch.save(
        torch.load("shards/consolidated.01.pth") | {"output.weight": torch.ones(3, 64)}, "shards/consolidated.01.pth"
    )
    assert "output.weight cannot be joined" in refusal(convert, "shards")


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
YARN_KEYS = {"attention_factor": "attn_factor", "beta_fast": "beta_fast", "beta_slow": "beta_slow"}
YARN_KEYS |= {"extrapolation_factor": "ext_factor"}


def write_gguf(model, family, quantised=False, extra={}):  # noqa: B006
    """Named by the gguf library's own table."""
    config, writer = model.config, gguf.GGUFWriter("m.gguf", family)
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
        for field, key in YARN_KEYS.items():
            if field in rope:
                getattr(writer, f"add_rope_scaling_yarn_{key}")(rope[field])
    for key in ("sliding_window", "attn_logit_softcapping", "final_logit_softcapping"):
        if value := getattr(config, key, None):
            getattr(writer, f"add_{key}")(value)
    names = gguf.get_tensor_name_map({name: arch for arch, name in gguf.MODEL_ARCH_NAMES.items()}[family], 2)
    for name, tensor in load("m").items():
        if family == "llama" and (heads := {"q_proj": 4, "k_proj": 2}.get(name.split(".")[-2])):
            tensor = tensor.unflatten(0, (heads, 2, -1)).transpose(1, 2).reshape(tensor.shape)
        array = (tensor + 1 if family.startswith("gemma") and name.endswith("norm.weight") else tensor).numpy()
        kind = gguf.GGMLQuantizationType.Q8_0 if quantised and array.ndim == 2 else None
        writer.add_tensor(
            names.get_name(name, (".weight", ".bias")), gguf.quantize(array, kind) if kind else array, raw_dtype=kind
        )
    for name, tensor in extra.items():
        writer.add_tensor(name, tensor.numpy())
    finish_gguf(writer)


GEMMA = {"head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": 5}


@pytest.mark.parametrize(
    ("family", "kind", "changes"),
    [
        ("llama", "llama", {}),
        ("llama", "llama", {"tie_word_embeddings": True, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
        ("qwen2", "qwen2", {}),
        ("qwen2", "qwen2", {"rope_scaling": dict(YARN)}),
        ("llama", "llama", {"rope_scaling": YARN | {"attention_factor": 1.5, "beta_fast": 512.0, "beta_slow": 8.0}}),
        ("qwen3", "qwen3", {"head_dim": 8}),
        ("gemma", "gemma", {"head_dim": 8}),
        ("gemma2", "gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
        ("gemma3", "gemma3_text", GEMMA),
    ],
)
def test_gguf_gives_the_logits_of_its_source(family, kind, changes):
    write_gguf(model := small(kind, **changes), family)
    convert("m.gguf", "gguf-to-hf", target="hf")
    assert_computes_as("hf", model)


def test_gguf_is_dequantised_before_it_is_permuted():
    write_gguf(small(), "llama", quantised=True)
    found, kind = convert("m.gguf", "gguf-to-hf"), gguf.GGMLQuantizationType.Q8_0
    rounded = {
        n: torch.tensor(gguf.dequantize(gguf.quantize(t.numpy(), kind), kind))
        for n, t in load("m").items()
        if t.ndim == 2
    }
    assert_same(found, load("m") | rounded)


def test_llama_3s_frequencies_become_its_config():
    model = small(rope_parameters=SCALED)
    divisors = 5e5 ** -(torch.arange(8) / 8) / model.model.rotary_emb.inv_freq
    write_gguf(model, "llama", extra={"rope_freqs.weight": divisors})
    convert("m.gguf", "gguf-to-hf", target="hf")
    assert_computes_as("hf", model)
    write_gguf(model, "llama", extra={"rope_freqs.weight": divisors.flip(0)})
    assert "rope_freqs" in refusal(convert, "m.gguf", "gguf-to-hf")
    convert("m.gguf", "gguf-to-hf", target="hf", drop=["rope_freqs"], overrides={"rope_scaling": SCALED})
    assert_computes_as("hf", model)


def test_a_yarn_that_transformers_cannot_compute_is_refused():
    write_gguf(small(rope_scaling=YARN | {"extrapolation_factor": 0.5}), "llama")
    assert "extrapolation" in refusal(convert, "m.gguf", "gguf-to-hf")


def test_an_unknown_architecture_is_refused():
    write_gguf(small(), "granite")
    assert "this is granite" in refusal(convert, "m.gguf", "gguf-to-hf")


def test_the_residual_is_what_is_not_quantised():
    small("qwen2")
    source = load("m")
    expected = {name: tensor for name, tensor in source.items() if "norm" in name or "embed" in name}
    assert_same(convert("m", "mistralrs-residual", target="uqff"), expected)
    assert len(expected) == 6 and Path("uqff/residual.safetensors").exists() and Path("uqff/config.json").exists()
    plan = remap_checkpoint(open_checkpoint("m"), "mistralrs-residual", overrides={"experts_only": True})
    assert plan.tensors.keys() == expected.keys() | {name for name in source if "self_attn" in name}
