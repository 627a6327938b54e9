"""Weights that distributed training saved without gathering them: empty placeholders, and one rank's pieces."""

import re
from collections.abc import Collection, Iterable

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor, is_matrix
from tensorloupe.engine.readers.common.damage import GATHER, MALFORMED
from tensorloupe.engine.readers.common.tiling import SHARDING_KEY, RankPiece, corners_of
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import plural, some

_AS_SAVED = "Open the folder that holds every rank's files, under the names that they were saved with."
_BY_NUMBER = "Put every rank's file in one folder, under names that differ only in the number: rank0.pt, rank1.pt."
_OWN_CONVERTER = "Merge the ranks with the trainer's own converter."
_WHOLE_STEP = f"{_AS_SAVED} If the model itself was split as well, merge it with the trainer's own converter."

# Modules keep these empty on purpose, such as a quantisation observer that has seen no data.
_EMPTY_BY_DESIGN = r"(min|max)_vals?$|_extra_state$|dummy|_float_tensor$|cache"
_ZERO_PARTITIONS = {"single_partition_of_fp32_groups", "fp32_flat_groups", "local_sub_partitions_of_fp32_groups"}
_FLAT_PARAMETER = r"(^|[._])flat_param(_[0-9]+)?$|_FSDP_SHARD_SEPARATOR_"
# DeepSpeed and Megatron record here over how many ranks the model itself was split.
_MODEL_PARALLEL_SIZES = ("mp_world_size", "args.tensor_model_parallel_size", "args.pipeline_model_parallel_size")
_WRITTEN_BY_ONE_PROCESS = r"model-[0-9]+-of-[0-9]+\.safetensors"


def ungathered_problems(checkpoint: Checkpoint) -> list[Problem]:
    """Return a problem for each way in which a checkpoint holds less than its whole weights.

    Args:
        checkpoint: A model with all of its shards.

    Returns:
        Problems of the kind `lost`, which refuse an export of the tensors that they name.
    """
    if checkpoint.read_graph or checkpoint.components:
        # Empty constants are ordinary in a graph, and each component of a pipeline has been checked by itself.
        return []
    problems = []
    if empty := _empty_weights(checkpoint.tensors.values()):
        cause = (
            f"{plural(len(empty), 'weight')} are empty ({some(empty)}), as when ZeRO-3 or FSDP saves a model without "
            "gathering it. Their values are not in this file."
        )
        remedy = "Open the folder of the ranks' own files, such as global_step100, or save a full state dict."
        problems.append(Problem(cause, remedy, str(checkpoint.path), kind="lost", tensors=tuple(empty)))
    pieces = _distributed_tensors(checkpoint)
    for names, writer, remedy in (
        (list(pieces), _whose(pieces.values()), _BY_NUMBER),
        (_flat_parameters(checkpoint), "FSDP flat parameters, which have lost their names and shapes", GATHER),
        (_zero_partitions(checkpoint), "DeepSpeed ZeRO partitions", _WHOLE_STEP),
        (_model_parallel_slices(checkpoint), "model parallelism, whose cuts the files do not describe", _OWN_CONVERTER),
        (_safetensors_pieces(checkpoint), "torch.distributed.checkpoint", _AS_SAVED),
    ):
        if names:
            cause = f"it holds only one rank's piece of {some(names)} ({writer})."
            problems.append(Problem(cause, remedy, str(checkpoint.path), kind="lost", tensors=tuple(names)))
    return problems


def _empty_weights(tensors: Collection[Tensor]) -> list[str]:
    """Return the names of the placeholders that stand for weights. A lone empty tensor is not one."""
    empty = [
        tensor.name
        for tensor in tensors
        if tensor.shape == (0,)
        and tensor.role == "weight"
        and (tensor.name.endswith("weight") or _may_be_parameter(tensor))
    ]
    if len(empty) < 2:
        return []
    named_as_weights = sum(name.endswith("weight") for name in empty)
    if named_as_weights > 1 or not any(map(is_matrix, tensors)):
        return empty
    return []


def _may_be_parameter(tensor: Tensor) -> bool:
    return DTYPES[tensor.dtype].kind == "float" and not re.search(_EMPTY_BY_DESIGN, tensor.name)


def _distributed_tensors(checkpoint: Checkpoint) -> dict[str, RankPiece]:
    tensors = checkpoint.tensors.values()
    return {tensor.name: tensor.source for tensor in tensors if type(tensor.source) is RankPiece}


def _whose(pieces: Iterable[RankPiece]) -> str:
    """Return words for the rank that saved some pieces, and for the ranks whose files were not found."""
    piece = next((piece for piece in pieces if piece.rank is not None), None)
    if piece is None:
        return "DTensor or ShardedTensor"
    others = [str(rank) for rank in range(piece.world_size) if rank != piece.rank]
    return f"it is rank {piece.rank} of {piece.world_size}, and no file was found for rank {some(others, 8)}"


def _flat_parameters(checkpoint: Checkpoint) -> list[str]:
    # Two substring tests are far quicker than the pattern on every name.
    all_names = " ".join(checkpoint.tensors)
    if "flat_param" not in all_names and "_FSDP_" not in all_names:
        return []
    return [name for name in jobs.paced(checkpoint.tensors) if re.search(_FLAT_PARAMETER, name)]


def _zero_partitions(checkpoint: Checkpoint) -> list[str]:
    """Return every name in a ZeRO rank's optimiser file, since its moments are partitioned like its weights."""
    containers = {tensor.path for tensor in checkpoint.tensors.values() if tensor.path}
    if all(_ZERO_PARTITIONS.isdisjoint(path) for path in containers):
        return []
    return list(checkpoint.tensors)


def _model_parallel_slices(checkpoint: Checkpoint) -> list[str]:
    # Megatron's converters keep the arguments of the training run, so only a rank's own file name confirms them.
    path = checkpoint.path.normalised()
    if not any(name.startswith(("mp_rank_", "zero_pp_rank_")) for name in (path.name, path.parent.name)):
        return []
    sizes = [checkpoint.values.get(key) for key in _MODEL_PARALLEL_SIZES]
    if any(type(size) is int and size > 1 for size in sizes):
        return list(checkpoint.tensors)
    return []


def _safetensors_pieces(checkpoint: Checkpoint) -> list[str]:
    """Return every name in a rank's safetensors file, whose header does not say how large the whole tensors are."""
    if SHARDING_KEY not in checkpoint.metadata:
        return []
    try:
        corners = corners_of(checkpoint.metadata)
    except MALFORMED:
        return list(checkpoint.tensors)
    # The first rank's pieces start at zero as whole tensors do, so only the writer's file names tell them apart.
    starts_at_zero = not any(map(any, corners.values()))
    if starts_at_zero and any(re.fullmatch(_WRITTEN_BY_ONE_PROCESS, file.name) for file in checkpoint.files):
        return []
    return list(checkpoint.tensors)
