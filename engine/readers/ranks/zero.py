"""Joining a DeepSpeed ZeRO checkpoint.

Each rank's optimiser file holds its share of the master weights, as nameless flat vectors. The model files give the
names and the shapes, and hold the buffers and the frozen parameters.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sections import Fact
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.containers import zip_archive
from tensorloupe.engine.readers.format import Candidate
from tensorloupe.engine.readers.pickles.contents import Contents
from tensorloupe.engine.readers.pickles.nodes import Call, checked_shape, checked_text, fields
from tensorloupe.engine.readers.ranks import reporting
from tensorloupe.engine.readers.ranks.files import read_each
from tensorloupe.engine.readers.ranks.finding import ZERO_MODEL, ZERO_OPTIMISER
from tensorloupe.engine.readers.registry import read_file
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.errors import Problem, TensorloupeError

Shapes = dict[str, tuple[int, ...]]

_BY_PARAMETER = "fp32_flat_groups"  # In stage 3, each rank has a share of every parameter.
_BY_GROUP = "single_partition_of_fp32_groups"  # In stages 1 and 2, each rank has one stretch of every group.
_ABOUT_PARAMETERS = {"module", "buffer_names", "param_shapes", "shared_params"}
_ABOUT_PARAMETERS |= {"frozen_param_shapes", "frozen_param_fragments"}
_ROUNDED_COPY = "Or open a copy of mp_rank_00_model_states.pt in another folder, for the weights in training precision."
_OWN_CONVERTER = "Convert it with DeepSpeed's ds_to_universal.py, or with the trainer's own converter."


class _File:
    """The top-level entries of one of DeepSpeed's files."""

    def __init__(self, blob: Blob) -> None:
        candidate = Candidate(blob)
        if not candidate.head.startswith(zip_archive.MAGIC):
            read_file(blob)  # This says what the file is, if it is no model at all.
            raise TensorloupeError("this is not a zip archive of torch's.", _OWN_CONVERTER, where=blob.path)
        self.blob = blob
        self.archive = Archive(candidate.parsed(zip_archive.of_candidate))
        self.entries = fields(self.archive.root_node("data.pkl"))
        self.rebuilder = self.archive.rebuilder("data")


class _OptimiserFile(_File):
    """One rank's share of the master weights."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob)
        with damage.parsing(blob, "the optimiser's state"):
            state = fields(self.entries["optimizer_state_dict"])
            if _BY_PARAMETER not in state and _BY_GROUP not in state:
                raise damage.Unsupported("its layout")
            self.is_stage_3 = _BY_PARAMETER in state
            vectors = state[_BY_PARAMETER if self.is_stage_3 else _BY_GROUP]
            self.vectors = [ops.reshape(self.rebuilder.required_tensor(node), [-1]) for node in vectors]
            counts = state["partition_count"]
            (self.world_size,) = checked_shape([max(counts) if type(counts) is list else counts])
            self.paddings = state.get("param_alignment_paddings")
            stage = state.get("zero_stage")
            self.stage = stage.arguments[0] if type(stage) is Call else stage


class _ModelFile(_File):
    """The names and shapes of the parameters, and the tensors that the optimiser does not hold."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob)
        with damage.parsing(blob, "the model's state"):
            groups = self.entries["param_shapes"]
            self.groups = [_shapes(group) for group in (groups if type(groups) is list else [groups])]
            self.frozen_shapes = _shapes(self.entries.get("frozen_param_shapes"))
            self.frozen = self._tensors("frozen_param_fragments")
            self.module = self._tensors("module")
            self.buffers = set(map(checked_text, self.entries.get("buffer_names") or ()))
            self.ties = {name: checked_text(kept) for name, kept in fields(self.entries.get("shared_params")).items()}

    def _tensors(self, key: str) -> dict[str, Tensor]:
        nodes = jobs.paced(fields(self.entries.get(key)).items())
        return {name: tensor for name, node in nodes if (tensor := self.rebuilder.tensor(node))}

    def values(self) -> dict[str, Any]:
        """Return the step, DeepSpeed's settings and whatever else the trainer saved."""
        contents = Contents(self.blob, self.rebuilder)
        for key, node in self.entries.items():
            if key not in _ABOUT_PARAMETERS:
                contents.visit(node, key, key=key)
        return contents.values


def _shapes(node: Any) -> Shapes:
    shapes = {name: checked_shape(shape) for name, shape in fields(node).items()}
    for shape in shapes.values():
        limits.check_elements(shape)
    return shapes


def read(paths: Sequence[Location]) -> Checkpoint:
    """Return the model that the files of one step hold, with its master weights and without the optimiser's moments."""
    folder = paths[0].parent
    model_ranks = {path: int(match[1] or 0) for path in paths if (match := ZERO_MODEL.fullmatch(path.name))}
    optimiser_ranks = {path: int(match[2]) for path in paths if (match := ZERO_OPTIMISER.fullmatch(path.name))}
    if not model_ranks:
        cause = "the file that names the weights is missing. Its name ends in mp_rank_00_model_states.pt."
        raise TensorloupeError(cause, reporting.COLLECT, where=folder)
    files, failures = read_each(paths, lambda blob: (_ModelFile if blob.path in model_ranks else _OptimiserFile)(blob))
    models = [file for file in files.values() if isinstance(file, _ModelFile)]
    optimisers = [file for file in files.values() if isinstance(file, _OptimiserFile)]
    failure_of = {failure.where: failure for failure in failures}
    if not models:
        raise failure_of[str(next(iter(model_ranks)))].as_error()
    model = models[0]
    is_stage_3 = model.blob.path.name.startswith("zero_pp_rank")
    world_size = _world_size(model, optimisers)

    def gap(ranks: dict[Location, int], name_of_rank: str, remedy: str) -> Missing | None:
        """Return why some rank's file of one kind cannot be used, or None if all of them can."""
        absent = {rank: name_of_rank.format(rank) for rank in sorted(set(range(world_size)) - set(ranks.values()))}
        if absent:
            return reporting.absent_ranks(absent, folder, remedy)
        if len(ranks) > world_size or any(file.world_size != world_size for file in optimisers):
            return Missing("its files are from runs of different sizes.", reporting.ONE_SAVE, str(folder))
        return next((failure_of[str(path)] for path in ranks if path not in files), None)

    prefix = "bf16_" if any(path.name.startswith("bf16_") for path in paths) else ""
    remedy = reporting.COLLECT if is_stage_3 else f"{reporting.COLLECT} {_ROUNDED_COPY}"
    optimiser_gap = gap(optimiser_ranks, prefix + "zero_pp_rank_{}_mp_rank_00_optim_states.pt", remedy)
    model_gap = gap(model_ranks, "zero_pp_rank_{}_mp_rank_00_model_states.pt", remedy) if is_stage_3 else None
    with damage.parsing(model.blob, "the list of parameters"):
        parameters = _master_weights(model, optimisers, optimiser_gap)
        parameters |= _frozen_in_pieces(models, model_gap) if is_stage_3 else model.frozen
    tensors = _state_dict(model, parameters, is_stage_3, model_gap)

    problems = [*reporting.lost_values(tensors.values()), *_disagreements(models, folder)]
    if model_gap and not any(damage.missing_part(tensor) == model_gap for tensor in tensors.values()):
        problems.append(Problem(f"{model_gap.cause} The weights do not need that file.", "", model_gap.where))
    for file in files.values():
        problems += [problem for problem in file.archive.problems(list(tensors.values())) if problem.kind != "lost"]
    joined = Checkpoint(
        path=folder, format="torch-zip", tensors=tensors, values=model.values(), problems=tuple(problems)
    )
    stage = 3 if is_stage_3 else next((file.stage for file in optimisers if file.stage in (1, 2)), "1 or 2")
    facts = [Fact("Weights", "The optimiser's master copy"), Fact("Not listed", "The optimiser's moments")]
    return reporting.described(joined, f"DeepSpeed ZeRO {stage}", world_size, facts)


def _world_size(model: _ModelFile, optimisers: list[_OptimiserFile]) -> int:
    stated = optimisers[0].world_size if optimisers else model.entries.get("dp_world_size")
    world_size = stated if type(stated) is int and stated > 0 else 1
    limits.check(model.blob, "run", world_size, limits.RANKS, "ranks")
    return world_size


def _without_values(shapes: Shapes, dtype: str, gap: Missing) -> dict[str, Tensor]:
    return {name: Tensor(name, dtype, shape, gap) for name, shape in shapes.items()}


def _master_weights(model: _ModelFile, ranks: list[_OptimiserFile], gap: Missing | None) -> dict[str, Tensor]:
    """Return the parameters that were trained. They have no values if the ranks' vectors do not fit their shapes."""
    shapes = {name: shape for group in model.groups for name, shape in group.items()}
    if gap is None:
        try:
            return dict(_by_parameter(shapes, ranks) if ranks[0].is_stage_3 else _by_group(model.groups, ranks))
        except ValueError:
            cause = "the ranks' master weights do not fit the model's shapes."
            gap = Missing(cause, f"{reporting.ONE_SAVE} {_OWN_CONVERTER}", str(model.blob.path.parent))
    return _without_values(shapes, "float32", gap)


def _by_parameter(shapes: Shapes, ranks: list[_OptimiserFile]) -> Iterator[tuple[str, Tensor]]:
    """Yield stage 3's parameters, each of which takes the same stretch of every rank's vectors."""
    start = 0
    for name, shape in jobs.paced(shapes.items()):
        share = ceil_div(math.prod(shape), len(ranks))
        shares = [part for rank in ranks for part in _stretch(rank.vectors, start, share)]
        yield name, _shaped(shares or ranks[0].vectors, 0, shape)
        start += share
    if any(sum(vector.count for vector in rank.vectors) != start for rank in ranks):
        raise ValueError("values are left over")


def _by_group(groups: list[Shapes], ranks: list[_OptimiserFile]) -> Iterator[tuple[str, Tensor]]:
    """Yield the parameters of stages 1 and 2, which follow each other in the ranks' joined vectors."""
    vectors_by_group = zip(*(rank.vectors for rank in ranks), strict=True)
    paddings = ranks[0].paddings or [[0] * len(group) for group in groups]
    alignment = 2 * len(ranks)
    for group, vectors, own_paddings in zip(groups, vectors_by_group, paddings, strict=True):
        start = 0
        for (name, shape), padding in jobs.paced(zip(group.items(), own_paddings, strict=True)):
            yield name, _shaped(vectors, start, shape)
            start += math.prod(shape) + checked_shape([padding])[0]
        if ceil_div(start, alignment) != ceil_div(sum(vector.count for vector in vectors), alignment):
            raise ValueError("values are left over")


def _stretch(vectors: Sequence[Tensor], start: int, count: int) -> list[Tensor]:
    """Return the parts of some vectors that hold `count` values from `start` on, when they are laid end to end."""
    parts = []
    for vector in vectors:
        if inside := range(max(0, start), min(vector.count, start + count)):
            parts.append(ops.view(vector, inside.start, (len(inside),), (1,)))
        start -= vector.count
    return parts


def _shaped(vectors: Sequence[Tensor], start: int, shape: tuple[int, ...]) -> Tensor:
    """Return the tensor whose values lie in some vectors from `start` on. Raises `ValueError` if they run out."""
    parts = _stretch(vectors, start, math.prod(shape)) or [ops.view(vectors[0], 0, (0,), (1,))]
    return ops.reshape(ops.concat(parts, 0) if len(parts) > 1 else parts[0], shape)


def _frozen_in_pieces(models: list[_ModelFile], gap: Missing | None) -> dict[str, Tensor]:
    """Return stage 3's frozen parameters, of which each rank's model file holds a share."""
    first = models[0]
    if gap:
        return {name: Tensor(name, first.frozen[name].dtype, shape, gap) for name, shape in first.frozen_shapes.items()}
    return {
        name: _shaped([ops.reshape(model.frozen[name], [-1]) for model in models], 0, shape)
        for name, shape in jobs.paced(first.frozen_shapes.items())
    }


def _state_dict(
    model: _ModelFile, parameters: dict[str, Tensor], is_stage_3: bool, gap: Missing | None
) -> dict[str, Tensor]:
    """Return the module's state dict, in its order, with the joined parameters in place of its own."""
    # Older releases do not list the ties, but before stage 3 tied names share their storage.
    names_by_storage = {own.storage: name for name, own in model.module.items() if name in parameters and own.count}
    cause = "the checkpoint does not hold some parameters, which were frozen or tied."
    not_saved = gap or Missing(cause, "Take those from the model that training started with.", str(model.blob.path))
    tensors = {}
    for name in jobs.paced(dict.fromkeys([*model.module, *parameters, *model.ties])):
        own = model.module.get(name)
        kept = model.ties.get(name) or (names_by_storage.get(own.storage) if own else None)
        if tensor := parameters.get(name) or parameters.get(kept or ""):
            tensors[name] = tensor.named(name)
        elif own:
            is_placeholder = is_stage_3 and not own.count and name not in model.buffers and "_extra_state" not in name
            tensors[name] = structs.replace(own, name=name, source=not_saved if is_placeholder else own.source)
    return tensors


def _disagreements(models: list[_ModelFile], folder: Location) -> Iterator[Problem]:
    """Yield a problem if the model files are not of one step, or are only of a slice of the model."""
    if len({step for model in models if type(step := model.entries.get("global_steps")) is int}) > 1:
        yield Problem("its files are from different steps.", reporting.ONE_SAVE, str(folder), "ambiguous")
    if type(slices := models[0].entries.get("mp_world_size")) is int and slices > 1:
        cause = f"it is one of {slices} slices of the model, whose cuts the files do not describe."
        yield Problem(cause, _OWN_CONVERTER, str(folder), "ambiguous")
