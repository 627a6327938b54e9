import pytest
import torch
import transformers

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.probes import model_size
from tensorloupe.engine.probes.memory import memory_needs

SIZES = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 6, "vocab_size": 99, "pad_token_id": 0}


def needs_of(model):
    model.save_pretrained("model")
    checkpoint = open_checkpoint("model")
    return memory_needs(checkpoint, model_size.count(checkpoint), is_language_model=True)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("llama", {"num_key_value_heads": 2, "head_dim": 16, "intermediate_size": 80}),
        ("phi3", {"num_key_value_heads": 3, "intermediate_size": 80}),
        ("gpt2", {}),
        ("gpt_neox", {"intermediate_size": 80}),
        ("falcon", {}),
        ("opt", {"ffn_dim": 80, "word_embed_proj_dim": 48}),
    ],
)
def test_the_cache_is_as_large_as_transformers_makes_it(kind, fields):
    config = transformers.AutoConfig.for_model(kind, **SIZES, **fields)
    model = transformers.AutoModelForCausalLM.from_config(config).half()
    cache = model(torch.ones(1, 7, dtype=torch.long), use_cache=True).past_key_values
    needs = needs_of(model)
    assert 7 * needs.cache_per_token == sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    assert needs.weights["float32"] == 4 * model.num_parameters()
    assert needs.context == config.max_position_embeddings


def test_an_encoder_has_no_cache():
    config = transformers.BertConfig(**SIZES, intermediate_size=80)
    assert needs_of(transformers.BertModel(config)).cache_per_token is None
