import gzip
import io
import os
import pickle
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from helpers import Calls, verdict, weights
from safetensors.torch import save, save_file

from tensorloupe.engine import scan_paths

EVIL = Calls(os.system, "touch ran")


def saved(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members:
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(name, data):
    buffer, info = io.BytesIO(), tarfile.TarInfo(name)
    info.size = len(data)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def as_array(value):
    np.save(buffer := io.BytesIO(), np.array([value], object))
    return buffer.getvalue()


def legacy_with(number):
    parts = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}, {}, [])]
    parts[number] = parts[number][:-1] + pickle.dumps(EVIL, 2)[2:-1] + b"0."
    return b"".join(parts)


GOOD, BAD = pickle.dumps({}, 2), pickle.dumps(EVIL, 2)
HIDDEN = {
    "first of two members": zipped(("m/data.pkl", BAD), ("m/data.pkl", GOOD)),
    "last of two members": zipped(("m/data.pkl", GOOD), ("m/data.pkl", BAD)),
    "another case": zipped(("m/data.pkl", GOOD), ("m/DATA.PKL", BAD)),
    "a member with a harmless name": zipped(("m/data.pkl", GOOD), ("m/notes.txt", BAD)),
    "a member that poses as a storage": zipped(("m/data.pkl", GOOD), ("m/data/0", pickle.dumps(EVIL, 0))),
    "a nested archive": zipped(("a.zip", zipped(("model.pt", saved(EVIL))))),
    "a tar": tarred("model.ckpt", saved(EVIL)),
    "torch's tar": tarred("pickle", BAD),
    "an object array": as_array(EVIL),
    "an object array in an npz": zipped(("a.npy", as_array(EVIL))),
    "a second pickle": GOOD + BAD,
    "bytes handed to torch.load": pickle.dumps(Calls(torch.storage._load_from_bytes, legacy_with(3))),
    "a zip handed to torch.load": pickle.dumps(Calls(torch.storage._load_from_bytes, saved(EVIL))),
    "a pickle before a zip": BAD + saved(weights()),
    "a zip after a zip": saved(weights()) + saved(EVIL),
    "a zip as a tensor's data": save({"x": torch.frombuffer(bytearray(saved(EVIL)), dtype=torch.uint8)}),
    **{f"legacy header {number}": legacy_with(number) for number in range(5)},
}


@pytest.mark.parametrize("place", HIDDEN)
def test_a_call_is_found_in(place):
    Path("m.safetensors").write_bytes(HIDDEN[place])
    assert verdict("m.safetensors").verdict == "dangerous" and not Path("ran").exists()


def test_a_safetensors_file_that_is_also_a_tar():
    tar = tarred("pickle", BAD)
    header = b'{"x":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % ((len(tar) - 100,) * 2)
    data = bytearray((92).to_bytes(8, "little") + header.ljust(92) + tar[100:])
    data[148:156] = b"%06o\0 " % (sum(data[:148]) + 256 + sum(data[156:512]))
    Path("m").write_bytes(data)
    assert (verdict("m").format, verdict("m").verdict) == ("safetensors", "dangerous")


@pytest.mark.parametrize("first", range(0, 256, 8))
def test_no_header_length_makes_a_safetensors_file_look_like_a_pickle(first):
    for length in (0x200 + first, 0x2E00 + first + 3):
        header = b'{"c":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}'.ljust(length)
        Path("m").write_bytes(length.to_bytes(8, "little") + header + b"a\nb\n")
        assert verdict("m").verdict == "safe"


def test_a_call_is_shown_with_where_it_sits():
    torch.save({"hooks": [None, {"on_load": EVIL}]}, "m.pt")
    assert verdict("m.pt").findings[0].where == "m.pt › m/data.pkl › hooks.1.on_load"


def test_code_is_at_best_unverified():
    torch.jit.script(samples.Net()).save("m.pt")
    assert [finding.name for finding in verdict("m.pt").findings] == ["TorchScript code"]
    Path("m").mkdir()
    save_file(weights(), "m/model.safetensors")
    Path("m/config.json").write_text("{}")
    Path("m/modeling.py").write_text("print()")
    assert (verdict("m").verdict, verdict("m").findings[0].name) == ("unverified", "modeling.py")


def test_a_false_alarm_is_overruled_with_the_reason():
    Path("m").write_bytes(b"\x80\x04\x8c\x0bcollections\x8c\x0bOrderedDictK\x010\x93)R.")
    assert verdict("m").verdict == "safe" and "overruled" in verdict("m").second_opinion


INDEX = b'{"weight_map": {"x": "notes.txt"}}'


@pytest.mark.parametrize(
    ("files", "levels"),
    [
        ({"extra.pkl.gz": gzip.compress(BAD)}, ("dangerous", "unverified")),
        ({"extra.joblib": zlib.compress(BAD)}, ("dangerous", "unverified")),
        ({"extra.tar.gz": gzip.compress(tarred("pickle", BAD))}, ("dangerous", "unverified")),
        ({"pytorch_model.bin.index.json": INDEX, "notes.txt": saved(EVIL)}, ("dangerous",)),
        ({"2_Dense/config.json": b"{}", "2_Dense/pytorch_model.bin": saved(EVIL)}, ("dangerous",)),
        ({"config.json": b'{"auto_map": {"AutoModel": "other/repo--code.Net"}}'}, ("unverified",)),
        ({".gitignore": b"cache\nlogs\n.venv\n", "classes.names": b"cat\ndog\n"}, ("safe",)),
    ],
)
def test_the_files_beside_the_weights_count(files, levels):
    for name, data in ({"config.json": b"{}", "model.safetensors": save(weights())} | files).items():
        Path("m", name).parent.mkdir(exist_ok=True)
        Path("m", name).write_bytes(data)
    assert next(scan_paths("m")).verdict in levels


def test_a_loader_that_is_handed_on_is_not_safe():
    Path("m").write_bytes(pickle.dumps(Calls(np.random.RandomState().__reduce__()[0], torch.storage._load_from_bytes)))
    assert verdict("m").verdict != "safe"


def test_a_member_beyond_the_count_that_a_zip_declares():
    np.savez("m.npz", plain=np.ones(2), hidden=np.array([Calls(os.getcwd)], object))
    data = bytearray(Path("m.npz").read_bytes())
    end_record = data.rindex(b"PK\x05\x06")
    data[end_record + 8 : end_record + 12] = b"\1\0\1\0"
    Path("m.npz").write_bytes(data)
    assert "hidden" in np.load("m.npz").files and verdict("m.npz").verdict == "dangerous"
