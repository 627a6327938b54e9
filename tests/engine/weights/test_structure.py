import pytest
from helpers import refusal

from tensorloupe.engine import Tensor
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.weights.filtering import matching_rows
from tensorloupe.engine.weights.structure import build_tree, in_reading_order


def tensors(*names, dtype="float32", shape=(2, 3)):
    return [Tensor(name, dtype, shape, Memory(name.encode())) for name in names]


def test_layers_fold_and_only_children_share_a_line():
    ordered = in_reading_order(tensors("head.w", *(f"net.enc.layer.{n}.fc.w" for n in range(12))))
    head, layers = build_tree(ordered).children
    assert (head.title, layers.title, layers.parameters) == ("head", "net.enc.layer ×12", 72)
    assert [child.label for child in layers.children] == [f"{n}.fc" for n in range(12)]


def test_flattened_adapter_names_make_a_tree_too():
    root = build_tree(in_reading_order(tensors(*(f"lora_unet_blocks_{n}_attn.alpha" for n in range(3)))))
    assert root.children[0].title == "lora_unet_blocks ×3"


@pytest.mark.parametrize(
    ("query", "rows"),
    [("", [0, 1, 2]), ("ATTN -bias", [0]), ("dtype:f16", [2]), ("shape:7", [2]), ("shape:2x3 /s$/", [1])],
)
def test_filter(query, rows):
    listed = tensors("attn.weight", "attn.bias") + tensors("mlp", dtype="float16", shape=(7, 2))
    assert list(matching_rows(listed, range(3), query)) == rows


def test_a_pattern_that_backtracks_for_ever_is_stopped():
    assert "too long" in refusal(matching_rows, tensors("a" * 60 + "!"), [0], "/(a|aa)+$/")


def test_a_tensor_beside_branches_has_a_row_of_its_own():
    root = build_tree(in_reading_order(tensors("cls_token", "vit.pos", "vit.fc.w", "vit.fc.b")))
    token, vit = root.children
    assert (token.path, [child.path for child in vit.children]) == ("cls_token", ["vit.fc", "vit.pos"])
    assert sum(child.parameters for child in root.children) == root.parameters
