from pathlib import Path

import pytest
import torch
from helpers import assert_same, convert, refusal, values
from safetensors.torch import save_file
from torch import nn

from tensorloupe.engine import cli, load_target, open_checkpoint, remap_checkpoint, require_fit
from tensorloupe.engine.fitting.proposal import propose
from tensorloupe.engine.fitting.target import target_from_error
from tensorloupe.engine.recipes import edits, step_text
from tensorloupe.engine.recipes.loading import parse_recipe
from tensorloupe.engine.recipes.mistakes import RecipeError
from tensorloupe.engine.support.shell import quote_command


def model():
    torch.manual_seed(0)

    def block():
        attention = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("query", "key", "value")})
        return nn.ModuleDict({"attention": attention, "mlp": nn.Linear(4, 6), "norm": nn.BatchNorm1d(4)})

    return nn.ModuleDict({"blocks": nn.ModuleList(block() for _ in range(3)), "head": nn.Linear(4, 2)})


def error_on_loading(state):
    with pytest.raises(RuntimeError) as caught:
        model().load_state_dict(state)
    return str(caught.value)


def recipe(steps):
    return parse_recipe(step_text.HEADER + step_text.as_tables(steps), "steps")


def shifted(name):
    return name.replace(".2.", ".3.").replace(".1.", ".2.").replace(".0.", ".1.")


SPELLINGS = {
    "a prefix": (lambda name: f"module.{name}", 1),
    "a missing prefix": (lambda name: name.removeprefix("blocks."), 1),
    "a segment": (lambda name: name.replace("attention", "attn"), 1),
    "shifted layers": (shifted, 1),
    "short names": (lambda name: name.replace("query", "q").replace("key", "k").replace("value", "v"), 3),
    "all at once": (lambda name: "net." + shifted(name).replace("blocks", "layers").replace("attention", "attn"), 4),
}


@pytest.mark.parametrize("given", ["error", "checkpoint"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_proposal_loads(spelling, given):
    (spell, most), state = SPELLINGS[spelling], model().state_dict()
    save_file(source := {spell(name): tensor for name, tensor in state.items()}, "m")
    Path("target").write_text(error_on_loading(source)) if given == "error" else torch.save({"model": state}, "target")
    proposal = propose(open_checkpoint("m"), load_target("target", open_checkpoint("m")))
    assert proposal.fit.is_exact and len(proposal.steps) <= most
    assert_same(convert("m", recipe(proposal.steps)), state)


def test_a_transposed_weight_and_a_spare_one():
    state = model().state_dict()
    source = {name: tensor.t() if "mlp.weight" in name else tensor for name, tensor in state.items()} | {
        "spare": torch.ones(1)
    }
    torch.save(source, "m")
    proposal = propose(open_checkpoint("m"), target_from_error(error_on_loading(source), open_checkpoint("m")))
    assert_same(convert("m", recipe(proposal.steps)), state)


def test_names_that_give_no_hint_come_with_their_alternatives():
    save_file({"one.weight": torch.ones(2, 2), "two.weight": torch.ones(2, 2)}, "m")
    save_file({"xx.weight": torch.ones(2, 2), "yy.weight": torch.ones(2, 2)}, "target")
    assert len(propose(open_checkpoint("m"), load_target("target", open_checkpoint("m"))).alternatives) == 2


def test_a_misfit_is_refused_with_the_guess(capsys):
    save_file(model().state_dict(), "target")
    save_file({f"module.{name}": tensor for name, tensor in model().state_dict().items()}, "m")
    source = open_checkpoint("m")
    assert "shapes alone: strip module." in refusal(require_fit, source, load_target("target", source), "t")
    assert cli.run(["convert", "m", "out", "--like", "target"]) == 2
    guess = quote_command(["--rename", r"^module\.", ""])
    assert f"guess from names and shapes alone: {guess}" in capsys.readouterr().err
    assert "names no keys" in refusal(target_from_error, "It does not work", source)


def test_each_kind_of_edit_applies_in_every_layer_and_names_stay_text():
    state = model().state_dict()
    save_file(state | {'odd"{*}[(\\': torch.ones(1)}, "m")
    parts = [f"b.1.attention.{name}.weight" for name in ("value", "key")]
    steps = [
        edits.change_prefix("blocks.", "b."),
        edits.fuse(parts, "b.1.vk"),
        edits.split("b.0.mlp.bias", ["b.0.x", "b.0.y"]),
    ]
    steps += [
        *edits.transform(["b.0.x"], "cast('float16')"),
        *edits.drop(["b.2.y"]),
        edits.rename('odd"{*}[(\\', "{new*}"),
    ]
    result = values(remap_checkpoint(open_checkpoint("m"), recipe(steps)))
    assert torch.equal(
        result["b.2.vk"], torch.cat([state[f"blocks.2.attention.{name}.weight"] for name in ("value", "key")])
    )
    assert (
        torch.equal(result["b.1.x"], state["blocks.1.mlp.bias"][:3].half())
        and "b.0.y" not in result
        and "{new*}" in result
    )


@pytest.mark.parametrize(
    ("wrong", "line"),
    [("[[step]]\nreplace = ['(', '']", 3), ("[[step]]\nfrom = ", 4), ("[[step]]\nfrom = 'a'\ndo = 'spin()'", 3)],
)
def test_a_mistake_points_to_its_line(wrong, line):
    text = f"version = 1\n[[step]]\ndrop = 'x'\n{wrong}\n"
    with pytest.raises(RecipeError) as caught:
        parse_recipe(text, "steps")
    assert step_text.line_of(caught.value, text) == line


@pytest.mark.parametrize(
    ("steps", "gone", "new"),
    [
        (edits.drop(["head.0.weight"]), {"head.0.weight"}, set()),
        (edits.drop(["h.1.mlp.0.weight"]), {"h.0.mlp.0.weight", "h.1.mlp.0.weight"}, set()),
        ([edits.rename("head.2.weight", "head.1.weight")], {"head.2.weight"}, {"head.1.weight"}),
        ([edits.rename("h.1.mlp.2.weight", "last.0.w")], {"h.1.mlp.2.weight"}, {"last.0.w"}),
        (
            [edits.rename("h.0.mlp.0.weight", "h.0.fc.1")],
            {"h.0.mlp.0.weight", "h.1.mlp.0.weight"},
            {"h.0.fc.1", "h.1.fc.1"},
        ),
        ([edits.fuse(["head.0.weight", "head.2.weight"], "head")], {"head.0.weight", "head.2.weight"}, {"head"}),
    ],
)
def test_only_a_layers_number_is_generalised(steps, gone, new):
    names = {f"{stem}.{place}.weight" for stem in ("h.0.mlp", "h.1.mlp", "head") for place in (0, 2)}
    save_file({name: torch.ones(2, 2) for name in names}, "m")
    assert set(remap_checkpoint(open_checkpoint("m"), recipe(steps)).tensors) == names - gone | new


def test_an_error_is_read_against_the_set_that_it_is_about():
    w = torch.ones(2, 2)
    torch.save({"model": {"a.weight": w}, "ema": {"module.a.weight": w, "c.weight": w}}, "m")
    text = 'Missing key(s) in state_dict: "a.weight". Unexpected key(s) in state_dict: "module.a.weight".'
    assert set(target_from_error(text, open_checkpoint("m")).shapes) == {"a.weight", "c.weight"}


def test_a_printed_proposal_can_be_run(capsys):
    save_file({"w": torch.ones(2, 3), "pos": torch.ones(1)}, "m")
    save_file({"w": torch.ones(3, 2)}, "t")
    source = open_checkpoint("m")
    assert cli.run(["convert", "m", "out", "--like", "t"]) == 2
    message = capsys.readouterr().err.strip()
    printed = parse_recipe("version = 1\n" + message[message.index("step = [") : -1], "printed")
    assert {name: t.shape for name, t in remap_checkpoint(source, printed).tensors.items()} == {"w": (3, 2)}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_an_error_is_read_as_a_windows_shell_saves_it(encoding):
    state = model().state_dict()
    save_file(source := {f"module.{name}": tensor for name, tensor in state.items()}, "m")
    Path("error.txt").write_text(f"C:\\Users\\Zoë\n{error_on_loading(source)}", encoding, newline="\r\n")
    assert {"head.weight", "blocks.2.mlp.bias"} <= load_target("error.txt", "m").shapes.keys()
