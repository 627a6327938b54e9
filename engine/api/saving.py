"""Writing one file, or a copy of a model, completely or not at all."""

from tensorloupe.engine.export import staging as staging
from tensorloupe.engine.export.copying import Copied as Copied
from tensorloupe.engine.export.copying import copy_checkpoint as copy_checkpoint
