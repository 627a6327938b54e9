"""Tensorloupe without a window. docs/python.md describes these names; each is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorloupe.engine.checkpoint import Checkpoint as Checkpoint
    from tensorloupe.engine.errors import TensorloupeError as TensorloupeError
    from tensorloupe.engine.export.batch import export_each as export_each
    from tensorloupe.engine.export.copying import copy_checkpoint as copy_checkpoint
    from tensorloupe.engine.export.exporting import export_checkpoint as export_checkpoint
    from tensorloupe.engine.jobs import Cancelled as Cancelled
    from tensorloupe.engine.jobs import Job as Job
    from tensorloupe.engine.library.entries import scan_paths as scan_paths
    from tensorloupe.engine.operators import check_operators as check_operators
    from tensorloupe.engine.probes.identity import identify as identify
    from tensorloupe.engine.readers.opening import open_checkpoint as open_checkpoint
    from tensorloupe.engine.remap.building import CheckpointBuilder as CheckpointBuilder
    from tensorloupe.engine.remap.plan import Rename as Rename
    from tensorloupe.engine.remap.plan import remap_checkpoint as remap_checkpoint
    from tensorloupe.engine.remap.recipe import available_recipes as available_recipes
    from tensorloupe.engine.remap.recipe import load_recipe as load_recipe
    from tensorloupe.engine.tensor import Tensor as Tensor

_HOMES = {
    "Cancelled": "jobs",
    "Checkpoint": "checkpoint",
    "CheckpointBuilder": "remap.building",
    "Job": "jobs",
    "Rename": "remap.plan",
    "Tensor": "tensor",
    "TensorloupeError": "errors",
    "available_recipes": "remap.recipe",
    "check_operators": "operators",
    "copy_checkpoint": "export.copying",
    "export_checkpoint": "export.exporting",
    "export_each": "export.batch",
    "identify": "probes.identity",
    "load_recipe": "remap.recipe",
    "open_checkpoint": "readers.opening",
    "remap_checkpoint": "remap.plan",
    "scan_paths": "library.entries",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
