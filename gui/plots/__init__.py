"""Plots. These modules import pyqtgraph, so the worker imports them, on first need."""
