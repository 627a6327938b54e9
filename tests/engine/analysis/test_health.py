import onnx
import pytest
import torch
import transformers
from helpers import small_vit, write_header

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


def health_of(tensors):
    torch.save(tensors, "m")
    return check_health(open_checkpoint("m"))


def test_what_was_not_measured_is_listed_and_nothing_is_vouched_for():
    packed = {"fc.weight": torch.ones(4, 4, dtype=torch.int32), "fc.scales": torch.rand(4, 1)}
    unread = {"meta": torch.empty(4, 4, device="meta"), "bits": torch.zeros(4, dtype=torch.uint8).view(torch.bits8)}
    health = health_of(healthy() | packed | unread)
    assert [entry.name for entry in health.unchecked] == ["fc.weight", "meta", "bits"]
    assert health.summary == "No findings, but 3 tensors were not checked."
    assert health_of(healthy()).summary == "Nothing looks wrong."


@pytest.mark.parametrize("content", [{"epoch": 3}, {"empty": torch.ones(0)}])
def test_nothing_to_measure_is_not_health(content):
    health = health_of(content)
    assert (health.summary, health.checked) == ("There was nothing to measure.", [])


def test_bytes_that_two_tensors_claim_are_not_vouched_for():
    entry = {"dtype": "U8", "shape": [4]}
    write_header("m", {"a": entry | {"data_offsets": [0, 4]}, "b": entry | {"data_offsets": [2, 6]}}, bytes(6))
    health = check_health(open_checkpoint("m"))
    assert health.findings[0].kind == "ambiguous" and "b" in [entry.name for entry in health.unchecked]


def test_only_the_checks_that_ran_are_claimed():
    assert "layers out of line" in health_of(healthy()).checked
    assert health_of({"ids": torch.arange(4)}).checked == ["checksums", "NaN and Inf", "gaps in the layers", "copies"]


def test_constants_that_overflow_float16_share_one_note():
    low = onnx.helper.make_node("Constant", [], ["low"], value_float=-3.4e38)
    fill = onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [-1e9])
    nodes = [low, onnx.helper.make_node("ConstantOfShape", ["x"], ["y"], "fill", value=fill)]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [], [])), "m.onnx")
    (finding,) = check_health(open_checkpoint("m.onnx")).findings
    assert (finding.severity, finding.kind, finding.tensor) == ("note", "float16-overflow", "low")
    assert "fill/value" in finding.message


@pytest.mark.parametrize(
    ("name", "is_table"),
    [("mlp.shared_expert.up.weight", False), ("post_net.weight", False), ("shared.weight", True), ("pos_emb", True)],
)
def test_only_lookup_tables_may_have_dead_rows(name, is_table):
    weight = torch.randn(9, 9).index_fill(0, torch.tensor([2]), 0)
    assert findings({name: weight}) == ([] if is_table else [("dead-rows", name, (2, 0))])
