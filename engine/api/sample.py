"""Writing the sample model. This module imports NumPy."""

from tensorloupe.engine.export.sample import write_sample as write_sample
