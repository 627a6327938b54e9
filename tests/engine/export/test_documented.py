"""The examples in docs/export.md and docs/recipes.md."""

import json
import re
import runpy
from pathlib import Path

import pytest
import torch
from helpers import assert_same, convert, load, small_vit
from safetensors.torch import save_file

from tensorloupe.engine.recipes.loading import parse_recipe, recipe_files
from tensorloupe.engine.recipes.operations import OPERATIONS

DOCS = Path(__file__).parents[3] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(("number", "made"), enumerate(["libai", "halves/vit", "built"]))
def test_a_python_example_runs(number, made):
    small_vit().save_pretrained("vit")
    Path("example.py").write_text(examples("export.md", "python")[number])
    runpy.run_path("example.py")
    assert load(made) and Path(made, "config.json").exists()


def test_the_worked_example_does_what_it_says():
    worked, *fragments = examples("recipes.md", "toml")
    Path("mine.toml").write_text(worked)
    parts = dict(zip(("q", "k", "v", "out", "norm"), torch.arange(320.0).reshape(5, 8, 8), strict=True))
    save_file(
        {f"encoder.0.{name}.weight": t.clone() for name, t in parts.items()} | {"encoder.0.mask": torch.ones(1)}, "m"
    )
    fused = torch.cat([parts[name].view(2, 4, 8) for name in "qkv"], 1).view(24, 8)
    expected = {
        "blocks.1.qkv.weight": fused,
        "blocks.1.proj.weight": parts["out"].T,
        "blocks.1.ln.weight": parts["norm"],
    }
    assert_same(convert("m", "mine.toml", target="out", overrides={"heads": 2}), expected)
    assert json.loads(Path("out/config.json").read_text()) == {"heads": 2, "depth": 1}
    assert all(parse_recipe(f"version = 1\n{text}", "fragment") for text in fragments)


def test_every_step_and_recipe_is_described():
    text = (DOCS / "recipes.md").read_text("utf-8")
    assert [name for name in (*OPERATIONS, *recipe_files()) if f"`{name}" not in text] == []
