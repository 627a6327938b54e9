"""What is known of models without measuring their values: verdicts, identities, cards, sizes and hashes."""

from tensorloupe.engine.analysis.treemap import TreemapTile as TreemapTile
from tensorloupe.engine.analysis.treemap import tiles as tiles
from tensorloupe.engine.core.findings import ScanFinding as ScanFinding
from tensorloupe.engine.library.duplicates import find_duplicates as find_duplicates
from tensorloupe.engine.library.entries import LibraryEntry as LibraryEntry
from tensorloupe.engine.library.entries import describe as describe
from tensorloupe.engine.library.entries import total_size as total_size
from tensorloupe.engine.library.hashes import file_hashes as file_hashes
from tensorloupe.engine.library.listing import FIELDS as FIELDS
from tensorloupe.engine.library.listing import serialise as serialise
from tensorloupe.engine.library.listing import word_matches as word_matches
from tensorloupe.engine.library.survey import describe_all as describe_all
from tensorloupe.engine.probes.adapters import AdapterModule as AdapterModule
from tensorloupe.engine.probes.card import Card as Card
from tensorloupe.engine.probes.card import read_card as read_card
from tensorloupe.engine.probes.identity import ALGORITHM_TITLES as ALGORITHM_TITLES
from tensorloupe.engine.probes.identity import adapter_modules as adapter_modules
from tensorloupe.engine.probes.identity import identify as identify
from tensorloupe.engine.probes.model_size import count as count
from tensorloupe.engine.probes.summary import headline as headline
from tensorloupe.engine.probes.summary import identity_rows as identity_rows
from tensorloupe.engine.readers.common.json_files import json_inside as json_inside
from tensorloupe.engine.scan.verdict import MEANINGS as MEANINGS
