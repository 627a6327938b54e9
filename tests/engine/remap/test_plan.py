import pytest
import torch
from safetensors.torch import save_file

from tensorloupe.engine import TensorloupeError, export_checkpoint, remap_checkpoint
from tensorloupe.engine.recipes.loading import parse_recipe
from tensorloupe.engine.support.errors import Option


def test_a_cast_of_plain_floats_has_nothing_to_note():
    save_file({"w": torch.ones(2)}, "m")
    assert remap_checkpoint("m", dtype="float16").notes == ()


@pytest.mark.parametrize(
    ("body", "part", "options"),
    [
        ('[values]\nn = "config.n"\n[[rule]]\nfrom = "w"\ndo = "split(n)"', None, [Option("overrides", "n=VALUE")]),
        ('unmatched = "refuse"\n[rename]\nw = "x"', None, [Option("drop")]),
        ('[[step]]\ndrop = "b"\n[[step]]\nfrom = "b"\ndrop = true', "step 2", []),
        ("[[step]]\nreplace = [\"w\", '\\9']", "step 1", []),
        ('[[rule]]\nfrom = "w"\ndo = "reshape(3)"', "rule 1", []),
    ],
)
def test_a_recipe_that_does_not_fit_says_so_in_fields(body, part, options):
    save_file({"w": torch.ones(2), "b": torch.ones(1)}, "m")
    with pytest.raises(TensorloupeError) as caught:
        remap_checkpoint("m", parse_recipe(f"version = 1\n{body}", "r"))
    error = caught.value
    assert (error.where, error.recipe, error.part, list(error.options)) == ("m", "r", part, options)
    assert "--" not in str(error)


def test_a_lone_pattern_is_not_taken_letter_by_letter():
    save_file({name: torch.ones(2) for name in ("head", "body", "norm")}, "m")
    plan = remap_checkpoint("m", drop="head", dtype="float16", keep_dtype="norm")
    assert {name: tensor.dtype for name, tensor in plan.tensors.items()} == {"body": "float16", "norm": "float32"}
    assert list(remap_checkpoint("m", select="head").tensors) == ["head"]


def test_a_shard_size_may_be_text():
    save_file({name: torch.ones(200) for name in "ab"}, "m")
    assert len(export_checkpoint("m", "out", max_shard_size="1kB").files) == 3
    with pytest.raises(TensorloupeError, match="not a size"):
        export_checkpoint("m", "other", max_shard_size="large")
