import torch
from helpers import assert_same, convert, refusal, weights
from safetensors.torch import save_file


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


UNET = prefixed("model.diffusion_model.", weights(1))
EMA = {"model_ema.diffusion_model" + name.replace(".", ""): tensor for name, tensor in weights(2).items()}
REST = prefixed("first_stage_model.decoder.", weights(3)) | {"alphas_cumprod": torch.ones(3), "v_pred": torch.ones(0)}


def write_checkpoint(ema=EMA):
    tensors = UNET | ema | REST | {"model_ema.decay": torch.tensor(0.99)}
    torch.save({"state_dict": tensors, "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(2)}}}]}, "m.ckpt")


def test_wrappers_are_stripped_and_real_names_are_not():
    names = {"module._orig_mod.module.a": "a", "_orig_mod.b._orig_mod.c._orig_mod.0": "b.c.0", "modules.d": "modules.d"}
    names |= {"e.module.f": "e.module.f", "module.0": "0", "module.model.g": "model.g"}
    save_file({name: torch.tensor(number) for number, name in enumerate(names)}, "m")
    assert_same(convert("m", "strip-wrappers"), {name: torch.tensor(n) for n, name in enumerate(names.values())})
    save_file({"module.a": torch.ones(1), "a": torch.ones(1)}, "both")
    assert "collide" in refusal(convert, "both", "strip-wrappers")


def test_pruning_keeps_the_live_weights():
    write_checkpoint()
    assert_same(convert("m.ckpt", "sd-prune"), UNET | REST)
    assert_same(convert("m.ckpt", "sd-prune", "sd-prune"), UNET | REST)


def test_ema_weights_take_the_live_names():
    write_checkpoint()
    assert_same(convert("m.ckpt", "sd-use-ema"), prefixed("model.diffusion_model.", weights(2)) | REST)
    assert "no EMA" in refusal(convert, "m.ckpt", "sd-prune", "sd-use-ema")


def test_live_and_ema_weights_are_never_mixed():
    write_checkpoint(EMA | {"model_ema.diffusion_modelheadbias": torch.ones(2)})
    assert "headbias is 2" in refusal(convert, "m.ckpt", "sd-use-ema")
    assert "no model_ema.diffusion_modelheadbias" in refusal(convert, "m.ckpt", "sd-use-ema", drop=["headbias"])


def test_the_vae_is_extracted():
    write_checkpoint()
    assert_same(convert("m.ckpt", "sd-extract-vae"), prefixed("decoder.", weights(3)))
