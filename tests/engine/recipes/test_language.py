from pathlib import Path

import pytest
import torch
from helpers import assert_same, convert, refusal
from safetensors.torch import save_file

from tensorloupe.engine import Rename, available_recipes, open_checkpoint, remap_checkpoint
from tensorloupe.engine.recipes import patterns
from tensorloupe.engine.remap.plan import load_passes
from tensorloupe.engine.support.user_folders import user_folder

A, B = torch.arange(48.0).reshape(8, 6), -torch.arange(48.0).reshape(8, 6)


def recipe(text, name="r.toml"):
    Path(name).write_text(f"version = 1\n{text}")
    return name


def run(text, tensors=None, **options):
    save_file(tensors or {"a": A, "b": B}, "m")
    return convert("m", recipe(text), **options)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["concat(1)"], [torch.cat([A, B], 1)]),
        (["concat()", "split([3, 13])"], [A[:3], torch.cat([A[3:], B])]),
        (["split(2, -1)", "pick([3, 0, 0])"], [B[:, 3:], A[:, :3], A[:, :3]]),
        (["reshape(1, -1, shape[1])", "concat()", "permute(2, 0, 1)"], [torch.stack([A, B]).permute(2, 0, 1)]),
        (["transpose()", "block_diagonal()"], [torch.block_diag(A.T, B.T)]),
        (["concat()", "interleave(2, 4)"], [torch.cat([A.view(4, 2, 6), B.view(4, 2, 6)], 1).view(16, 6)]),
        (["interleave(2, 4)", "deinterleave(2, 4)"], [A, B]),
        (["pick([0])", "rotary_to_pairs(1)"], [A[[0, 4, 1, 5, 2, 6, 3, 7]]]),
        (["pick([0])", "rotary_to_halves(1)"], [A[[0, 2, 4, 6, 1, 3, 5, 7]]]),
        (["affine(0.3, -1)", "cast('bf16')"], [(A * 0.3 - 1).bfloat16(), (B * 0.3 - 1).bfloat16()]),
        (["cast('half')", "widen()", "append([], shape[0])"], [A, B, torch.tensor(8.0)]),
        (["constant([2, 3], 1.5, 'float16')"], [torch.full((2, 3), 1.5).half()]),
    ],
)
def test_steps_do_what_torch_does(steps, expected):
    names = [f"out{number}" for number in range(len(expected))]
    assert_same(
        run(f"[[rule]]\nfrom = ['a', 'b']\nto = {names}\ndo = {steps}"), dict(zip(names, expected, strict=True))
    )


@pytest.mark.parametrize(
    ("text", "name", "captures"),
    [
        ("[a.]b.{i}.*", "b.12.c.d", {"i": 12, "rest": "c.d"}),
        ("b.{i}", "b.1.c", None),
        ("b.{i=#}", "b.x", None),
        ("(x|y).{i}", "y.007", {"i": "007"}),
        ("{p=a.|}b", "b", {"p": ""}),
        ("a.b", "axb", None),
    ],
)
def test_patterns_match_whole_names(text, name, captures):
    assert patterns.pattern(text).match(name) == captures


def test_rules_take_tensors_in_order_and_see_siblings():
    text = """
    [[rule]]
    from = "{i}.w"
    when = "i == count('{n}.w') - 1"
    to = "last"
    copy = true
    [[rule]]
    from = "{i}.w"
    to = "{i + 1}.w"
    do = "affine(value('{i}.scale') if has('{i}.scale') else 1)"
    [[rule]]
    from = "{i}.scale"
    drop = true
    """
    assert_same(run(text, {"0.w": A, "0.scale": torch.tensor(2), "1.w": B}), {"1.w": 2 * A, "2.w": B, "last": B})


def test_an_optional_input_has_a_stand_in():
    text = "[[rule]]\nfrom = ['a', 'k', 'b']\nmissing = ['', 'constant(shape, 0)', '']\nto = 'x'\ndo = 'concat()'"
    assert_same(run(text), {"x": torch.cat([A, 0 * A, B])})
    assert "no b to go with it" in refusal(run, text, {"a": A})


def test_a_table_serves_both_directions():
    there = """
    [rename]
    "[net.](block|layer).{i}.{part=*}" = "b{i}_{short(part)}"
    [table.short]
    "attention.{x=q|k}" = "{x}"
    """
    assert_same(run(there, {"layer.3.attention.k": A}, target="there.safetensors"), {"b3_k": A})
    assert_same(convert("there.safetensors", recipe('reverses = "r"', "back.toml")), {"net.block.3.attention.k": A})


def test_recipes_chain_and_extend():
    recipe("[values]\nn = 1\n[rename]\na = 'a{n}'", "base.toml")
    recipe("[rename]\nb = 'c'", "before.toml")
    text = "first = ['before']\nextends = 'base'\n[rename]\nc = 'd'"
    assert run(text, overrides={"n": 7}).keys() == {"a7", "d"}
    assert run("first = ['before', 'base']").keys() == {"a1", "c"}
    assert convert("m", Rename("^b", "c"), "base.toml", Rename("1", "2")).keys() == {"a2", "c"}


def test_a_recipe_that_only_runs_others_can_leave_the_config_out():
    recipe("[config]\nwidth = 6", "before.toml")
    save_file({"a": A}, "m")
    assert remap_checkpoint("m", recipe("first = ['before']")).config == {"width": 6}
    assert remap_checkpoint("m", recipe("first = ['before']\nkeep_config = false")).config is None


def test_unmatched_tensors_are_kept_dropped_or_refused():
    rules = "\n[rename]\na = 'x'"
    assert run(rules).keys() == {"x", "b"}
    assert "kept as named: b" in " ".join(remap_checkpoint(open_checkpoint("m"), "r.toml").notes)
    assert run("unmatched = 'drop'" + rules).keys() == {"x"}
    assert "no rule for b" in refusal(run, "unmatched = 'refuse'" + rules)


def rule(text):
    return f"[[rule]]\nfrom = 'a'\n{text}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[rule]", "not valid TOML"),
        (rule("too = 'x'"), "rule 1: Object contains unknown field `too`"),
        (rule("do = 'flip()'"), "the operations are concat()"),
        (rule("do = 'reshape(5, 5)'"), "8×6 cannot be reshaped"),
        (rule("do = 'split(3)'"), "does not divide"),
        (rule("do = 'split(2)'"), "makes 2 tensors but has 1 name"),
        (rule("do = 'interleave(3)'"), "interleave(3) does not fit"),
        (rule("to = 'b'"), "collide"),
        (rule("to = '{j}'"), "j is not a capture"),
        (rule("to = '{1 // 0}'"), "cannot be worked out"),
        (rule("to = '{value(\"b\")}'"), "48 values"),
        (rule('when = \'open("ran", "w")\''), "open() is not"),
        (rule("when = 'shape.__class__.mro()'"), "may use only"),
        (rule("when = '9 ** 9 ** 9'"), "may use only"),
        ("[rename]\n'[a' = 'x'", "has no partner"),
        ("[rename]\nz = 'x'", "matches none"),
        ("", "matches none"),
        ("[values]\nx = 'y'\ny = 'x'\n" + rule(""), "depends on itself"),
        ("[values]\nn = 'config.heads'\n" + rule("do = 'split(n)'"), "--set n=VALUE"),
        ("needs = ['n']\n[config]\nn = 'config.heads'\n" + rule(""), "--set n=VALUE"),
        ("[table.t]\n'*' = '{t(rest)}'\n" + rule("to = '{t(1)}'"), "without end"),
        ("[values]\nv0 = '\"x\"'\n" + "".join(f"v{n + 1} = 'v{n} + v{n}'\n" for n in range(60)), "too large"),
        (rule("when = 'round(1, -1000000000)'"), "too many"),
        (rule("when = '{**config}'"), "may use only"),
        ("[[step]]\nselect = 'a'\ndrop = true", "must be one of"),
        ("[[step]]\ndrop = 'a'\nwhen = 'false'", "must be one of"),
        ("[[check]]\nthat = 'false'\notherwise = 'never.'\n[[step]]\ndrop = 'a'", "does not fit: never"),
        ("first = ['r']", "leads back here"),
        ("extends = 'r'", "leads back here"),
        ("file_name = '../x'", "file_name"),
    ],
)
def test_a_mistake_names_the_recipe_and_what_was_expected(text, words):
    message = refusal(run, text)
    assert words in message and ("r.toml" in message or "collide" in message)
    assert not Path("out.safetensors").exists() and not Path("ran").exists()


def test_users_recipes_are_found_and_a_broken_one_is_listed():
    (folder := user_folder("recipes")).mkdir(parents=True)
    recipe("extends = 'strip-wrappers'\n[rename]\na = 'x'", folder / "mine.toml")
    recipe("[[", folder / "broken.toml")
    save_file({"a": A, "module.b": B}, "m")
    assert convert("m", "mine").keys() == {"x", "b"}
    listed = {found.name: found for found, _ in available_recipes()}
    assert "not valid TOML" in listed.pop("broken").title
    assert all(load_passes([name]) and found.signs for name, found in listed.items())


GPTQ = {"qweight": torch.ones(8, 8).int(), "qzeros": torch.ones(1, 1).int(), "scales": torch.ones(1, 8).half()}


def test_a_quantised_group_stays_together_and_uncast():
    group = {f"fc.{name}": tensor for name, tensor in GPTQ.items()}
    save_file(group | {"w": A}, "m")
    assert_same(convert("m", dtype="bfloat16"), group | {"w": A.bfloat16()})
    assert convert("m", select=["qweight"]).keys() == group.keys()
    assert convert("m", Rename("^fc", "layer"), drop=["^w"]).keys() == {f"layer.{name}" for name in GPTQ}
    assert "GPTQ" in refusal(convert, "m", Rename("fc.scales", "other.scales"))
    assert "GPTQ" in refusal(convert, "m", recipe("[[rule]]\nfrom = 'fc.qweight'\ndo = 'transpose()'"))


def test_equal_constants_are_not_ties():
    assert run("[[rule]]\nfrom = '*'\ndo = 'constant([2], 0)'", ties="once").keys() == {"a", "b"}
