"""`Checkpoint.state_dict` gives what torch's modules load, and what an export would write."""

from pathlib import Path

import pytest
import torch
from helpers import assert_same, convert, refusal, weights, write_shards
from safetensors.torch import save_file
from samples import WRITERS

from tensorloupe.engine import Rename, open_checkpoint, remap_checkpoint


def tied_network():
    network = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 9))
    network[2].weight = network[0].weight
    return network


def test_a_training_checkpoint_loads_into_its_module_with_ties_shared():
    trained, fresh = tied_network(), tied_network()
    optimiser = torch.optim.Adam(trained.parameters())
    trained(torch.arange(9)).sum().backward()
    optimiser.step()
    torch.save({"state_dict": trained.state_dict(), "optimizer": optimiser.state_dict(), "epoch": 3}, "m.pt")
    state_dict = open_checkpoint("m.pt").state_dict()
    fresh.load_state_dict(state_dict)
    assert_same(fresh.state_dict(), trained.state_dict())
    assert state_dict["0.weight"].data_ptr() == state_dict["2.weight"].data_ptr()


def test_only_ties_are_shared():
    square = torch.arange(9.0).reshape(3, 3)
    saved = {"a": square, "transposed": square.T, "flat": square.view(9), "row": square[0], "copy": square.clone()}
    torch.save(saved, "m.pt")
    state_dict = open_checkpoint("m.pt").state_dict()
    assert_same(state_dict, saved)
    assert state_dict["flat"].data_ptr() == state_dict["a"].data_ptr() != state_dict["copy"].data_ptr()


@pytest.mark.parametrize("name", WRITERS)
def test_it_is_what_an_export_writes(name):
    WRITERS[name](name)
    assert_same(open_checkpoint(name).state_dict(), convert(name))


def test_rival_weights_need_a_root():
    torch.save({"model": weights(0), "ema": weights(1)}, "m.pt")
    checkpoint = open_checkpoint("m.pt")
    assert "--root model or --root ema" in refusal(checkpoint.state_dict)
    assert_same(checkpoint.state_dict("ema"), weights(1))
    assert_same(remap_checkpoint(checkpoint, root=".").state_dict(), convert("m.pt", root="."))


def test_a_remapped_checkpoint_gives_its_new_names_and_dtype():
    save_file(weights(), "m")
    remapped = remap_checkpoint("m", Rename("^", "net."), dtype="bfloat16")
    assert_same(remapped.state_dict(), {f"net.{name}": tensor.bfloat16() for name, tensor in weights().items()})


def test_damage_is_refused():
    write_shards("sharded", weights())
    shard = min(Path("sharded").glob("*.safetensors"))
    shard.unlink()
    assert shard.name in refusal(open_checkpoint("sharded").state_dict)
    torch.save(weights(), "m.pt")
    bias = weights()["head.bias"].numpy().tobytes()
    Path("m.pt").write_bytes(Path("m.pt").read_bytes().replace(bias, bytes(len(bias))))
    assert "checksum of head.bias" in refusal(open_checkpoint("m.pt").state_dict)
