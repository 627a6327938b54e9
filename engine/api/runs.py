"""Following a training run, and averaging its steps. This module imports NumPy."""

from tensorloupe.engine.combine.averaging import average as average
from tensorloupe.engine.runs.pictures import LayerMap as LayerMap
from tensorloupe.engine.runs.pictures import Measure as Measure
from tensorloupe.engine.runs.pictures import histograms_over_time as histograms_over_time
from tensorloupe.engine.runs.pictures import layer_map as layer_map
from tensorloupe.engine.runs.pictures import layer_of as layer_of
from tensorloupe.engine.runs.tracking import Run as Run
from tensorloupe.engine.runs.tracking import track_run as track_run
from tensorloupe.engine.runs.training_log import Log as Log
