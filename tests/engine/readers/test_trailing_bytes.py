"""Bytes that belong to nothing are reported in every format, even in those that do not state their size."""

import io
import shutil
import zipfile
from pathlib import Path

import onnx
import pytest
import samples
from helpers import problems, refusal, verdict

from tensorloupe.engine import open_checkpoint

# These are read from their ends, or to their ends, so that they do not open at all.
REFUSED = ("coreml", "tf-graph", "tf-checkpoint")


def append(path, data):
    Path(path).write_bytes(Path(path).read_bytes() + data)


def labels():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return packed.getvalue()


@pytest.mark.parametrize("format", samples.WRITERS)
def test_in_every_format(format):
    samples.WRITERS[format](Path("m"))
    append("m", b"trailing bytes")
    if format in REFUSED:
        assert refusal(open_checkpoint, "m")
    else:
        assert "trailing byte" in problems("m")
    assert verdict("m").verdict != "safe"


@pytest.mark.parametrize("format", ["tflite", "ort", "keras-h5", "torch-tar", "tf-checkpoint"])
def test_a_download_that_was_appended_to_itself(format):
    samples.WRITERS[format](Path("m"))
    append("m", Path("m").read_bytes())
    assert "trailing byte" in problems("m") and verdict("m").verdict == "unverified"


def test_an_onnx_file_that_was_appended_to_itself_has_each_weight_twice():
    Path("m").write_bytes(samples.onnx_model().SerializeToString() * 2)
    assert len(onnx.load("m", "protobuf").graph.initializer) == 2
    assert "more than once" in problems("m")


def test_after_a_program_without_segments():
    samples.put_runtime_data(Path("m.pte"))
    shutil.copyfile(samples.RUNTIMES / "external.pte", "m.pte")
    assert not problems("m.pte")
    append("m.pte", b"more")
    assert "trailing byte" in problems("m.pte")


@pytest.mark.parametrize("format", ["tflite", "ort", "npz", "keras-h5"])
def test_zeros_that_align_a_file_are_no_problem(format):
    samples.WRITERS[format](Path("m"))
    append("m", bytes(100))
    assert not problems("m")


@pytest.mark.parametrize(("before", "after"), [(b"", b""), (b"stray", b""), (b"", b"stray")])
def test_around_the_labels_of_a_tflite_model(before, after):
    samples.WRITERS["tflite"](Path("m"))
    append("m", before + labels() + after)
    assert ("trailing byte" in problems("m")) == bool(before or after)
