import argparse
import collections
import functools
import os
import pathlib
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Calls, assert_same, convert, verdict, weights, write_model
from safetensors.torch import save_file


def with_pickle(data):
    with zipfile.ZipFile("m.pt", "w") as archive:
        archive.writestr("m/data.pkl", data)
    return verdict("m.pt")


@pytest.mark.parametrize("protocol", [2, 4])
def test_ordinary_things_are_safe(protocol):
    saved = {
        "state_dict": torch.nn.BatchNorm1d(2).state_dict(),
        "args": argparse.Namespace(out=pathlib.PurePosixPath("a"), unknown_tokens={"x"}),
        "numpy": (np.float32(1), np.random.get_state(), np.ones(3)),
        "torch": (torch.float16, torch.device("cpu"), torch.Size([1]), torch.ones(1).to(torch.float8_e5m2)),
        "buffer": torch.nn.Buffer(torch.ones(1)),
        "random": (np.random.RandomState(0), np.random.default_rng(0), torch.Generator(), uuid.UUID(int=1)),
        "counts": collections.defaultdict(int, a=1),
    }
    torch.save(saved, "m.pt", pickle_protocol=protocol)
    assert verdict("m.pt").findings == ()


def test_a_dangerous_call_is_shown_and_not_run():
    torch.save({"state_dict": weights(), "x": Calls(os.system, "touch ran")}, "m.ckpt")
    result = verdict("m.ckpt")
    assert result.verdict == "dangerous" and result.findings[0].call.endswith("system('touch ran')")
    assert_same(convert("m.ckpt"), weights())
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (functools.partial(collections.OrderedDict), "safe"),
        (functools.partial(torch.nn.LayerNorm, eps=1e-6), "unverified"),
        (functools.partial(os.system, "x"), "dangerous"),
        (functools.partial(getattr, 1), "dangerous"),
        (Calls(getattr, torch.nn.Linear, "forward"), "unverified"),
        (Calls(getattr, collections.OrderedDict, "__subclasses__"), "dangerous"),
        (Calls(eval, "1"), "dangerous"),
        (collections.defaultdict(getattr), "dangerous"),
    ],
)
def test_getattr_and_partial_are_judged_by_their_arguments(value, expected):
    torch.save({"x": value}, "m.pt")
    assert verdict("m.pt").verdict == expected


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"cos\nsystem\n(S'x'\ntR0N.", "dangerous"),  # its result is thrown away
        (b"(S'x'\nios\nsystem\n.", "dangerous"),
        (b"cos\nsystem\n(S'x'\ntR\xff", "dangerous"),  # before a broken ending
        (b"\x80\x04\x8c\x05torch\x8c\x17serialization.os.system\x93.", "dangerous"),
        (b"\x80\x04\x8c\x02os\x94\x8c\x06system\x9400h\x00h\x01\x93.", "dangerous"),  # through the memo
        (b"\x80\x04K\x01K\x02\x93.", "unreadable"),
        (b"ccollections\nOrderedDict.fromkeys\n.", "unverified"),
        (b"cmy\nunknown_thing\n.", "unverified"),
        (b"cnumpy\nndarray\n(K\x01S'O'\ntR.", "unverified"),
        (b"c_codecs\nencode\n(S'x'\nS'idna'\ntR.", "unverified"),
        (b"ctorch._utils\n_rebuild_tensor_v2\n}b.", "unverified"),  # sets attributes on the function
        (b"ctorch\nSize\n)RK\x00K\x00s.", "unverified"),
        (b"ctorch._tensor\n_rebuild_from_type_v2\n(cnumpy\nndarray\nctorch\nTensor\n)}tR0N.", "unverified"),
        (b"\x82\x01.", "unverified"),
        (b"]K\x01", "unreadable"),
    ],
)
def test_hand_made_pickles(data, expected):
    assert with_pickle(data).verdict == expected


def test_each_unknown_class_is_named():
    result = with_pickle(b"(cmine\nCallback\n)\x81c__builtin__\ngetattr\n(cmine\nOuter\nS'Inner'\ntRl.")
    assert result.verdict == "unverified"
    assert {finding.name for finding in result.findings} == {"mine.Callback", "mine.Outer", "mine.Outer.Inner"}


def test_a_folder_is_as_bad_as_its_side_files():
    Path("m").mkdir()
    save_file(weights(), "m/model.safetensors")
    Path("m/config.json").write_text("{}")
    Path("m/labels.txt").write_text("cat\ndog\n")
    assert verdict("m").verdict == "safe"
    torch.save(Calls(os.system, "x"), "m/training_args.bin")
    assert verdict("m").verdict == "dangerous" and "training_args.bin" in verdict("m").findings[0].where


@pytest.mark.parametrize("content", [b"", b"no model\n", b"PK\x03\x04junk"])
def test_what_cannot_be_read_is_never_safe(content):
    Path("m.pt").write_bytes(content)
    assert verdict("m.pt").verdict == "unreadable"


def test_what_is_not_inspected_is_named_from_the_models_folder():
    write_model("m", {"projector/tf_model.h5": b"\x89HDF\r\n\x1a\n", "tf_model.h5": b"\x89HDF\r\n\x1a\n"})
    assert sorted(verdict("m").not_inspected) == ["projector/tf_model.h5", "tf_model.h5"]
