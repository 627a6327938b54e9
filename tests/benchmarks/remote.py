"""Models at an address, on a server of our own that adds 50 ms to each request."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from inputs import FOLDER

sys.path.append(str(Path(__file__).parents[1]))
from file_server import serving

DELAY = 0.05
SERVED = FOLDER / "served"
CLI = Path(sys.executable).with_name("tensorloupe-cli")
SHARDS, LAYERS = 40, 120
GIGABIT = 125_000_000

LIST_WITH_THE_HUB = """
from huggingface_hub import get_safetensors_metadata, hf_hub_url
assert hf_hub_url("me/sharded", "config.json").startswith("http://127.0.0.1:")
get_safetensors_metadata("me/sharded")
"""
DOWNLOAD = """
import os, shutil, sys, urllib.request
with urllib.request.urlopen(sys.argv[1]) as answer, open("out.download", "wb") as file:
    shutil.copyfileobj(answer, file, 1 << 20)
    file.flush()
    os.fsync(file.fileno())
"""


def make():
    """Write 40 shards, and 1 GB of weights as safetensors and as a torch zip."""
    import torch
    from safetensors.torch import save_file

    sharded, files = SERVED / "me/sharded", {}
    sharded.mkdir(parents=True, exist_ok=True)
    for number in range(SHARDS):
        tensors = {f"layers.{number}.{n}.weight": torch.ones(256, 256) for n in range(8)}
        name = f"model-{number + 1:05}-of-{SHARDS:05}.safetensors"
        save_file(tensors, sharded / name)
        files |= dict.fromkeys(tensors, name)
    (sharded / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    (sharded / "config.json").write_text("{}")
    weights = {}
    for n in range(LAYERS):
        weights |= {f"layers.{n}.weight": torch.rand(2048, 1024), f"layers.{n}.bias": torch.rand(2048)}
    save_file(weights, SERVED / "model.safetensors")
    torch.save(weights, SERVED / "model.pt")


def measure(server, command):
    """Seconds, requests and megabytes of one process, which finds nothing in a cache."""
    environment = os.environ | {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(FOLDER / "out.hub"),
        "HF_HUB_CACHE": str(FOLDER / "out.hub/hub"),
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }
    server.requests.clear()
    server.sent = 0
    start = time.perf_counter()
    subprocess.run(command, cwd=FOLDER, env=environment, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    for path in FOLDER.glob("out.*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return seconds, len(server.requests), server.sent / 1e6


def rows(runs):
    """Yield the cells of each job's row."""
    if not (SERVED / "model.pt").exists():
        subprocess.run([sys.executable, __file__], check=True)
    with serving(SERVED, DELAY) as server:
        jobs = [
            ("list 40 shards", 0, [sys.executable, "-c", LIST_WITH_THE_HUB], ["info", "hf://me/sharded"]),
            ("list model.pt", 0, None, ["info", f"{server.url}/model.pt"]),
        ]
        for name in ("model.safetensors", "model.pt"):
            download = [sys.executable, "-c", DOWNLOAD, f"{server.url}/{name}"]
            export = ["convert", f"{server.url}/{name}", "out.safetensors"]
            jobs += [(f"export {name}", 0, download, export), (f"export {name}, 1 Gbit/s", GIGABIT, download, export)]
        for name, server.rate, script, ours in jobs:
            pairs = [(script and measure(server, script), measure(server, [CLI, *ours])) for _ in range(runs)]
            seconds, requests, megabytes = min(own for _, own in pairs)
            theirs = min(other[0] for other, _ in pairs) if script else None
            timing = [f"{theirs:.2f}", f"{seconds:.2f} ({theirs / seconds:.2f}x)"] if theirs else ["", f"{seconds:.2f}"]
            yield name, *timing, str(requests), f"{megabytes:.1f}"


if __name__ == "__main__":
    make()
