import pytest
import torch
import transformers
from helpers import small_vit

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.analysis.health import check_health


def healthy():
    torch.manual_seed(0)
    tensors = {f"layers.{n}.fc.weight": torch.randn(40, 40) for n in range(5)}
    tensors |= {f"layers.{n}.fc.bias": torch.zeros(40) for n in range(5)}
    return tensors | {
        "mlp.0.weight": torch.randn(9, 9),
        "mlp.2.weight": torch.randn(9, 9),
        "mask": torch.full((4, 4), -torch.inf),
    }


def findings(tensors):
    torch.save(tensors, "m")
    return [(each.kind, each.tensor, each.position) for each in check_health(open_checkpoint("m")).findings]


def test_healthy_models_are_quiet():
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4, n_embd=48, vocab_size=99))
    assert findings(healthy()) == findings(small_vit().state_dict()) == findings(gpt2.state_dict()) == []


NAME = "layers.2.fc.weight"


@pytest.mark.parametrize(
    ("where", "value", "expected"),
    [
        ((3, 4), torch.nan, [("nan", NAME, (3, 4))]),
        ((3, 4), torch.inf, [("inf", NAME, (3, 4))]),
        (..., 0, [("all-zero", NAME, None)]),
        (..., 0.5, [("constant", NAME, None)]),
        (slice(7, 9), 0, [("dead-rows", NAME, (7, 0))]),
        ((1, 2), 1e5, [("float16-overflow", NAME, (1, 2)), ("out-of-line", NAME, None)]),
    ],
)
def test_damaged_values(where, value, expected):
    tensors = healthy()
    tensors[NAME][where] = value
    assert findings(tensors) == expected


def test_gaps_copies_and_position_ids_come_worst_first():
    tensors = {name: tensor for name, tensor in healthy().items() if ".2.fc" not in name}
    tensors |= {"copy": tensors["layers.0.fc.weight"].clone(), "tie": tensors["layers.1.fc.weight"]}
    tensors["text_model.embeddings.position_ids"] = torch.arange(77.0)[None] - (torch.arange(77) == 41) / 100
    assert findings(tensors) == [
        ("layer-gap", "layers.3.fc.bias", None),
        ("position-ids", "text_model.embeddings.position_ids", (0, 41)),
        ("copies", "layers.0.fc.weight", None),
    ]


def test_an_adapter_that_was_never_trained():
    tensors = {f"m{n}.lora_A.weight": torch.randn(4, 40) for n in range(3)}
    tensors |= {f"m{n}.lora_B.weight": torch.zeros(40, 4) for n in range(3)}
    assert findings(tensors) == [("untrained", "m0.lora_B.weight", None)]


def test_only_real_masks_and_bounds_may_be_infinite():
    odd = {"best_score": torch.tensor(torch.inf), "empty.weight": torch.ones(0, 9, 9)}
    decoder = {"mask_decoder.weight": torch.randn(9, 9).index_fill(1, torch.tensor([2]), torch.inf)}
    assert findings(healthy() | odd | decoder) == [("inf", "mask_decoder.weight", (0, 2))]


def test_a_wiped_gain_is_out_of_line():
    gains = {f"layers.{n}.norm.weight": torch.full((40,), float(n != 3)) for n in range(5)}
    assert findings(healthy() | gains) == [("out-of-line", "layers.3.norm.weight", None)]
