import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from helpers import weights, write_shards

from tensorloupe.engine import TensorloupeError, open_checkpoint
from tensorloupe.engine.locate.searching import locate
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.scan.scanning import try_open


def reports_about(path):
    """Return the error of a file that does not open, or else its problems and the errors of its missing tensors."""
    opened = try_open(locate(DiskPath(path)))
    if isinstance(opened, TensorloupeError):
        return [opened]
    reports = list(opened.problems)
    for tensor in opened.tensors.values():
        if tensor.missing and tensor.nbytes:
            with pytest.raises(TensorloupeError) as raised:
                tensor.sha256()
            reports.append(raised.value)
    return reports


def assert_has_fields(report, name):
    assert name in Path(report.where).parts[-2:]  # The place may be a member of the file.
    assert report.remedy
    assert name not in report.cause and report.remedy not in report.cause


@pytest.mark.parametrize("format", samples.WRITERS)
def test_damage_has_a_place_a_cause_and_a_remedy(format):
    samples.WRITERS[format](Path("sound"))
    sound, chance = Path("sound").read_bytes(), random.Random(0)
    copies = [sound + b"trailing bytes", *(sound[: chance.randrange(len(sound))] for _ in range(12))]
    report_count = 0
    for number, data in enumerate(copies):
        name = f"damaged{number}.bin"
        Path(name).write_bytes(data)
        for report in reports_about(name):
            assert_has_fields(report, name)
            report_count += 1
    assert report_count > 0


def test_a_missing_shard_is_the_place_of_its_problem():
    write_shards("m", weights())
    shard = sorted(Path("m").glob("*.safetensors"))[-1]
    shard.unlink()
    (problem,) = open_checkpoint("m").problems
    assert_has_fields(problem, shard.name)


def test_a_tensor_without_values_says_why_when_it_is_read():
    torch.save({"w": torch.empty(2, device="meta")}, "meta.pt")
    (error,) = reports_about("meta.pt")
    assert_has_fields(error, "meta.pt")
    assert "meta device" in error.cause


def test_an_unreadable_array_keeps_the_remedy_of_its_member():
    np.save("w.npy", np.ones(3))
    with zipfile.ZipFile("m.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.write("w.npy")
    (problem,) = open_checkpoint("m.npz").problems
    assert problem.tensors == ("w",)
    assert "zip it again" in problem.remedy
