"""A function for each workspace but Browse, which imports it. The worker calls one when it is first opened."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorloupe.gui.adapters.baking import BakeWorkspace
    from tensorloupe.gui.adapters.ranks import ExtractWorkspace
    from tensorloupe.gui.compare.workspace import CompareWorkspace
    from tensorloupe.gui.export.workspace import ExportWorkspace
    from tensorloupe.gui.graph.workspace import GraphWorkspace
    from tensorloupe.gui.run.workspace import RunWorkspace


def run() -> "type[RunWorkspace]":
    from tensorloupe.gui.run.workspace import RunWorkspace

    return RunWorkspace


def graph() -> "type[GraphWorkspace]":
    from tensorloupe.gui.graph.workspace import GraphWorkspace

    return GraphWorkspace


def bake() -> "type[BakeWorkspace]":
    from tensorloupe.gui.adapters.baking import BakeWorkspace

    return BakeWorkspace


def extract() -> "type[ExtractWorkspace]":
    from tensorloupe.gui.adapters.ranks import ExtractWorkspace

    return ExtractWorkspace


def compare() -> "type[CompareWorkspace]":
    from tensorloupe.gui.compare.workspace import CompareWorkspace

    return CompareWorkspace


def export() -> "type[ExportWorkspace]":
    from tensorloupe.gui.export.workspace import ExportWorkspace

    return ExportWorkspace
