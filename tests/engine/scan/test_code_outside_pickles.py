"""Places for code that are easy to pass over: a later shard, a YAML tag, a repeated field, a compiled operator."""

import argparse
import collections
import functools
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import torch
import yaml
from helpers import Calls, verdict, weights, write_files

from tensorloupe.engine.readers.common.protobuf import length_delimited as field

MODEL = {"config.json": {}, "model.safetensors": weights()}
SCALAR = "numpy._core.multiarray.scalar"


def found(path):
    result = verdict(path)
    return result.verdict, [finding.name for finding in result.findings]


def test_every_shard_is_inspected():
    for number in (1, 2):
        with h5py.File(f"m-0000{number}-of-00002.h5", "w") as file:
            file[f"w{number}"] = np.ones(3)
            if number == 2:
                file.attrs["model_config"] = '{"class_name": "system", "module": "os"}'
    assert found("m-00001-of-00002.h5") == ("dangerous", ["os.system"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: !new:speechbrain.nnet.Linear\n  n: !ref <b>", ("unverified", ["speechbrain.nnet.Linear"])),
        ("a: !apply:os.system [ls]", ("dangerous", ["os.system"])),
        ("a: !!python/object/apply:os.system [ls]", ("dangerous", ["os.system"])),
        ("a: !!python/tuple [1, 2]\nb: Hello!name:you", ("safe", [])),
        ("# a: !apply:os.system [ls]\nb: '!new:this.Too'", ("safe", [])),
        ("a: !<tag:yaml.org,2002:python/object/apply:os.system> [ls]", ("dangerous", ["os.system"])),
        ("%TAG !p! tag:yaml.org,2002:python/\n---\n!p!object/apply:os.system [ls]", ("dangerous", ["os.system"])),
        ("a: !!python/object/apply:eval [ls]", ("dangerous", ["builtins.eval"])),
        ("a: !!python/module:this ''", ("unverified", ["this"])),
        ("a: !!python/object/apply:os.system [ls]\n---\n[", ("dangerous", ["os.system"])),
        ("a: !!pyth%6Fn/object/apply:os.system [ls]\n---\n[", ("unverified", ["hyperparams.yaml"])),
        ("a: !!python/object/apply:numpy._core.multiarray.scalar {kwds: {}}", ("unverified", [SCALAR])),
    ],
)
def test_tags_in_yaml(text, expected):
    write_files("m", MODEL | {"hyperparams.yaml": text})
    assert found("m") == expected


def test_a_yaml_file_that_is_not_read_to_its_end_is_not_safe():
    write_files("m", MODEL | {"hyperparams.yaml": "# padding\n" * 1_100_000 + "a: !apply:os.system [ls]"})
    assert found("m") == ("unverified", ["hyperparams.yaml"])


@pytest.mark.parametrize(("before", "level", "name"), [(300, "dangerous", "os.system"), (2000, "unverified", "h.yaml")])
def test_a_call_after_many_other_tags_is_found_or_said_to_be_unchecked(before, level, name):
    text = "".join(f"- !new:mine.Class{number}\n" for number in range(before)) + "- !apply:os.system [ls]"
    write_files("m", MODEL | {"h.yaml": text})
    found_level, names = found("m")
    assert (found_level, names[0]) == (level, name)


def test_hyperparameters_that_are_plain_data_are_safe():
    settings = argparse.Namespace(data=Path("a/b"), lr=np.float64(1), mean=np.ones(3), weight=torch.ones(2))
    settings.more = collections.OrderedDict(device=torch.device("cpu"), owner=settings)
    write_files("m", MODEL | {"hparams.yaml": yaml.dump({"hparams": settings})})
    assert found("m") == ("safe", [])


def test_a_partial_in_yaml_is_judged_by_its_function():
    write_files("m", MODEL | {"hparams.yaml": yaml.dump({"optimizer": functools.partial(torch.optim.Adam, lr=1)})})
    assert found("m") == ("unverified", ["torch.optim.adam.Adam"])
    assert "hparams.yaml names classes of" in verdict("m").summary
    Path("m/hparams.yaml").write_text(yaml.dump(functools.partial(eval, "1")), "UTF-16")
    assert found("m")[0] == "dangerous"


def test_of_two_kinds_of_a_core_ml_layer_the_later_counts():
    layer = field(2, b"x") + field(3, b"y") + field(600, b"") + field(500, field(10, b"Mine"))
    Path("m.mlmodel").write_bytes(b"\x08\x01" + field(2, b"") + field(500, field(1, layer)))
    assert found("m.mlmodel") == ("unverified", ["custom layer Mine"])


def test_a_compiled_context_in_onnx():
    node = onnx.helper.make_node("EPContext", ["x"], ["y"], domain="com.microsoft")
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [])), "m.onnx")
    assert found("m.onnx") == ("unverified", ["com.microsoft.EPContext"])


def test_picklescans_opinion_covers_an_archive_in_the_folder():
    write_files("m", MODEL)
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("model.pkl", pickle.dumps({"a": np.ones(2), "b": Calls(os.system, "ls")}))
    shutil.move("other.zip", "m")
    assert "system" in verdict("m").second_opinion
