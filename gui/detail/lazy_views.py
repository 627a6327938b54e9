"""A function for each view, which imports it. The worker calls one when the view's tab is first opened.

Many views import NumPy and pyqtgraph, which would slow the launch and stall the window's thread.
"""

from tensorloupe.engine.api.core import Checkpoint, FactsSection, TextsSection
from tensorloupe.gui.detail.subjects import BytecodeSubject, NodesSubject, SizesSubject, TensorSubject, ValuesSubject
from tensorloupe.gui.detail.view import ViewFactory
from tensorloupe.gui.document import Document


def bytecode() -> ViewFactory[BytecodeSubject]:
    from tensorloupe.gui.detail.bytecode import BytecodeView

    return BytecodeView


def card() -> ViewFactory[Checkpoint]:
    from tensorloupe.gui.detail.card import CardView

    return CardView


def code() -> ViewFactory[TextsSection]:
    from tensorloupe.gui.detail.code import CodeView

    return CodeView


def facts() -> ViewFactory[FactsSection]:
    from tensorloupe.gui.detail.facts import FactsView

    return FactsView


def filters() -> ViewFactory[ValuesSubject]:
    from tensorloupe.gui.detail.filters import FiltersView

    return FiltersView


def health() -> ViewFactory[Document]:
    from tensorloupe.gui.detail.health import HealthView

    return HealthView


def histogram() -> ViewFactory[ValuesSubject]:
    from tensorloupe.gui.detail.histogram import HistogramView

    return HistogramView


def layers() -> ViewFactory[Document]:
    from tensorloupe.gui.detail.layers import StatisticsByLayer

    return StatisticsByLayer


def heat_map() -> ViewFactory[ValuesSubject]:
    from tensorloupe.gui.detail.map import MapView

    return MapView


def metadata() -> ViewFactory[Checkpoint]:
    from tensorloupe.gui.detail.metadata import MetadataView

    return MetadataView


def model_overview() -> ViewFactory[Document]:
    from tensorloupe.gui.detail.model_overview import ModelOverview

    return ModelOverview


def modules() -> ViewFactory[Checkpoint]:
    from tensorloupe.gui.detail.modules import ModulesView

    return ModulesView


def nodes() -> ViewFactory[NodesSubject]:
    from tensorloupe.gui.detail.nodes import NodesView

    return NodesView


def rows() -> ViewFactory[TensorSubject]:
    from tensorloupe.gui.detail.rows import RowsView

    return RowsView


def safety() -> ViewFactory[Document]:
    from tensorloupe.gui.detail.safety import SafetyView

    return SafetyView


def sizes() -> ViewFactory[SizesSubject]:
    from tensorloupe.gui.detail.sizes import SizesView

    return SizesView


def spectrum() -> ViewFactory[TensorSubject]:
    from tensorloupe.gui.detail.spectrum import SpectrumView

    return SpectrumView


def tensor_overview() -> ViewFactory[TensorSubject]:
    from tensorloupe.gui.detail.tensor_overview import TensorOverview

    return TensorOverview


def values() -> ViewFactory[ValuesSubject]:
    from tensorloupe.gui.detail.values import ValuesView

    return ValuesView
