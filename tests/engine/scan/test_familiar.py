import os

import pytest
import torch
import transformers
from safetensors.torch import save_file

from tensorloupe.engine import scan_paths
from tensorloupe.engine.scan.familiar import library_of


class Shell:
    def __reduce__(self):
        return os.system, ("true",)


def trainer_checkpoint(folder):
    folder.mkdir()
    save_file({"weight": torch.ones(2, 2)}, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    torch.save(transformers.TrainingArguments(output_dir=str(folder)), folder / "training_args.bin")
    return folder


def test_a_trainer_checkpoint_stays_unverified_and_its_weights_are_called_safe(tmp_path):
    [entry] = scan_paths(trainer_checkpoint(tmp_path / "checkpoint-10"))
    assert entry.verdict == "unverified"
    assert entry.summary == (
        "training_args.bin names classes of transformers and Accelerate. "
        "The weights, in model.safetensors, are safe by themselves."
    )


def test_a_whole_pickled_module_is_not_safe_by_itself(tmp_path):
    torch.save(torch.nn.Sequential(torch.nn.Linear(2, 2)), tmp_path / "best.pt")
    [entry] = scan_paths(tmp_path / "best.pt")
    assert entry.summary == "best.pt names classes of PyTorch. The weights are not known to be safe by themselves."


def test_other_findings_are_counted_in_the_summary(tmp_path):
    folder = trainer_checkpoint(tmp_path / "checkpoint-10")
    (folder / "modeling.py").write_text("")
    [entry] = scan_paths(folder)
    assert "and there is 1 other finding." in entry.summary


def test_a_dangerous_model_gets_no_reassuring_summary(tmp_path):
    folder = trainer_checkpoint(tmp_path / "checkpoint-10")
    torch.save(Shell(), folder / "scheduler.pt")
    [entry] = scan_paths(folder)
    assert (entry.verdict, entry.summary) == ("dangerous", None)


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("ultralytics.nn.tasks.DetectionModel", "Ultralytics"),
        ("ultralytics.utils.IterableSimpleNamespace", "Ultralytics"),
        ("ultralytics.nn.modules.head.v10Detect", "Ultralytics"),
        ("ultralytics.nn.tasks.torch_safe_load", None),
        ("ultralytics.utils.Path", None),
        ("transformers.training_args_evil.TrainingArguments", None),
        ("__main__.Net", None),
    ],
)
def test_only_classes_in_the_listed_modules_are_familiar(name, library):
    assert library_of(name) == library
