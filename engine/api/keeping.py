"""Keeping a library in order: what wastes space, the remedies, and what fits what."""

from tensorloupe.engine.library.fits import Fits as Fits
from tensorloupe.engine.library.fits import find_fits as find_fits
from tensorloupe.engine.library.remedies import Outcome as Outcome
from tensorloupe.engine.library.remedies import apply_remedies as apply_remedies
from tensorloupe.engine.library.remedies import move_models as move_models
from tensorloupe.engine.library.remedies import pruning as pruning
from tensorloupe.engine.library.remedies import rename_model as rename_model
from tensorloupe.engine.library.remedies import trash_models as trash_models
from tensorloupe.engine.library.waste import Waste as Waste
from tensorloupe.engine.library.waste import find_waste as find_waste
