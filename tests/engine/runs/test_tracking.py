import json
from pathlib import Path

import pytest
import torch
import transformers
from helpers import refusal
from safetensors.torch import save_file

from tensorloupe.engine import check_health, cli, open_checkpoint, track_run
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.runs.series import find_series, looks_like_run

CULPRIT = "layers.2.up.weight"


def states(count, change=lambda step, state: None):
    torch.manual_seed(0)
    state = {f"layers.{n}.{part}.weight": torch.randn(24, 16) for n in range(5) for part in ("up", "down")}
    frozen = {"embed.weight": torch.randn(9, 16), "position_ids": torch.arange(9)}
    for step in range(count):
        state = {name: tensor + torch.randn_like(tensor) / 200 for name, tensor in state.items()}
        change(step, state)
        yield state | frozen


def write_run(saved, name="run/step-{}.safetensors"):
    Path("run").mkdir(exist_ok=True)
    for step, state in enumerate(saved, 1):
        save_file(state, name.format(step * 100))


def test_norms_and_changes_are_torch_s_and_a_sound_run_has_no_findings():
    write_run(saved := list(states(4)))
    run = track_run("run")
    track, tensors = run.tensors[CULPRIT], [state[CULPRIT] for state in saved]
    assert track.norm == pytest.approx([float(tensor.norm()) for tensor in tensors], rel=1e-5)
    assert track.change[0] is None
    assert track.change[3] == pytest.approx(float((tensors[3] - tensors[2]).norm() / tensors[2].norm()), rel=1e-4)
    assert run.summary == "No NaN in 4 checkpoints, and no layer leaves its siblings; embed.weight never moved."


@pytest.mark.parametrize("factor", [1.6, 1.1, 0.5])
def test_the_first_step_out_of_line_and_the_first_nan(factor, capsys):
    def change(step, state):
        state[CULPRIT] *= factor if step >= 3 else 1
        if step >= 5:
            state["layers.4.down.weight"][0, 0] = float("nan")

    write_run(states(7, change))
    assert cli.run(["track", "run", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [(each["tensor"], each["step"]) for each in report["findings"]] == [
        (CULPRIT, 400),
        ("layers.4.down.weight", 600),
    ]
    assert report["summary"].startswith("NaN or Inf first appears at step 600, in layers.4.down.weight; layers.2.up")


def test_a_checkpoint_that_is_being_written_is_named_and_only_new_steps_are_measured():
    write_run(states(4))
    last = Path("run/step-400.safetensors")
    whole = last.read_bytes()
    last.write_bytes(whole[:2000])
    early = track_run("run")
    assert early.steps == [100, 200, 300] and "1 checkpoint could not be read" in early.summary
    assert track_run("run", earlier=early) is early
    last.write_bytes(whole)
    later = track_run("run", earlier=early)
    assert later.snapshots[:3] == early.snapshots
    assert later.tensors == track_run("run").tensors


@pytest.mark.parametrize(
    ("names", "steps", "is_run"),
    [
        (["epoch=0-step=90-val_loss=0.71.ckpt", "epoch=1-step=180-val_loss=nan.ckpt", "last.ckpt"], [90, 180], True),
        (["checkpoints/epoch=10.ckpt", "checkpoints/epoch=9.ckpt"], [9, 10], True),
        (["sd15-style-000002.safetensors", "sd15-style-000004.safetensors", "sd15-style.safetensors"], [2, 4], False),
        (
            ["model_500.pt", "model_1000.pt", "optimizer_500.pt", "optimizer_1000.pt", "optimizer_1500.pt"],
            [500, 1000],
            False,
        ),
        (
            ["version_0/step=1.ckpt", "version_0/step=2.ckpt", *(f"version_1/step={n}.ckpt" for n in (1, 2, 3))],
            [1, 2, 3],
            True,
        ),
    ],
)
def test_steps_are_read_from_names(names, steps, is_run):
    for name in names:
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).touch()
    assert [step.number for step in find_series([DiskPath("run")]).steps] == steps
    assert looks_like_run(DiskPath("run")) == is_run


def test_given_files_keep_their_order_and_a_folder_without_a_series_is_refused():
    write_run(states(2))
    run = track_run(["run/step-200.safetensors", "run/step-100.safetensors"])
    assert run.steps == [1, 2] and "1 is step-200.safetensors, 2 is step-100.safetensors" in run.notes[0]
    Path("run/step-200.safetensors").unlink()
    assert "no numbered series" in refusal(track_run, "run")


@pytest.mark.parametrize("listed", [(100, 1000, 900), (1000, 100, 900)])
def test_the_order_of_a_wildcard_is_not_taken_for_that_of_the_run(listed):
    write_run(states(10))
    run = track_run([f"run/step-{step}.safetensors" for step in listed])
    assert run.steps == [100, 900, 1000] and not run.notes
    assert run.checkpoint_at(2).path.name == "step-1000.safetensors"


@pytest.fixture
def trained():
    """A real run of the Trainer, whose optimiser has numbers in place of names."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 4, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=30, **sizes))
    rows = [dict.fromkeys(("input_ids", "labels"), torch.randint(30, (8,))) for _ in range(16)]
    steps = {"max_steps": 9, "save_steps": 3, "logging_steps": 1}
    arguments = transformers.TrainingArguments("run", learning_rate=1e-3, use_cpu=True, disable_tqdm=True, **steps)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.train()
    trainer.save_model()
    return trainer


def test_a_trainer_s_run_with_its_log_and_its_optimiser(trained):
    run = track_run("run")
    assert (run.steps, run.findings) == ([3, 6, 9], [])
    assert run.log["loss"] == [(entry["step"], entry["loss"]) for entry in trained.state.log_history if "loss" in entry]
    optimiser = open_checkpoint("run/checkpoint-9/optimizer.pt")
    named = {own: name for name, own in optimiser.own_names.items() if ".exp_avg." in own}
    assert "optimiser.exp_avg.model.layers.3.mlp.down_proj.weight" in named
    assert not any("q_proj" in own for own in named)  # Four projections have its shape, in an order that was lost.
    for own, name in named.items():
        parameter = trained.model.get_parameter(own.removeprefix("optimiser.exp_avg."))
        assert torch.equal(optimiser.tensors[name].torch(), trained.optimizer.state[parameter]["exp_avg"])


@pytest.mark.parametrize("has_names", [True, False])
def test_an_optimiser_s_nan_is_reported_under_its_parameter_s_name(has_names):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3))
    optimiser = torch.optim.Adam(model.named_parameters() if has_names else model.parameters())
    model(torch.rand(4, 3)).sum().backward()
    optimiser.step()
    optimiser.state[model[2].weight]["exp_avg_sq"][0, 0] = float("nan")
    torch.save({"state_dict": model.state_dict(), "optimizer_states": [optimiser.state_dict()]}, "last.ckpt")
    finding = check_health("last.ckpt").findings[0]
    assert finding.tensor == "optimizer_states.0.state.4.exp_avg_sq" and "exp_avg_sq.2.weight" in finding.message


def test_diff_takes_two_roots_of_one_file_and_shows_the_top(capsys):
    raw, ema = states(2, lambda step, state: state[CULPRIT].mul_(1 + step))
    torch.save({"model": raw, "ema": ema}, "last.pt")
    assert cli.run(["diff", "last.pt", "last.pt", "--root", "model", "--root-b", "ema", "--top", "1", "--json"]) == 1
    assert [pair["a"] for pair in json.loads(capsys.readouterr().out)["pairs"]] == [CULPRIT]


def test_a_loss_that_is_nan_is_reported_though_the_weights_are_sound():
    write_run(states(2))
    history = [{"step": 50, "loss": 2.0}, {"step": 150, "loss": float("nan")}]
    Path("run/trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert "the logged loss is first NaN or Inf at step 150" in track_run("run").summary


def test_a_set_of_weights_that_was_not_followed_is_named():
    Path("run").mkdir()
    for step, state in enumerate(states(2)):
        torch.save(
            {"model": state, "ema": {name: tensor * torch.nan for name, tensor in state.items()}}, f"run/step-{step}.pt"
        )
    first = track_run("run")
    assert first.summary.startswith("No NaN") and "ema" in first.notes[0]
    assert track_run("run", root="ema", earlier=first).findings


def test_tensors_that_come_and_go_are_counted():
    first, second = states(2)
    write_run([first, second | {"new.weight": torch.ones(2)}])
    assert "some checkpoints lack 1 tensor" in track_run("run").summary
