"""Writing what the ranks of a training run save, all from one process."""

import math
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist


@contextmanager
def as_rank(rank, ranks):
    """Act as one rank of a process group whose collectives do nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
    try:
        yield
    finally:
        dist.destroy_process_group()


def distributed(tensors, mesh_shape, placements):
    """Return this rank's DTensors. `placements` gives those of a tensor, or None if it stays plain."""
    from torch.distributed.tensor import distribute_tensor

    mesh = dist.device_mesh.init_device_mesh("cpu", mesh_shape)
    return {
        name: distribute_tensor(tensor, mesh, own, src_data_rank=None) if (own := placements(tensor)) else tensor
        for name, tensor in tensors.items()
    }


def write_dtensors(pattern, tensors, mesh_shape, placements):
    Path(pattern).parent.mkdir(parents=True, exist_ok=True)
    for rank in range(ranks := math.prod(mesh_shape)):
        with as_rank(rank, ranks):
            torch.save(distributed(tensors, mesh_shape, placements), pattern.format(rank, rank + 1))


def _shares(tensor, ranks, multiple):
    flat = tensor.flatten()
    return torch.nn.functional.pad(flat, (0, -len(flat) % multiple)).chunk(ranks)


def write_zero(folder, trained, stage, ranks, frozen={}, buffers={}, ties={}, step=1):  # noqa: B006
    """Lay weights out as DeepSpeed 0.20 does for a run in bfloat16, without the optimiser's moments."""
    home = Path(folder, f"global_step{step}")
    home.mkdir(parents=True)
    Path(folder, "latest").write_text(home.name)
    parameters = trained | frozen | {name: trained[kept] for name, kept in ties.items()}
    for rank in range(ranks):
        if stage == 3:
            vector = torch.cat([_shares(tensor, ranks, ranks)[rank] for tensor in trained.values()])
            state = {"fp32_flat_groups": [vector], "partition_count": ranks}
        else:
            whole = torch.cat([tensor.flatten() for tensor in trained.values()])
            size = len(_shares(whole, ranks, 2 * ranks)[0])
            vector = whole[rank * size : (rank + 1) * size].clone()
            state = {"single_partition_of_fp32_groups": [vector], "partition_count": [ranks]}
        optimiser = {"optimizer_state_dict": {"zero_stage": stage, **state}}
        torch.save(optimiser, home / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
        model = {
            "module": buffers
            | {name: torch.empty(0) if stage == 3 else t.bfloat16() for name, t in parameters.items()},
            "buffer_names": list(buffers),
            "param_shapes": [{name: tensor.shape for name, tensor in trained.items()}],
            "frozen_param_shapes": {name: tensor.shape for name, tensor in frozen.items()},
            "frozen_param_fragments": {
                name: _shares(tensor, ranks, ranks)[rank] if stage == 3 else tensor for name, tensor in frozen.items()
            },
            "shared_params": {} if rank else ties,
            "global_steps": step,
            "dp_world_size": ranks,
            "mp_world_size": 1,
        }
        if stage == 3 or not rank:
            torch.save(model, home / f"{f'zero_pp_rank_{rank}_' * (stage == 3)}mp_rank_00_model_states.pt")
