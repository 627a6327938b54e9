"""What docs/python.md promises: paths in place of checkpoints, tables in a notebook, and examples that run."""

import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from helpers import assert_same, load, refusal, small_vit, values, weights
from safetensors.torch import save_file
from samples import mobile
from transformers import ViTModel

from tensorloupe import engine
from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.support.notebook import MOST_ROWS

MARKUP = "<script>alert('&')</script>"


def in_memory(name):
    return engine.file_tree("upload", {name: Path(name).read_bytes()}) / name


@pytest.mark.parametrize("given", [str, Path, in_memory, open_checkpoint])
def test_every_function_takes_a_path_or_a_checkpoint(given):
    save_file(weights(), "a.safetensors")
    save_file({f"net.{name}": tensor for name, tensor in weights().items()}, "b.safetensors")
    a, b = given("a.safetensors"), given("b.safetensors")
    assert engine.identify(a).kind == "unknown"
    assert len(engine.check_health(a).tensors) == len(weights())
    assert engine.compare(a, b).summary == "Same weights under other names"
    assert engine.learn_recipe(a, b).unexplained == []
    assert_same(values(engine.remap_checkpoint(a)), weights())
    engine.export_checkpoint(a, "exported")
    engine.copy_checkpoint(a, "copied")
    assert_same(load("exported"), weights())
    assert_same(load("copied"), weights())
    engine.require_fit(b, engine.load_target(b, a), "b")
    assert "would not fit b" in refusal(engine.require_fit, a, engine.load_target(b, a), "b")
    mobile("m.ptl")
    Path("list.txt").write_text("aten::nothing")
    assert engine.check_operators(given("m.ptl"), "list.txt").missing_operators


def test_recipes_are_matched_to_a_path():
    small_vit().save_pretrained("vit")
    model = open_checkpoint("vit")
    assert engine.available_recipes("vit") == engine.available_recipes(engine.identify(model), model)
    assert "vit-hf-to-timm" in [recipe.name for recipe, suits in engine.available_recipes("vit") if suits]


def test_a_notebook_gets_short_tables_of_escaped_text():
    many = {f"w{number}": torch.ones(1) for number in range(200)}
    save_file(many | {MARKUP: torch.tensor([torch.nan])}, "a", metadata={MARKUP: MARKUP})
    save_file(many | {MARKUP: torch.zeros(1)}, "b")
    for result in (open_checkpoint("a"), engine.check_health("a"), engine.compare("a", "b")):
        page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
        assert page.find(".//script") is None
        assert MARKUP in [cell.text for cell in page.iter("td")]
        assert max(len(body) for body in page.iter("tbody")) == MOST_ROWS
        assert f"… and {201 - MOST_ROWS} more" in [line.text for line in page.iter("p")]


def test_the_documented_examples_run():
    model = small_vit()
    model.save_pretrained("vit")
    trained = ViTModel(model.config).state_dict()
    torch.save({"state_dict": trained, "epoch": 1}, "last.ckpt")
    page = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        Path("example.py").write_text(example)
        names |= runpy.run_path("example.py")
    assert_same(names["network"].state_dict(), trained)


def test_duplicates_are_searched_for_in_a_folder_and_a_missing_path_is_refused():
    Path("models").mkdir()
    for name in "ab":
        save_file({"w": torch.ones(2, 2)}, f"models/{name}.safetensors")
    assert engine.find_duplicates("models") == [[Path("models/a.safetensors"), Path("models/b.safetensors")]]
    with pytest.raises(engine.TensorloupeError, match="no such file"):
        engine.find_duplicates(["models", "absent"])


def test_functions_on_files_take_a_checkpoint_too():
    save_file({"w": torch.ones(2, 2)}, "a.safetensors")
    model = open_checkpoint("a.safetensors")
    assert [entry.verdict for entry in engine.scan_paths(model)] == ["safe"]
    assert engine.file_hashes(model) == engine.file_hashes("a.safetensors")
    engine.require_fit(model, "a.safetensors")
    with pytest.raises(engine.TensorloupeError, match="would not fit the target"):
        engine.require_fit(model, engine.remap_checkpoint(model, engine.Rename("w", "v")))


def test_a_batch_exports_a_remapped_checkpoint_as_it_is_and_never_over_another_result():
    save_file({"w": torch.ones(2, 2)}, "a.safetensors")
    renamed = engine.remap_checkpoint("a.safetensors", engine.Rename("w", "v"))
    _, (_, second) = engine.export_each([renamed, "a.safetensors"], "out", force=True)
    assert list(load("out/a.safetensors")) == ["v"]
    assert isinstance(second, engine.TensorloupeError)
