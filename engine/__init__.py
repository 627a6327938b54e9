"""Tensorloupe without a window. docs/python.md describes these names; each is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorloupe.engine.analysis.health import check_health as check_health
    from tensorloupe.engine.analysis.operators import check_operators as check_operators
    from tensorloupe.engine.analysis.rows import row_statistics as row_statistics
    from tensorloupe.engine.analysis.statistics import measure as measure
    from tensorloupe.engine.analysis.tokens import token_rows as token_rows
    from tensorloupe.engine.combine.averaging import average as average
    from tensorloupe.engine.combine.baking import bake as bake
    from tensorloupe.engine.combine.effects import compare as compare
    from tensorloupe.engine.combine.extracting import decompose as decompose
    from tensorloupe.engine.combine.extracting import extract as extract
    from tensorloupe.engine.combine.merging import merge as merge
    from tensorloupe.engine.combine.placing import adapter_fit as adapter_fit
    from tensorloupe.engine.core.checkpoint import Checkpoint as Checkpoint
    from tensorloupe.engine.core.findings import ScanFinding as ScanFinding
    from tensorloupe.engine.core.graph import Graph as Graph
    from tensorloupe.engine.core.graph import Node as Node
    from tensorloupe.engine.core.graph import ValueType as ValueType
    from tensorloupe.engine.core.location import Location as Location
    from tensorloupe.engine.core.sections import Fact as Fact
    from tensorloupe.engine.core.sections import FactsSection as FactsSection
    from tensorloupe.engine.core.sections import Text as Text
    from tensorloupe.engine.core.sections import TextsSection as TextsSection
    from tensorloupe.engine.core.sources.blob import Blob as Blob
    from tensorloupe.engine.core.tensor import Tensor as Tensor
    from tensorloupe.engine.export.batch import export_each as export_each
    from tensorloupe.engine.export.copying import copy_checkpoint as copy_checkpoint
    from tensorloupe.engine.export.costs import cast_costs as cast_costs
    from tensorloupe.engine.export.exporting import export_checkpoint as export_checkpoint
    from tensorloupe.engine.fitting.proposal import require_fit as require_fit
    from tensorloupe.engine.fitting.target import load_target as load_target
    from tensorloupe.engine.graph.choosing import Baseline as Baseline
    from tensorloupe.engine.graph.choosing import colour_by as colour_by
    from tensorloupe.engine.graph.diagram import Diagram as Diagram
    from tensorloupe.engine.graph.drawing import View as View
    from tensorloupe.engine.graph.shading import Shading as Shading
    from tensorloupe.engine.graph.svg import as_svg as as_svg
    from tensorloupe.engine.learn.learning import learn_recipe as learn_recipe
    from tensorloupe.engine.library.duplicates import find_duplicates as find_duplicates
    from tensorloupe.engine.library.hashes import file_hashes as file_hashes
    from tensorloupe.engine.library.survey import scan_paths as scan_paths
    from tensorloupe.engine.library.waste import find_waste as find_waste
    from tensorloupe.engine.locate.opening import open_checkpoint as open_checkpoint
    from tensorloupe.engine.places.tree import file_tree as file_tree
    from tensorloupe.engine.probes.identifying import identify as identify
    from tensorloupe.engine.readers.format import Candidate as Candidate
    from tensorloupe.engine.readers.format import Format as Format
    from tensorloupe.engine.recipes.loading import available_recipes as available_recipes
    from tensorloupe.engine.recipes.loading import load_recipe as load_recipe
    from tensorloupe.engine.recipes.recipe import Rename as Rename
    from tensorloupe.engine.remap.building import CheckpointBuilder as CheckpointBuilder
    from tensorloupe.engine.remap.plan import remap_checkpoint as remap_checkpoint
    from tensorloupe.engine.runs.tracking import track_run as track_run
    from tensorloupe.engine.support.errors import Problem as Problem
    from tensorloupe.engine.support.errors import TensorloupeError as TensorloupeError
    from tensorloupe.engine.support.jobs import Cancelled as Cancelled
    from tensorloupe.engine.support.jobs import Job as Job
    from tensorloupe.engine.weights.splits import split_of as split_of

_HOMES = {
    "Baseline": "graph.choosing",
    "Blob": "core.sources.blob",
    "Cancelled": "support.jobs",
    "Candidate": "readers.format",
    "Checkpoint": "core.checkpoint",
    "CheckpointBuilder": "remap.building",
    "Diagram": "graph.diagram",
    "Fact": "core.sections",
    "FactsSection": "core.sections",
    "Format": "readers.format",
    "Graph": "core.graph",
    "Job": "support.jobs",
    "Location": "core.location",
    "Node": "core.graph",
    "Problem": "support.errors",
    "Rename": "recipes.recipe",
    "ScanFinding": "core.findings",
    "Shading": "graph.shading",
    "Tensor": "core.tensor",
    "TensorloupeError": "support.errors",
    "Text": "core.sections",
    "TextsSection": "core.sections",
    "ValueType": "core.graph",
    "View": "graph.drawing",
    "adapter_fit": "combine.placing",
    "as_svg": "graph.svg",
    "available_recipes": "recipes.loading",
    "average": "combine.averaging",
    "bake": "combine.baking",
    "cast_costs": "export.costs",
    "check_health": "analysis.health",
    "check_operators": "analysis.operators",
    "colour_by": "graph.choosing",
    "compare": "combine.effects",
    "copy_checkpoint": "export.copying",
    "decompose": "combine.extracting",
    "export_checkpoint": "export.exporting",
    "export_each": "export.batch",
    "extract": "combine.extracting",
    "file_hashes": "library.hashes",
    "file_tree": "places.tree",
    "find_duplicates": "library.duplicates",
    "find_waste": "library.waste",
    "identify": "probes.identifying",
    "learn_recipe": "learn.learning",
    "load_recipe": "recipes.loading",
    "load_target": "fitting.target",
    "measure": "analysis.statistics",
    "merge": "combine.merging",
    "open_checkpoint": "locate.opening",
    "remap_checkpoint": "remap.plan",
    "require_fit": "fitting.proposal",
    "row_statistics": "analysis.rows",
    "scan_paths": "library.survey",
    "split_of": "weights.splits",
    "token_rows": "analysis.tokens",
    "track_run": "runs.tracking",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
