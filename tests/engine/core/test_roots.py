import numpy as np
import pytest
import torch
from helpers import assert_same, convert, refusal, weights

from tensorloupe.engine import TensorloupeError, open_checkpoint, remap_checkpoint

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


def offered_roots():
    with pytest.raises(TensorloupeError) as caught:
        convert("m.pt")
    return [option.value for option in caught.value.options]


LAYER = {"weight": torch.ones(4, 4), "bias": torch.ones(4)}
HEAD = {"fc.weight": torch.ones(2, 8)}


@pytest.mark.parametrize(
    "parts",
    [
        {"encoder": A, "head": HEAD},
        {"net": A, "head": HEAD},
        {"query": LAYER, "key": LAYER},
        {"block1": A, "block2": B},
        {"fc": LAYER, "norm": {"gain": torch.ones(4)}},
    ],
)
def test_a_dict_for_each_part_or_layer_is_one_model(parts):
    torch.save(parts | {"optimizer": ADAM}, "m.pt")
    assert_same(convert("m.pt"), {f"{key}.{name}": t for key, part in parts.items() for name, t in part.items()})


def test_a_list_of_layers_is_one_model():
    torch.save([LAYER, LAYER], "m.pt")
    assert_same(convert("m.pt"), under(0, LAYER) | under(1, LAYER))


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"teacher": LAYER, "student": LAYER}, {"teacher", "student"}),
        ({"fold0": A, "fold1": B}, {"fold0", "fold1"}),
        ({"g": A, "d": HEAD, "g_ema": B}, {"g", "d", "g_ema"}),
        ({"online": A, "frozen": under("module", B)}, {"online", "frozen"}),
        ({"model": A, "ema": {"shadow_params": list(B.values())}}, {"model", "ema"}),
        ({"model": {"enc": A, "dec": B}, "ema": {"enc": B, "dec": A}}, {"model", "ema"}),
    ],
)
def test_every_root_that_is_offered_exports(saved, expected):
    torch.save(saved, "m.pt")
    assert set(offered_roots()) == expected | {"."}
    for root in offered_roots():
        assert convert("m.pt", root=root)


def test_a_root_that_would_be_refused_is_not_offered():
    torch.save({"model": A, "ema": {name: tensor.to("meta") for name, tensor in B.items()}}, "m.pt")
    assert offered_roots() == ["model"]


@pytest.mark.parametrize("path", ["latent.pt", "latent.npy"])
def test_a_bare_tensor_exports_under_its_files_stem(path):
    torch.save(A["head.bias"], "latent.pt")
    np.save("latent.npy", A["head.bias"].numpy())
    assert list(open_checkpoint(path).tensors) == [""]
    assert_same(convert(path), {"latent": A["head.bias"]})


@pytest.mark.parametrize("other", ["ema", "discriminator"])
def test_two_sets_of_weights_need_a_choice(other):
    torch.save({"model": A, other: B}, "m.pt")
    assert offered_roots() == ["model", other, "."]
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
    assert "generator" in offered_roots()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [torch.save, lambda module, path: torch.jit.script(module).save(path)])
def test_quantised_layers_keep_their_weights(save):
    module = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.LayerNorm(3)))
    save(module, "m.pt")
    tensors = remap_checkpoint(open_checkpoint("m.pt")).tensors
    assert (tensors["0.weight"].shape, tensors["0.bias"].shape) == ((3, 4), (3,))
