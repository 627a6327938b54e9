import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from helpers import assert_same, convert, load, refusal

from tensorloupe.engine import TensorloupeError, export_checkpoint, open_checkpoint, remap_checkpoint
from tensorloupe.engine.analysis.health import check_health
from tensorloupe.engine.analysis.statistics import measure
from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.places.disk import DiskFile
from tensorloupe.engine.support.errors import Option

SOUND = torch.arange(4096.0).reshape(64, 64)
HIT = SOUND + 0.5


def flip(path, marker):
    data = bytearray(Path(path).read_bytes())
    data[data.index(marker)] ^= 1
    Path(path).write_bytes(data)


def flip_value(path):
    flip(path, HIT[40].numpy().tobytes())


def torch_zip():
    torch.save({"sound": SOUND, "hit": HIT}, "m.pt")
    flip_value("m.pt")
    return "m.pt"


def view_that_misses_the_bit():
    torch.save({"sound": SOUND, "hit": HIT[:8]}, "m.pt")
    flip_value("m.pt")
    return "m.pt"


def transposed():
    torch.save({"sound": SOUND, "hit": HIT.T}, "m.pt")
    flip_value("m.pt")
    return "m.pt"


def npz():
    np.savez("m.npz", sound=SOUND.numpy(), hit=HIT.numpy())
    flip_value("m.npz")
    return "m.npz"


def deflated():
    """Level 0 deflates into literal blocks, so the flipped bit leaves a stream that still unpacks."""
    with zipfile.ZipFile("m.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for name, tensor in (("sound", SOUND), ("hit", HIT)):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, tensor.numpy())
    flip_value("m.npz")
    return "m.npz"


def distributed():
    with pytest.warns(UserWarning):
        dcp.save({"sound": SOUND, "hit": HIT}, checkpoint_id="m")
    flip_value(next(Path("m").glob("*.distcp")))
    return "m"


def exported_program():
    module = torch.nn.Linear(64, 64)
    module.sound, module.hit = torch.nn.Parameter(SOUND), torch.nn.Parameter(HIT)
    torch.export.save(torch.export.export(module, (SOUND,)), "m.pt2")
    flip_value("m.pt2")
    return "m.pt2"


DAMAGED = [torch_zip, view_that_misses_the_bit, transposed, npz, deflated, distributed, exported_program]


@pytest.mark.parametrize("make", DAMAGED)
def test_a_wrong_checksum_refuses_the_export_unless_it_is_ignored(make):
    checkpoint = open_checkpoint(make())
    with pytest.raises(TensorloupeError, match="the checksum of hit is wrong") as caught:
        export_checkpoint(checkpoint, "out.safetensors")
    assert caught.value.options == (Option("ignore_checksums"),) and not Path("out.safetensors").exists()
    export_checkpoint(checkpoint, "out.safetensors", ignore_checksums=True, verify=True)
    assert torch.equal(load("out.safetensors")["sound"], SOUND)
    assert_same(convert(checkpoint.path, select=["sound"]), {"sound": SOUND})


@pytest.mark.parametrize("make", DAMAGED)
def test_health_names_the_tensors_that_a_wrong_checksum_hits(make):
    health = check_health(open_checkpoint(make()))
    assert [(problem.kind, problem.tensors) for problem in health.problems] == [("corrupt", ("hit",))]
    assert (health.findings[0].kind, health.findings[0].tensor) == ("checksum", "hit")


def test_health_checks_tensors_that_were_measured_before():
    checkpoint = open_checkpoint(torch_zip())
    known = {name: measure(tensor) for name, tensor in checkpoint.tensors.items()}
    assert [problem.tensors for problem in check_health(checkpoint, known).problems] == [("hit",)]


@pytest.mark.parametrize("seed", range(12))
def test_any_flipped_bit_in_a_deflated_stream_is_found_and_spares_the_other_members(seed):
    np.savez_compressed("m.npz", hit=np.arange(200_000.0), sound=SOUND.numpy())
    data, generator = bytearray(Path("m.npz").read_bytes()), random.Random(seed)
    data[generator.randrange(len(data) // 2, len(data) * 3 // 4)] ^= 1 << generator.randrange(8)
    Path("m.npz").write_bytes(data)
    health = check_health(open_checkpoint("m.npz"))
    assert [problem.tensors for problem in health.problems] == [("hit",)]
    assert health.tensors[-1].name == "sound"
    assert "checksum" in refusal(convert, "m.npz")


def test_a_deflated_member_is_checked_by_any_read_even_after_it_was_ignored():
    checkpoint = open_checkpoint(deflated())
    export_checkpoint(checkpoint, "out.safetensors", ignore_checksums=True)
    assert "checksum" in refusal(checkpoint.tensors["hit"].numpy)


def test_a_flipped_bit_in_a_name_is_noticed():
    torch.save({"weight": SOUND}, "m.pt")
    flip("m.pt", b"weight")
    plan = remap_checkpoint(open_checkpoint("m.pt"))
    assert "checksum of data.pkl" in refusal(export_checkpoint, plan, "out.safetensors")
    assert export_checkpoint(plan, "out.safetensors", ignore_checksums=True).tensors == 1


def test_a_file_without_checksums_is_fine():
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": SOUND}, "m.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(convert("m.pt"), {"w": SOUND})
    health = check_health(open_checkpoint("m.pt"))
    assert health.looks_sound and "checksums" not in health.checked


def test_an_export_reads_a_large_member_once(monkeypatch):
    torch.save({"w": torch.rand(5 << 20)}, "m.pt")
    checkpoint, lengths, read_runs = open_checkpoint("m.pt"), [], DiskFile.read_runs

    def counted(file, out, offsets, length):
        lengths.append(len(out))
        read_runs(file, out, offsets, length)

    monkeypatch.setattr(DiskFile, "read_runs", counted)
    export_checkpoint(remap_checkpoint(checkpoint, dtype="float16"), "out.safetensors")
    assert 20 << 20 <= sum(lengths) < (20 << 20) + 4096


@pytest.mark.parametrize("seed", range(20))
def test_ranges_combine_in_any_order_and_with_any_overlap(seed):
    tensors, generator = open_checkpoint(torch_zip()).tensors, random.Random(seed)
    audit = checksums.Audit()
    with audit.watching():
        for _ in range(2 + seed * 2):
            start, end = sorted(generator.sample(range(0, 16385, 1024), 2))
            for tensor in tensors.values():
                tensor.source.read(start, end - start)
    assert audit.mismatches() == {tensors["hit"].source}
