import json
import random
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import save_file

from tensorloupe.engine import TensorloupeError, cli, remap_checkpoint
from tensorloupe.engine.configs.rules import recoverable, rules_for

SCRIPTS = Path(__file__).parents[3] / "scripts" / "configs"
MOST_USED = """albert bart bert bloom clip convnext deberta-v2 dinov2 distilbert electra gemma gemma2 gemma3_text gpt2
    gpt_neox llama marian mistral mixtral modernbert mpnet opt phi3 qwen2 qwen3 resnet roberta siglip swin t5 vit
    wav2vec2 whisper xlm-roberta""".split()  # noqa: SIM905
SIZES = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 3, "vocab_size": 99, "num_attention_heads": 6}
TOKENS = torch.tensor([[3, 1, 4, 1, 5]])
LLAMA = ("--architecture", "transformers/llama")
HEADS = ("--set", "num_attention_heads=6")


def run(*arguments):
    assert cli.run(list(arguments)) == 0


def refusal(*arguments):
    with redirect_stderr(StringIO()) as message:
        assert cli.run(list(arguments)) == 2
    return message.getvalue()


def random_model(kind, head="AutoModelForCausalLM", **fields):
    torch.manual_seed(0)
    model = getattr(transformers, head).from_config(transformers.AutoConfig.for_model(kind, **fields)).eval()
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3)
    return model


def bare(model, prefix=""):
    torch.save({"model": {prefix + name: tensor for name, tensor in model.state_dict().items()}, "step": 3}, "bare.pth")
    return model


def assert_loads_as(model, **inputs):
    loaded, report = type(model).from_pretrained("out", output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(loaded(TOKENS, **inputs)[0], model(TOKENS, **inputs)[0])
    return json.loads(Path("out/config.json").read_text())


def test_the_most_used_architectures_are_among_at_least_150():
    assert len(recoverable()) >= 150
    assert {f"transformers/{name}" for name in MOST_USED} <= recoverable()


@pytest.mark.parametrize("architecture", random.Random(0).sample(sorted(recoverable()), 12))
def test_a_sample_of_the_shipped_rules_is_proven_again(architecture, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    from proving import prove

    prove(rules_for(architecture))  # It raises unless the outputs are the same.


@pytest.mark.parametrize("is_tied", [True, False])
def test_a_wrapped_state_dict_loads_with_its_ties_biases_and_grouped_heads(is_tied):
    fields = {"num_key_value_heads": 2, "attention_bias": True, "tie_word_embeddings": is_tied, "head_dim": 16}
    model = bare(random_model("llama", **SIZES, **fields), "module._orig_mod.")
    run("convert", "bare.pth", "out", *LLAMA, *HEADS, "--assume-defaults")
    assert fields.items() <= assert_loads_as(model).items()


def test_copies_of_a_tied_weight_are_tied_again():
    model = random_model("t5", "AutoModelForSeq2SeqLM", d_model=32, d_kv=8, d_ff=40, num_layers=2, vocab_size=99)
    save_file({name: tensor.clone() for name, tensor in model.state_dict().items()}, "bare.safetensors")
    run("convert", "bare.safetensors", "out", "--architecture", "t5", "--assume-defaults")
    assert assert_loads_as(model, decoder_input_ids=TOKENS)["tie_word_embeddings"]


def test_experts_load_under_their_names_in_memory():
    model = bare(random_model("mixtral", **SIZES, num_key_value_heads=3, num_local_experts=5))
    run("convert", "bare.pth", "out", "--architecture", "mixtral", *HEADS, "--assume-defaults")
    assert assert_loads_as(model)["num_local_experts"] == 5


@pytest.mark.parametrize("embedding_size", [48, 16])
def test_a_projection_that_is_only_there_between_different_widths(embedding_size):
    model = bare(random_model("electra", "AutoModel", **SIZES, embedding_size=embedding_size))
    run("convert", "bare.pth", "out", "--architecture", "electra", *HEADS, "--assume-defaults")
    assert assert_loads_as(model)["embedding_size"] == embedding_size


def test_a_head_count_is_asked_for_with_the_likely_values_and_checked():
    bare(random_model("llama", **SIZES | {"hidden_size": 192}, num_key_value_heads=2))
    assert "num_attention_heads (perhaps 3 or 6" in refusal("convert", "bare.pth", "out", *LLAMA, "--assume-defaults")
    wrong = refusal("convert", "bare.pth", "out", *LLAMA, "--assume-defaults", "--set", "num_attention_heads=4")
    assert "no num_key_value_heads gives" in wrong
    assert not Path("out").exists()


def test_defaults_are_shown_and_not_assumed_unasked():
    model = bare(random_model("llama", **SIZES, rope_parameters={"rope_theta": 500.0, "rope_type": "default"}))
    message = refusal("convert", "bare.pth", "out", *LLAMA, *HEADS)
    assert "rope_theta = 10000" in message and "rms_norm_eps = 1e-06" in message and "--assume-defaults" in message
    run("convert", "bare.pth", "out", *LLAMA, *HEADS, "--set", "rope_theta=500", "--assume-defaults")
    assert assert_loads_as(model)["rope_theta"] == 500  # This is where transformers 4 looks.


def test_settings_are_borrowed_from_an_older_config_and_sizes_are_not():
    rope = {"rope_theta": 500.0, "rope_type": "linear", "factor": 4.0}
    model = bare(random_model("llama", **SIZES, rms_norm_eps=0.1, rope_parameters=rope))
    older = {"model_type": "llama", "rms_norm_eps": 0.1, "rope_theta": 500.0, "quantization_config": {"bits": 4}}
    older |= SIZES | {"vocab_size": 50, "num_hidden_layers": 30, "rope_scaling": {"type": "linear", "factor": 4.0}}
    Path("base").mkdir()
    Path("base/config.json").write_text(json.dumps(older), encoding="utf-8-sig")
    run("convert", "bare.pth", "out", "--config-from", "base")
    assert assert_loads_as(model)["vocab_size"] == 99
    assert "config of llama" in refusal(
        "convert", "bare.pth", "other", "--config-from", "base", "--architecture", "gemma"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "transformers/llava"}, "config of transformers/llava cannot be recovered"),
        ({"architecture": "timm/resnet"}, "Only architectures of transformers"),
        ({"architecture": "qwen2"}, "it lacks 9 tensors"),
        ({"architecture": "llama", "drop": [r"layers\.1\.mlp\.up"]}, "lacks 1 tensor .model.layers.1.mlp.up_proj"),
        ({"architecture": "llama", "overrides": {"hidden_size": 64}}, "does not fit, with hidden_size 64"),
        ({"architecture": "llama", "overrides": {"mlp_bias": True}}, "contradict"),
        ({"architecture": "llama", "overrides": {"heads": 6}}, "has no field heads"),
        ({"architecture": "llama", "overrides": {"num_attention_heads": "six"}}, "Give a number"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_reason(options, message):
    bare(random_model("llama", **SIZES))
    with pytest.raises(TensorloupeError, match=message):
        remap_checkpoint("bare.pth", assume_defaults=True, **options)


def test_heads_are_not_borrowed_from_a_model_of_another_width():
    model = bare(random_model("llama", **SIZES))
    wider = SIZES | {"model_type": "llama", "hidden_size": 96, "num_attention_heads": 12, "head_dim": 8}
    Path("wider.json").write_text(json.dumps(wider))
    assert "no shape shows num_attention_heads" in refusal("convert", "bare.pth", "out", "--config-from", "wider.json")
    run("convert", "bare.pth", "out", "--config-from", "wider.json", *HEADS)
    assert_loads_as(model)
