import json
import os
import subprocess
import sys
from pathlib import Path

import diffusers
import torch
import transformers
from helpers import assert_same, load, randomised, small_vit, weights
from safetensors import safe_open
from safetensors.torch import save_file

from tensorloupe.engine.cli import run


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_from_pretrained_loads_a_cast_and_resharded_folder():
    (model := small_vit()).save_pretrained("m")
    Path("m/preprocessor_config.json").write_text("{}")
    Path("m/notes.txt").write_text("mine")
    for target in ("out", "again"):
        assert run(["convert", "m", target, "--dtype", "bf16", "--max-shard-size", "10kB", "--verify"]) == 0
    assert (
        files("out") == files("again")
        and "preprocessor_config.json" in files("out")
        and files("out")["notes.txt"] == b"mine"
    )
    found = transformers.ViTForImageClassification.from_pretrained("out")
    assert_same(found.state_dict(), model.bfloat16().state_dict())


def test_diffusers_loads_a_folder():
    sizes = {"block_out_channels": (8,), "norm_num_groups": 4, "down_block_types": ["DownBlock2D"]}
    unet = randomised(diffusers.UNet2DModel(**sizes, up_block_types=["UpBlock2D"]))
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained("m", safe_serialization=False)
    assert (
        run(["convert", "m", "out", "--max-shard-size", "20kB"]) == run(["convert", "m", "unet", "--root", "unet"]) == 0
    )
    assert_same(diffusers.DiffusionPipeline.from_pretrained("out").unet.state_dict(), unet.state_dict())
    assert_same(diffusers.UNet2DModel.from_pretrained("unet").state_dict(), unet.state_dict())


def test_selection_and_metadata():
    save_file(weights(), "m", {"secret": "x"})
    options = ["--select", "layers", "--drop", r"\.1\.", "--strip-metadata", "--metadata", "a=b=c"]
    assert run(["convert", "m", "out.safetensors", *options, "--dtype", "half", "--keep-dtype", "0"]) == 0
    expected = {
        "layers.0.fc.weight": weights()["layers.0.fc.weight"],
        "layers.2.fc.weight": weights()["layers.2.fc.weight"].half(),
    }
    assert_same(load("out.safetensors"), expected)
    with safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt", "a": "b=c"}


def test_a_dry_run_gives_the_plan_and_the_size(capsys):
    small_vit().save_pretrained("m")
    arguments = ["convert", "m", "out", "--recipe", "vit-hf-to-libai", "--json"]
    assert run([*arguments, "--dry-run"]) == 0 and not Path("out").exists()
    plan = json.loads(capsys.readouterr().out)
    assert len(plan["names"]["blocks.0.self_attention.query_key_value.bias"]) == 3
    assert run(arguments) == 0 and plan["bytes"] == sum(map(len, files("out").values()))


def test_a_dry_run_says_what_it_did_not_check_and_refuses_known_damage(capsys):
    torch.save({"weight": torch.full((2,), 1e9)}, "m.pt")
    arguments = ["convert", "m.pt", "out", "--dtype", "float16"]
    assert run([*arguments, "--dry-run"]) == 0 and "does not check for an overflow" in capsys.readouterr().out
    assert run(arguments) == 2
    Path("m.pt").write_bytes(Path("m.pt").read_bytes().replace(b"weight", b"height"))
    assert run([*arguments, "--dry-run"]) == 2 and "checksum" in capsys.readouterr().err


def test_one_failure_does_not_stop_the_other_sources(capsys):
    small_vit().save_pretrained("vit")
    Path("broken.pt").write_text("no")
    torch.save(weights(1), "a.pt")
    torch.save(weights(2), "a.ckpt")
    assert run(["convert", "broken.pt", "a.pt", "a.ckpt", "vit", "out", "--force", "--json"]) == 2
    assert [bool(row["error"]) for row in json.loads(capsys.readouterr().out)] == [True, False, True, False]
    assert sorted(os.listdir("out")) == ["a.safetensors", "vit"]
    assert_same(load("out/a.safetensors"), weights(1))
    assert_same(load("out/vit"), load("vit"))
    assert run(["convert", "a.pt", "vit", "one.safetensors"]) == 2 and not Path("one.safetensors").exists()


def test_a_result_never_replaces_another_source():
    torch.save(weights(1), "a.pt")
    save_file(weights(2), "a.safetensors")
    assert run(["convert", "a.pt", "a.safetensors", ".", "--force"]) == 2
    assert_same(load("a.safetensors"), weights(2))


def test_recipes_lists_those_that_suit_a_model(capsys):
    def names(*arguments):
        capsys.readouterr()
        assert run(["recipes", *arguments, "--json"]) == 0
        return {row["name"] for row in json.loads(capsys.readouterr().out)}

    small_vit().save_pretrained("m")
    run(["convert", "m", "timm", "--recipe", "vit-hf-to-timm"])
    torch.save({"state_dict": {"module.weight": torch.ones(1)}}, "wrapped.pt")
    assert names("m") == {"vit-hf-to-libai", "vit-hf-to-timm"} and names("timm") == {"vit-timm-to-hf"}
    assert names("wrapped.pt") == {"strip-wrappers"} and names() > {"gguf-to-hf", "strip-wrappers"}


def test_a_small_cast_loads_no_compiler():
    save_file(weights(), "m")
    script = "import sys; from tensorloupe.engine.cli import run; run(['convert', 'm', 'out', '--dtype', 'half'])\n"
    script += "print({'torch', 'numba'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")
    assert load("out")["head.bias"].dtype == torch.float16
