"""`check_programs.py FOLDER` does the main jobs with the programs in a folder: the application's, or a venv's `bin`.

It works in a temporary folder with empty caches, so every kind of helper process has to start. It needs no torch.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import onnx
from safetensors.numpy import load_file, save_file

SCRIPTS = Path(__file__).resolve().parent
PROGRAMS = Path(sys.argv[1]).absolute()
HOMES = ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA", "HF_HOME")
SAMPLES = ("keras3.h5", "keras3.keras", "frozen.pb", "flax.msgpack", "model.tflite", "model.pte", "network.mlmodel")
WEIGHT = np.random.default_rng(0).normal(size=(32, 32)).astype("float32")


def run(program: str, *arguments: str | Path, status: int = 0) -> str:
    done = subprocess.run([PROGRAMS / program, *arguments], capture_output=True, encoding="utf-8", timeout=900)
    if done.returncode != status or "Traceback" in done.stderr:
        sys.exit(f"{program} {' '.join(map(str, arguments))} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout + done.stderr * (status == 2)


def cli(*arguments: str, status: int = 0) -> Any:
    return json.loads(run("tensorloupe-cli", *arguments, "--json", status=status))


class Command:
    """Pickles as a call, which is never run."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.system, ("echo",)


def write_models() -> None:
    """Fill the folder `models` with enough of them for a scan to start its helpers."""
    Path("models").mkdir()
    for name in SAMPLES:
        shutil.copy(next(SCRIPTS.parent.glob(f"tests/data/*/{name}")), "models")
    for number in range(30):
        save_file({"fc.weight": WEIGHT * (1 + number)}, f"models/{number}.safetensors")
    Path("models/bad.pkl").write_bytes(pickle.dumps(Command()))
    graph = onnx.parser.parse_graph("net (float[5, 32] x) => (float[5, 32] y) { h = MatMul(x, w)\ny = Relu(h) }")
    graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(onnx.helper.make_model(graph), "models/net.onnx")
    writer, scheme = gguf.GGUFWriter("models/small.gguf", "llama"), gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("w", gguf.quantize(WEIGHT, scheme), raw_dtype=scheme)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def check_window() -> None:
    """This leaves the sample model in `out`."""
    assert run("tensorloupe", "--version").startswith("tensorloupe ")
    if any(PROGRAMS.glob("tensorloupe-helper*")):
        run("tensorloupe-helper", "-P", "-m", "check_window")
    else:
        run("python", "-P", SCRIPTS / "check_window.py")


def check_library() -> None:
    for _ in ("read", "remembered"):
        verdicts = {Path(row["path"]).name: row["verdict"] for row in cli("scan", "models", status=1)}
        assert verdicts.pop("bad.pkl") == "dangerous"
        assert len(verdicts) == len(os.listdir("models")) - 1 and set(verdicts.values()) <= {"safe", "unverified"}
    for name in SAMPLES:
        assert cli("info", f"models/{name}")["tensors"]


def check_identity() -> None:
    cli("convert", "out", "vit", "--recipe", "vit-libai-to-hf")
    assert "transformers/vit" in cli("info", "vit")["identity"]["architectures"]


def check_values() -> None:
    for name in ("0.safetensors", "small.gguf"):
        assert abs(cli("stats", f"models/{name}")["tensors"][0]["std"] - WEIGHT.std()) < 0.01
    [pair] = cli("diff", "models/0.safetensors", "models/1.safetensors", status=1)["pairs"]
    assert pair["max_abs"] == np.abs(WEIGHT).max()


def check_graph() -> None:
    assert cli("graph", "models/net.onnx", "--output", "net.svg")["values"]["h"]["shape"] == [5, 32]
    assert "Relu" in Path("net.svg").read_text("utf-8")


def check_export() -> None:
    cli("convert", "models/0.safetensors", "half.safetensors", "--dtype", "float16", "--verify")
    assert np.array_equal(load_file("half.safetensors")["fc.weight"], WEIGHT.astype("float16"))


class EmptyHub(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_error(404)

    def log_message(self, *_: object) -> None:
        pass


def check_addresses() -> None:
    with HTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", no_proxy="127.0.0.1")
        assert "no such repository" in run("tensorloupe-cli", "info", "hf://owner/name", status=2)
        server.shutdown()


def check_launcher() -> None:
    if sys.platform == "linux":  # On Windows it would change the user's own menu.
        run("tensorloupe", "--add-launcher")
        assert f'Exec="{PROGRAMS}/' in Path("home/applications/tensorloupe.desktop").read_text("utf-8")


CHECKS = check_window, check_library, check_identity, check_values, check_graph, check_export, check_addresses

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
    os.environ.update(dict.fromkeys(HOMES, os.path.abspath("home")))
    for variable in ("PYTHONPATH", "TENSORLOUPE_KERNEL_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        os.environ.pop(variable, None)
    write_models()
    for check in (*CHECKS, check_launcher):
        check()
        print(f"Checked the {check.__name__.removeprefix('check_')}.", flush=True)
