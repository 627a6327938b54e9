import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from helpers import Calls, assert_same, convert, problems, read, refusal, verdict, weights, write_files, write_model
from rank_files import as_rank, distributed, write_dtensors, write_zero
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from tensorloupe.engine import open_checkpoint, remap_checkpoint, scan_paths

pytestmark = pytest.mark.filterwarnings("ignore")

EXTRAS = {
    "frozen": {"position.weight": torch.arange(35.0).reshape(5, 7).bfloat16()},
    "buffers": {"seen": torch.tensor(3)},
    "ties": {"head.weight": "embed.weight"},
}
WHOLE = weights() | EXTRAS["frozen"] | EXTRAS["buffers"] | {"head.weight": weights()["embed.weight"]}


def by_rows(tensor):
    return [Shard(0)] if tensor.dim() else None


def found_in(folder):
    return [Path(result.path).as_posix() for result in scan_paths(folder)]


@pytest.mark.parametrize("stage", [1, 2, 3])
@pytest.mark.parametrize("ranks", [1, 3, 11])
def test_zero_opens_by_any_of_its_paths(stage, ranks):
    write_zero("runs/a", weights(), stage, ranks, **EXTRAS)
    files = sorted(Path("runs/a/global_step1").iterdir())
    for path in ("runs/a", "runs/a/global_step1", files[0], files[-1]):
        assert_same(read(path), WHOLE)
        assert not problems(path)
    assert_same(convert("runs/a"), WHOLE)
    assert open_checkpoint("runs/a").details == {"saved_by": f"DeepSpeed ZeRO {stage}", "ranks": ranks}
    assert found_in("runs") == ["runs/a"]


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize("rank", [0, 2])
def test_a_missing_zero_rank_is_named(stage, rank):
    write_zero("run", weights(), stage, 3, **EXTRAS)
    os.remove(f"run/global_step1/{(name := f'bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt')}")
    assert f"rank {rank} is missing ({name})" in refusal(convert, "run")
    assert open_checkpoint("run").tensors["embed.weight"].shape == (12, 8)
    assert_same(convert("run", select=["seen"]), EXTRAS["buffers"])


def test_zero_needs_the_model_files_that_hold_frozen_shares_or_ties():
    write_zero("frozen", weights(), 3, 2, **EXTRAS)
    write_zero("tied", weights(), 3, 2, ties=EXTRAS["ties"])
    for folder, rank in (("frozen", 1), ("tied", 0)):
        os.remove(f"{folder}/global_step1/zero_pp_rank_{rank}_mp_rank_00_model_states.pt")
        assert f"rank {rank} is missing" in refusal(convert, folder)


def test_zero_files_of_another_save_are_refused():
    write_zero("other", weights(), 3, 3, step=2)
    for name, cause in (
        ("bf16_zero_pp_rank_1_mp_rank_00_optim", "sizes"),
        ("zero_pp_rank_1_mp_rank_00_model", "steps"),
    ):
        write_zero(cause, weights(), 3, 2)
        shutil.copy(f"other/global_step2/{name}_states.pt", f"{cause}/global_step1")
        assert f"different {cause}" in refusal(convert, cause)


def test_each_step_is_a_model_and_gathered_weights_come_first():
    for step in (1, 2):
        write_zero("runs/own", weights(step), 3, 2, step=step)
    write_zero("runs/trainer", weights(), 3, 2)
    write_model("runs/trainer", seed=5)
    assert found_in("runs") == ["runs/own", "runs/own/global_step1", "runs/trainer"]
    assert_same(read("runs/own"), weights(2))
    assert_same(read("runs/trainer"), weights(5))
    assert_same(read("runs/trainer/global_step1"), weights())


def test_a_folder_export_carries_the_config_and_the_tokenizer():
    write_zero("run", weights(), 3, 2)
    write_files("run", {"config.json": {"hidden_size": 8}, "tokenizer.json": {}})
    assert_same(convert("run/global_step1", target="out"), weights())
    assert {path.name for path in Path("out").iterdir()} == {"config.json", "tokenizer.json", "model.safetensors"}


@pytest.mark.parametrize(
    ("mesh", "placements"),
    [
        ((5,), by_rows),
        ((3,), lambda tensor: [Shard(tensor.dim() - 1)] if tensor.dim() else None),
        ((2, 2), lambda tensor: [Replicate(), Shard(0) if tensor.dim() else Replicate()]),
        ((2, 3), lambda tensor: [Shard(0), Shard(tensor.dim() - 1)] if tensor.dim() else None),
        ((2, 2), lambda tensor: [_StridedShard(0, split_factor=2), Shard(0)] if tensor.dim() else None),
        ((2, 1, 2), lambda tensor: [Shard(0)] * 3 if tensor.dim() else None),
    ],
)
def test_dtensors_join_on_any_mesh(mesh, placements):
    write_dtensors("runs/a/model_rank_{0}.pt", WHOLE, mesh, placements)
    assert_same(convert("runs/a"), WHOLE)
    assert_same(read("runs/a/model_rank_1.pt"), WHOLE)
    assert not problems("runs/a")
    assert found_in("runs") == ["runs/a"]


@pytest.mark.parametrize(
    "pattern", ["step1-{0}.pt", "{0:03}_of_3.pth", "part-{1:05}-of-00003.bin", "RANK{1}_step_0.pt"]
)
def test_ranks_are_found_under_any_names(pattern):
    write_dtensors(f"m/{pattern}", WHOLE, (3,), by_rows)
    assert_same(convert("m"), WHOLE)
    assert len(found_in("m")) == 1
    os.remove("m/" + pattern.format(2, 3))
    assert f"rank 2 is missing ({pattern.format(2, 3)})" in refusal(convert, "m")


def test_numbered_files_that_are_not_ranks_stay_apart():
    write_files("m", {f"lora_rank{rank}.pt": weights(rank) for rank in (1, 2)})
    for epoch in (0, 1):
        write_dtensors(f"m/epoch{epoch}.pt", weights(epoch), (1,), by_rows)
    assert len(found_in("m")) == 4
    assert_same(convert("m/epoch1.pt"), weights(1))


def test_a_replica_stands_in_for_a_missing_rank():
    write_dtensors("m/rank{0}.pt", weights(), (2, 2), lambda _: [Replicate(), Shard(0)])
    os.remove("m/rank0.pt")
    assert "rank 0 is missing" in problems("m")
    assert_same(convert("m"), weights())
    Path("m/rank2.pt").write_bytes(b"")
    assert "rank2.pt" in refusal(convert, "m")


def test_copies_that_differ_and_partial_sums_are_refused():
    for rank in range(2):
        with as_rank(rank, 2):
            spread = distributed(weights(), (2,), by_rows)
            partial = DTensor.from_local(torch.ones(3), spread["head.bias"].device_mesh, [Partial()])
            write_files("own", {f"rank{rank}.pt": spread | {"expert.weight": torch.full((2, 2), rank + 1.0)}})
            write_files("sum", {f"rank{rank}.pt": spread | {"gain": partial}})
    assert "different values for the same part of expert.weight" in refusal(convert, "own")
    assert "Partial" in refusal(convert, "sum")


def test_sharded_tensors_join():
    from torch.distributed._shard import sharded_tensor

    whole = weights()["embed.weight"]
    places = [sharded_tensor.ShardMetadata([6 * rank, 0], [6, 8], f"rank:{rank}/cpu") for rank in range(2)]
    metadata = sharded_tensor.ShardedTensorMetadata(places, whole.shape)
    for rank, place in enumerate(places):
        with as_rank(rank, 2):
            shard = sharded_tensor.Shard(whole[6 * rank : 6 * rank + 6], place)
            tensor = sharded_tensor.ShardedTensor._init_from_local_shards_and_global_metadata([shard], metadata)
            write_files("m", {f"{rank}.pt": {"model": {"embed.weight": tensor}}})
    assert_same(convert("m"), {"embed.weight": whole})
    os.remove("m/1.pt")
    assert "no file was found for rank 1" in refusal(convert, "m")


@pytest.mark.parametrize("last", ["m/rank1.pt", "run/global_step1/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"])
def test_the_scan_covers_every_rank(last):
    write_dtensors("m/rank{0}.pt", weights(), (2,), by_rows)
    write_files("m", {"other.safetensors": weights()})
    write_zero("run", weights(), 3, 2)
    torch.save(Calls(os.system, "echo"), last)
    assert verdict(last.replace("rank1", "rank0").replace("rank_1", "rank_0")).verdict == "dangerous"


def test_a_distributed_checkpoint_of_safetensors_joins():
    writer = dcp.FileSystemWriter("m", serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS)
    dcp.save(weights() | {"epoch": 7}, storage_writer=writer, no_dist=True)
    assert_same(convert("m"), weights())
    assert (open_checkpoint("m").values, verdict("m").verdict) == ({"epoch": 7}, "safe")
    os.remove("m/__0_0.distcp")
    assert "__0_0.distcp: this rank's file is missing" in refusal(convert, "m")


def write_pieces(tensors, ranks):
    """Write each tensor to a part of its own, as `HuggingFaceStorageWriter(save_distributed=True)` can."""
    Path("m").mkdir()
    for part, (name, tensor) in enumerate(tensors.items(), 1):
        pieces = tensor.chunk(ranks)
        for rank, piece in enumerate(pieces):
            places = json.dumps({name: {"saved_offsets": [rank * len(pieces[0]), 0]}})
            path = f"m/shard-{rank + 1:05}-model-{part:05}-of-{len(tensors):05}.safetensors"
            save_file({name: piece}, path, {"DCP_SHARDING_INFO": places})


EVEN = {"embed.weight": weights()["embed.weight"], "fc.weight": torch.arange(48.0).reshape(6, 8)}


def test_an_uneven_last_piece_shows_that_no_rank_is_missing():
    write_pieces(tensors := {"fc.weight": weights()["layers.0.fc.weight"]}, 3)
    assert not problems("m")
    assert_same(convert("m/shard-00002-model-00001-of-00001.safetensors"), tensors)


def test_the_last_rank_is_checked_against_the_config_or_said_to_be_unchecked():
    write_pieces(EVEN, 3)
    assert "could not be checked" in problems("m")
    assert "could not be checked" in " ".join(remap_checkpoint("m").notes)
    write_files("m", {"config.json": {"vocab_size": 12}})
    assert not problems("m")
    assert_same(convert("m"), EVEN)
    for path in Path("m").glob("shard-00003-*"):
        path.unlink()
    assert "rank 2 is missing" in refusal(convert, "m")


@pytest.mark.parametrize("lost", ["00001-model-00001", "00002-model-*", "00003-model-00002", "*-model-00002"])
def test_a_missing_file_of_pieces_is_named(lost):
    write_pieces(EVEN, 3)
    paths = sorted(Path("m").glob(f"shard-{lost}-of-*"))
    for path in paths:
        path.unlink()
    assert paths[0].name in refusal(convert, "m") or paths[-1].name in refusal(convert, "m")
