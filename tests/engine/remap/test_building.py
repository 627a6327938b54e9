from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from helpers import assert_same, load, randomised, refusal, values, weights
from safetensors.torch import save_file
from torch import nn

from tensorloupe.engine import CheckpointBuilder, export_checkpoint, open_checkpoint


def test_layers_load_back_into_their_model():
    layers = nn.Linear(3, 4), nn.Linear(4, 2, bias=False), nn.Conv2d(2, 3, 2), nn.Embedding(5, 2), nn.ReLU()
    model = randomised(nn.Sequential(*layers, nn.LayerNorm(3), nn.RMSNorm(3), nn.BatchNorm1d(3)))
    builder = CheckpointBuilder()
    for number, layer in enumerate(model):
        builder.push("").push(number).push(" ").add_layer(layer)
    export_checkpoint(builder.build(), "out.safetensors", verify=True)
    assert_same(load("out.safetensors"), model.state_dict())


def test_tensors_of_every_kind():
    save_file(weights(), "m")
    changing, builder = torch.arange(6).reshape(2, 3).bfloat16(), CheckpointBuilder()
    expected = {"a.t": changing.T.clone(), "a.big": torch.tensor([1, 2], dtype=torch.int32), "a.0": torch.tensor(1.0)}
    builder.push("a").extend([("t", changing.T), ("big", np.array([1, 2], ">i4")), ("0", torch.tensor(1.0))])
    builder.push("lazy").extend(open_checkpoint("m").tensors)
    changing.zero_()
    assert_same(values(builder.build()), expected | {f"lazy.{name}": tensor for name, tensor in weights().items()})


def test_a_quantised_layer_is_left_out_and_reported():
    builder, packed = CheckpointBuilder(), nn.Linear(2, 2)
    packed.weight = nn.Parameter(torch.ones(2, 2, dtype=torch.int8), requires_grad=False)
    builder.push("own").add_layer(torch.ao.nn.quantized.Linear(2, 2))
    builder.push("packed").add_layer(packed)
    builder.add("kept", torch.ones(1))
    export = export_checkpoint(builder.build(), "out.safetensors")
    assert load("out.safetensors").keys() == {"kept"} and export.notes == ("Left out 2 quantised layers: own, packed.",)


def test_mistakes_add_nothing():
    builder = CheckpointBuilder()
    builder.push("a").add("b", torch.ones(1))
    assert "a.b is added twice" in refusal(builder.extend, {"c": torch.ones(1), "a.b": torch.ones(1)})
    assert "not a single layer" in refusal(builder.add_layer, nn.MultiheadAttention(4, 2))
    assert "meta" in refusal(builder.add, "c", torch.ones(1, device="meta"))
    assert "list" in refusal(builder.add, "c", [1])
    assert list(builder.build().tensors) == ["a.b"]


def test_threads_share_one_collection():
    builder = CheckpointBuilder()
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(builder.push(n // 2).add, "w", torch.tensor(n // 2)) for n in range(400)]
    assert sum(attempt.exception() is None for attempt in attempts) == 200
    assert_same(values(builder.build()), {f"{n}.w": torch.tensor(n) for n in range(200)})
