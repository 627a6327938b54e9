import pytest
import torch
from helpers import assert_same, convert, refusal, weights

from tensorloupe.engine import open_checkpoint, remap_checkpoint

A, B = weights(1), weights(2)
ADAM = {"state": {0: {"exp_avg": torch.ones(3, 3)}}, "param_groups": [{"lr": 0.1}]}


def under(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"state_dict": A, "opt": ADAM, "epoch": 3, "loss": torch.tensor(0.5)}, A),
        ({"net_g": A, "rng_state": torch.get_rng_state(), "optimizer_states": [ADAM]}, A),
        ({"model": {"state_dict": A}, "metrics": {"per_class": torch.ones(4)}}, A),
        ({"model": A, "losses": [torch.tensor(1.0), torch.tensor(2.0)]}, A),
        ({"model": {"encoder": A, "decoder": B}}, under("encoder", A) | under("decoder", B)),
        (under("model", A) | under("optimizer", B), under("model", A) | under("optimizer", B)),
        (A | {"extra": {"x": B["head.bias"]}}, A | {"extra.x": B["head.bias"]}),
        (A | {"optimizer": ADAM}, A),
        ({"net_g": A, "torch_state": torch.get_rng_state()}, A),
        ({"weights": A["embed.weight"], "params": {"lr": 0.1}}, {"weights": A["embed.weight"]}),
        ({"w": A["head.bias"], "pair": [B["head.bias"]]}, {"w": A["head.bias"], "pair.0": B["head.bias"]}),
    ],
)
def test_what_is_exported_by_default(saved, expected):
    torch.save(saved, "m.pt")
    assert_same(convert("m.pt"), expected)


@pytest.mark.parametrize("other", ["ema", "discriminator"])
def test_two_sets_of_weights_need_a_choice(other):
    torch.save({"model": A, other: B}, "m.pt")
    assert f"--root {other}" in refusal(convert, "m.pt")
    assert_same(convert("m.pt", root=other), B)
    assert_same(convert("m.pt", root="."), under("model", A) | under(other, B))
    assert "nope" in refusal(convert, "m.pt", root="nope")


def test_what_is_left_is_named():
    torch.save({"state_dict": A, "optimizer": ADAM, "rng_state": torch.get_rng_state(), "epoch": 3}, "m.pt")
    notes = " ".join(remap_checkpoint(open_checkpoint("m.pt")).notes)
    assert all(word in notes for word in ("optimizer", "rng_state", "epoch"))


def test_a_pickled_module_gives_its_state_dict():
    shared = torch.nn.Linear(3, 3, bias=False)
    model = torch.nn.Sequential(shared, torch.nn.BatchNorm1d(3), shared, torch.nn.LSTM(3, 2))
    model.register_buffer("cache", torch.ones(2), persistent=False)
    model.loose = torch.ones(4)
    torch.save({"model": model, "epoch": 1}, "m.pt")
    assert_same(convert("m.pt"), model.state_dict())
    notes = " ".join(remap_checkpoint(open_checkpoint("m.pt")).notes)
    assert "model.cache" in notes and "model.loose" in notes


def test_nothing_learned_is_taken_for_training_state():
    scale = torch.tensor(2.5)
    torch.save({"model": {"encoder": A, "up_scaler": B, "logit_scale": scale}}, "m.pt")
    assert_same(convert("m.pt"), under("encoder", A) | under("up_scaler", B) | {"logit_scale": scale})


def test_a_loose_tensor_does_not_hide_a_choice():
    torch.save({"generator": A, "discriminator": B, "noise": torch.ones(2, 2)}, "m.pt")
    assert "--root generator" in refusal(convert, "m.pt")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [torch.save, lambda module, path: torch.jit.script(module).save(path)])
def test_quantised_layers_keep_their_weights(save):
    module = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.LayerNorm(3)))
    save(module, "m.pt")
    tensors = remap_checkpoint(open_checkpoint("m.pt")).tensors
    assert (tensors["0.weight"].shape, tensors["0.bias"].shape) == ((3, 4), (3,))
