"""Baking adapters, and making them. This module imports NumPy."""

from tensorloupe.engine.combine.adapter import is_adapter as is_adapter
from tensorloupe.engine.combine.baking import bake as bake
from tensorloupe.engine.combine.decomposition import Decomposition as Decomposition
from tensorloupe.engine.combine.effects import Effect as Effect
from tensorloupe.engine.combine.effects import base_and_adapter as base_and_adapter
from tensorloupe.engine.combine.effects import effect_of as effect_of
from tensorloupe.engine.combine.extracting import decompose as decompose
from tensorloupe.engine.combine.placing import AdapterFit as AdapterFit
from tensorloupe.engine.combine.placing import adapter_fit as adapter_fit
