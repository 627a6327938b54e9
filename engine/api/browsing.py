"""Finding and opening models, and arranging and filtering their tensors."""

from tensorloupe.engine.library import file_versions as file_versions
from tensorloupe.engine.library.stores import existing_stores as existing_stores
from tensorloupe.engine.locate.distinct_names import distinct_names as distinct_names
from tensorloupe.engine.locate.model import LocatedModel as LocatedModel
from tensorloupe.engine.locate.model import display_name as display_name
from tensorloupe.engine.locate.opening import open_checkpoint as open_checkpoint
from tensorloupe.engine.locate.opening import open_model as open_model
from tensorloupe.engine.locate.searching import find_models as find_models
from tensorloupe.engine.probes.traits import files_with_tensors as files_with_tensors
from tensorloupe.engine.probes.traits import has_card_metadata as has_card_metadata
from tensorloupe.engine.probes.traits import has_filters as has_filters
from tensorloupe.engine.probes.traits import source_file_names as source_file_names
from tensorloupe.engine.probes.traits import tied_to as tied_to
from tensorloupe.engine.runs.series import looks_like_run as looks_like_run
from tensorloupe.engine.weights.filtering import matching_rows as matching_rows
from tensorloupe.engine.weights.filtering import narrowed as narrowed
from tensorloupe.engine.weights.recovery import places_of as places_of
from tensorloupe.engine.weights.splits import Split as Split
from tensorloupe.engine.weights.splits import split_of as split_of
from tensorloupe.engine.weights.structure import CONSTANTS as CONSTANTS
from tensorloupe.engine.weights.structure import Branch as Branch
from tensorloupe.engine.weights.structure import build_tree as build_tree
from tensorloupe.engine.weights.structure import in_reading_order as in_reading_order
from tensorloupe.engine.weights.token_tables import is_named_as_token_table as is_named_as_token_table
from tensorloupe.engine.weights.unpacking import unpacked as unpacked
