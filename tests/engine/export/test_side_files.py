"""What goes with a model's weights into an export or a copy, and what stays behind."""

import json
import os
import pickle
from pathlib import Path

import pytest
import torch
from helpers import names_below, refusal, symlink, verdict, weights, write_files, write_model

from tensorloupe.engine import TensorloupeError, copy_checkpoint, export_checkpoint, open_checkpoint
from tensorloupe.engine.cli import run

ORDINARY = {
    "README.md": "Set api_key = YOUR_KEY_HERE",
    "LICENSE": "",
    "spm.model": b"\n\5hello" * 500_000,
    "source.spm": b"\n",
    "tekken.json": {},
    "tokenizer_config.json": {"unk_token": "<unk>"},
    "chat_template.jinja": "{{ x }}",
    "additional_chat_templates/tools.jinja": "{{ y }}",
    "qformer_tokenizer/vocab.txt": "a",
    "language_model/5gram.bin": b"mmap lm http" * 300_000,
    "modeling_mine.py": "import torch",
    "new_kind.cfg": "a = 1",
    "example.png": b"\x89PNG",
}
TRAINING = {
    "optimizer.pt": {"state": {}},
    "scheduler.pt": {"lr": 0.1},
    "rng_state_0.pth": {"cpu": torch.ones(2)},
    "training_args.bin": {"lr": 0.1},
    "trainer_state.json": {},
    "global_step5/zero_pp_rank_0_mp_rank_00_optim_states.pt": {},
}
NEVER = {
    ".env": "A=1",
    "._model.safetensors": b"\0\5\x16\7",
    "additional_chat_templates/.notes": "x",
    "pytorch_model.bin": weights(),
    "model.fp16.safetensors": weights(),
    "tf_model.h5": b"\x89HDF\r\n\x1a\n",
    "onnx/model.onnx": b"",
    "labels.pkl": pickle.dumps(["a"]),
    "disguised.cfg": pickle.dumps(Path("a")),
    "protocol0.txt": pickle.dumps(Path("a"), 0),
    "runs/first/events.out.tfevents.1": "x",
    "private/letter.txt": "x",
    "train.log": "x",
    "log.txt": "x",
    "rows.csv": "x",
    "train.json": [],
    "hf_token.txt": "x",
    "id_rsa": "x",
    "settings.yaml": "api_key: abcdef123456",
    "upload.py": f"login('hf_{'a' * 34}')",
    "unknown.dat": bytes(3_000_000),
}
BASE = {"model.safetensors", "config.json"}


def export(source="m", **options):
    return export_checkpoint(open_checkpoint(source), "out", force=True, **options)


@pytest.mark.parametrize("source", ["m", "m/model.safetensors"])
def test_an_export_carries_the_ordinary_files_and_names_every_other(source):
    write_model("m", ORDINARY | TRAINING | NEVER)
    notes = export(source).notes
    assert names_below("out") == BASE | ORDINARY.keys()
    assert [name for name in (*TRAINING, *NEVER) if name not in " ".join(notes)] == []
    assert "modeling_mine.py" in notes[0] and verdict("out").verdict == "unverified"


def test_a_copy_takes_the_training_state_too():
    write_model("m", ORDINARY | TRAINING | NEVER)
    copied = copy_checkpoint(open_checkpoint("m"), "out")
    assert names_below("out") == BASE | ORDINARY.keys() | TRAINING.keys()
    assert [name for name in NEVER if name not in " ".join(copied.notes)] == []


@pytest.mark.parametrize("name", ["vocab.txt", "config.json", "additional_chat_templates"])
def test_a_link_that_leads_out_of_the_model_is_not_followed(name):
    write_model("m")
    write_files("home", {"config.json": {"key": "private"}, "vocab.txt": "a", "additional_chat_templates/a.jinja": ""})
    Path("m", name).unlink(missing_ok=True)
    symlink(os.path.abspath(f"home/{name}"), Path("m", name))
    assert name in export().notes[0] and names_below("out") == BASE - {name}
    assert name in copy_checkpoint(open_checkpoint("m"), "copy").notes[0] and names_below("copy") == BASE - {name}
    export(carry=[name])
    assert Path("out", name).exists()


def test_a_subfolder_that_the_config_names_is_carried():
    config = {"vision": {"path": "./tower"}, "_name_or_path": "base", "output": "logs"}
    write_model("m", {"config.json": config, "tower/a.txt": "a", "base/a.txt": "a", "logs/a.txt": "a"})
    export()
    assert names_below("out") == BASE | {"tower/a.txt"}


def test_weights_only_carries_no_code():
    names_code = {"auto_map": {"AutoModel": "modeling_mine.Mine"}, "a": 1}
    write_model("m", {"config.json": names_code, "tokenizer_config.json": names_code, "modeling_mine.py": ""})
    notes = " ".join(export(weights_only=True).notes)
    assert names_below("out") == BASE | {"tokenizer_config.json"} and "modeling_mine.py" in notes
    assert json.loads(Path("out/config.json").read_text()) == {"a": 1}
    assert verdict("out").verdict == "safe"


def test_each_file_can_be_ticked_but_a_pickle_or_a_twin(capsys):
    write_model("m", ORDINARY | NEVER)
    assert run(["convert", "m", "out", "--carry", "rows.csv", "--carry", "private/", "--leave", "LICENSE"]) == 0
    assert names_below("out") == BASE | ORDINARY.keys() - {"LICENSE"} | {"rows.csv", "private/letter.txt"}
    for name in ("labels.pkl", "disguised.cfg", "pytorch_model.bin"):
        assert "cannot go with the weights" in refusal(export, carry=[name])
    assert "no side file" in refusal(export, leave=["typo"])


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "modules.json"])
def test_a_config_that_does_not_parse_refuses_the_export_until_it_is_left(name):
    write_model("m", {name: '{"a": 1,'})
    with pytest.raises(TensorloupeError, match=f"{name}: this is not valid JSON") as caught:
        export()
    (option,) = caught.value.options
    assert not Path("out").exists()
    export(**{option.name: [option.value]})
    assert names_below("out") == BASE - {name}


def test_an_adapter_whose_config_does_not_parse_is_not_written_as_one_file():
    write_files("m", {"adapter_model.safetensors": weights(), "adapter_config.json": "{"})
    assert "not valid JSON" in refusal(export_checkpoint, open_checkpoint("m"), "out.safetensors")


def test_a_lone_file_takes_nothing_from_its_folder():
    write_files("downloads", {"model.safetensors": weights(), "letter.txt": "x", "script.py": ""})
    assert export("downloads/model.safetensors").notes == ()
    assert names_below("out") == {"model.safetensors"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it_is_written_as_libraries_read_it(encoding):
    write_model("m", dict.fromkeys(["config.json", "tokenizer_config.json"], '{"a": "é"}\r\n'.encode(encoding)))
    export()
    for name in ("config.json", "tokenizer_config.json"):
        assert json.loads(Path("out", name).read_text("utf-8")) == {"a": "é"}
