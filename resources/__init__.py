"""What Tensorloupe knows and shows, as data: recipes, model signatures, the pickle allowlist and icons."""

from pathlib import Path

FOLDER = Path(__file__).parent
