import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from helpers import assert_same, convert, problems, refusal, weights, write_shards
from safetensors.torch import save_file

pytestmark = pytest.mark.filterwarnings("ignore")

UNGATHERED = {name: tensor if tensor.dim() == 1 else torch.empty(0) for name, tensor in weights().items()}


def save_npz(tensors, path):
    with Path(path).open("wb") as file:
        np.savez(file, **{name: tensor.numpy() for name, tensor in tensors.items()})


@pytest.mark.parametrize("save", [torch.save, save_file, save_npz, lambda tensors, path: write_shards(path, tensors)])
@pytest.mark.parametrize("root", [None, "."])
def test_empty_weights_refuse_the_export(save, root):
    save(UNGATHERED, "m")
    assert "4 weights are empty" in problems("m")
    assert "empty" in refusal(convert, "m", root=root)
    assert_same(convert("m", select=["bias"]), {"head.bias": UNGATHERED["head.bias"]})


def test_empty_weights_need_not_be_called_weights():
    save_file({"w1": torch.empty(0), "w2": torch.empty(0), "gain": torch.ones(4)}, "m.safetensors")
    assert "empty" in refusal(convert, "m.safetensors")


def test_a_whole_set_beside_an_empty_one_exports():
    torch.save({"model": weights(), "ema": UNGATHERED}, "m.pt")
    assert_same(convert("m.pt", root="model"), weights())


@pytest.mark.parametrize(
    "extra",
    [
        {"unused.weight": torch.empty(0)},
        {f"{n}._extra_state": torch.empty(0, dtype=torch.uint8) for n in range(3)},
        torch.ao.quantization.PerChannelMinMaxObserver().state_dict(),
        {f"{x}.{kind}": torch.empty(shape) for x in "qkv" for kind, shape in (("weight", (0, 8)), ("bias", (0,)))},
    ],
)
def test_tensors_that_are_empty_on_purpose_export(extra):
    torch.save(weights() | extra, "m.pt")
    assert not problems("m.pt")
    assert_same(convert("m.pt"), weights() | extra)


@pytest.mark.parametrize(
    "saved",
    [
        {"_fsdp_wrapped_module._flat_param": torch.ones(9)},
        {"model": {"layers.0.flat_param_0": torch.ones(9)}},
        {"optimizer_state_dict": {"fp32_flat_groups": [torch.ones(9)]}},
        {"optimizer_state_dict": {"single_partition_of_fp32_groups": [torch.ones(9)]}},
        {"module": weights(), "mp_world_size": 2},
    ],
)
@pytest.mark.parametrize("root", [None, "."])
def test_a_ranks_file_is_refused(saved, root):
    torch.save(saved, "mp_rank_00.pt")
    assert "one rank's piece" in refusal(convert, "mp_rank_00.pt", root=root)


def test_a_model_that_was_not_split_exports():
    torch.save({"module": weights(), "mp_world_size": 1, "dp_world_size": 8}, "mp_rank_00.pt")
    assert_same(convert("mp_rank_00.pt"), weights())


def test_safetensors_pieces_are_refused_under_other_names():
    from torch.distributed.checkpoint._consolidate_hf_safetensors import consolidate_safetensors_files

    whole = torch.arange(24.0).reshape(6, 4)
    for folder in ("ranks", "joined"):
        Path(folder).mkdir()
    for rank, piece in enumerate(whole.split(3)):
        path = f"ranks/shard-0000{rank + 1}-model-00001-of-00001.safetensors"
        save_file({"w": piece}, path, {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": [3 * rank, 0]}})})
        shutil.copy(path, "piece.safetensors")
        assert "one rank's piece" in refusal(convert, "piece.safetensors", root=".")
    consolidate_safetensors_files("ranks", "joined", {"w": 1})
    assert_same(convert("joined"), {"w": whole})


def test_what_one_process_wrote_is_whole():
    dcp.save(weights(), storage_writer=dcp.HuggingFaceStorageWriter("m"), no_dist=True)
    assert_same(convert("m"), weights())
    assert not problems("out.safetensors")
