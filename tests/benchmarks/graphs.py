"""The models whose first picture is timed, and Netron's time for them: python graphs.py NAME makes one.

Netron is timed by the command in NETRON_TIMER. Given `--runs N MODEL`, it prints a line of JSON for each run, with
`drawn` and `wall_s`.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys

from inputs import FOLDER

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTED = ("llama-torchscript", "llama-dynamo")  # Each is one of torch's exporters. The second needs onnxscript.
NODES = 40_000
PANNED, PANNED_NODES = "llama-flat", 10_000


def model(name):
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        subprocess.run([sys.executable, __file__, name], check=True, stdout=subprocess.DEVNULL)
    return path


def netron_seconds(path, runs):
    if not (timer := os.environ.get("NETRON_TIMER")):
        return None
    lines = subprocess.check_output([*shlex.split(timer), "--runs", str(runs), path], text=True).splitlines()
    return min((run["wall_s"] for run in map(json.loads, lines) if run["drawn"]), default=None)


def export_llama(path, dynamo):
    import torch
    from transformers import LlamaConfig, LlamaModel

    class Hidden(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "vocab_size": 100}
            self.model = LlamaModel(LlamaConfig(**sizes, num_hidden_layers=3, use_cache=False))

        def forward(self, ids):
            return self.model(ids, attention_mask=torch.ones_like(ids)).last_hidden_state

    free = {"dynamic_shapes": [{1: "length"}]} if dynamo else {"dynamic_axes": {"ids": {1: "length"}}}
    example = (torch.randint(100, (2, 7)),)
    torch.onnx.export(Hidden().eval(), example, path, dynamo=dynamo, input_names=["ids"], external_data=False, **free)


def deepen(path, size):
    """Repeat the middle layer of three until the graph is large, since exporting hundreds would take an hour."""
    import onnx

    model = onnx.load(path)
    graph = model.graph
    labels = [
        node.name + "".join(entry.value for entry in node.metadata_props if entry.key == "namespace")
        for node in graph.node
    ]
    places = [place for place, label in enumerate(labels) if "layers.1" in label]
    before, layer, after = graph.node[: places[0]], graph.node[places[0] : places[-1] + 1], graph.node[places[-1] + 1 :]
    entering = next(node.output[0] for node in reversed(before) if node.op_type == "Add")
    leaving, made = layer[-1].output[0], {name for node in layer for name in node.output}
    stated = [value for value in graph.value_info if value.name in made]
    nodes, latest = [*before, *layer], leaving
    for number in range(3, 3 + (size - len(graph.node)) // len(layer)):
        names = {name: f"{name}#{number}" for name in made} | {entering: latest}
        for original in layer:
            node = onnx.NodeProto.FromString(original.SerializeToString())
            node.name = node.name.replace("layers.1", f"layers.{number}") + f"#{number}"
            node.input[:], node.output[:] = (
                [names.get(name, name) for name in side] for side in (node.input, node.output)
            )
            for entry in node.metadata_props:
                entry.value = entry.value.replace("layers.1", f"layers.{number}")
            nodes.append(node)
        graph.value_info.extend(onnx.helper.make_value_info(names[value.name], value.type) for value in stated)
        latest = names[leaving]
    for node in after:
        node.input[:] = [latest if name == leaving else name for name in node.input]
    del graph.node[:]
    graph.node.extend(nodes + after)
    onnx.save(model, path)


if __name__ == "__main__":
    name = sys.argv[1]
    target = FOLDER / f"{name}.onnx"
    if name in PUBLISHED:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download(*PUBLISHED[name]), target)
    else:
        export_llama(target, dynamo=name == "llama-dynamo")
        deepen(target, PANNED_NODES if name == PANNED else NODES)
