import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import refusal, verdict

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.readers.common import limits


def doubled(leaf, times):
    for _ in range(times):
        leaf = [leaf, leaf]
    return leaf


def test_exponentially_shared_containers_open_or_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "TENSORS", 5000)
    Path("plain").write_bytes(pickle.dumps({"w": np.ones(2), "x": doubled(1, 80)}))
    assert list(open_checkpoint("plain").tensors) == ["w"]
    Path("arrays").write_bytes(pickle.dumps(doubled(np.ones(2), 80)))
    assert "5,000 tensors" in refusal(open_checkpoint, "arrays")


def test_nesting():
    Path("m").write_bytes(b"\x80\x02)" + b"\x85" * 50_000 + b".")
    assert "nesting" in refusal(open_checkpoint, "m") and verdict("m").verdict == "unreadable"


def test_opcodes(monkeypatch):
    monkeypatch.setattr(limits, "PICKLE_OPCODES", 1000)
    Path("m").write_bytes(pickle.dumps(list(range(2000))))
    assert "1,000 instructions" in refusal(open_checkpoint, "m")


@pytest.mark.parametrize(
    "head",
    [(200_000_000).to_bytes(8, "little") + b"{", b"GGUF\3\0\0\0" + (1 << 40).to_bytes(8, "little") + bytes(8)],
    ids=["safetensors", "gguf"],
)
def test_a_huge_header_is_not_read(head):
    Path("m").write_bytes(head)
    os.truncate("m", 1 << 20)
    assert "no real model needs" in refusal(open_checkpoint, "m")
