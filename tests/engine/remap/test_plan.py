import pytest
import torch
from safetensors.torch import save_file

from tensorloupe.engine import TensorloupeError, remap_checkpoint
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
