import pytest

from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.export import request
from tensorloupe.engine.recipes import edits, step_text
from tensorloupe.engine.recipes.loading import parse_recipe
from tensorloupe.engine.recipes.recipe import Step
from tensorloupe.engine.recipes.step_descriptions import describe

DESCRIBED = {
    "strip module.": edits.change_prefix("module.", ""),
    "add the prefix net.": edits.change_prefix("", "net."),
    "change the prefix a. to b.": edits.change_prefix("a.", "b."),
    "replace ^a. by b": edits.find_and_replace("^a.", "b"),
    "rename q to query": edits.find_and_replace(r"\bq\b", "query"),
    r"replace (a)' by \1": edits.find_and_replace("(a)'", r"\1"),
    "drop h.{i}.mask": edits.drop(["h.3.mask"])[0],
    "drop names that match ^pooler": Step(drop="^pooler"),
    "transpose() of fc.weight": edits.transform(["fc.weight"], "transpose()")[0],
    "rename h.{i}.a to h.{i}.b": edits.rename("h.0.a", "h.0.b"),
    "fuse q, k into qk": edits.fuse(["q", "k"], "qk"),
    "split qk into q, k": edits.split("qk", ["q", "k"]),
    "run the recipe r with heads = 4, a b = True": edits.use_recipe("r", {"heads": 4, "a b": True}),
    "rename a to b, keeping the original, when has('c')": Step("a", "b", when="has('c')", copy=True),
}


@pytest.mark.parametrize(("words", "step"), DESCRIBED.items())
def test_a_step_is_described_and_survives_its_text(words, step):
    assert describe(step) == words
    for text in (step_text.as_tables([step]), step_text.as_one_line([step])):
        assert parse_recipe(step_text.HEADER + text, "r").steps == [step]


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ('[[step]]\ndrop = "a"\n\n# next\n[[ step ]]  # why\nselect = "b"', [range(1, 3), range(5, 7)]),
        ('[[step]]\nrecipe = "r"\n[step.set]\nx = 1\n[values]\ny = 2', [range(1, 5)]),
        ('[[step]]\nfrom = [\n  "a",\n]\ndrop = true\n', [range(1, 6)]),
        ('step = [{ drop = "a" }]', [None]),
        ('title = """\n[[step]]\n"""\n[[step]]\ndrop = "a"', [None]),
    ],
)
def test_a_step_has_lines_only_if_they_hold_just_that_step(body, lines):
    assert [written.lines for written in step_text.written_steps(step_text.HEADER + body, "r")] == lines


def test_every_option_is_either_saved_in_a_recipe_or_reported():
    saved, of_one_run = {"select", "drop", "steps", "overrides"}, {"dry_run", "verify", "force"}
    assert set(Conversion.__struct_fields__) == saved | of_one_run | request._NOT_IN_RECIPES.keys()
