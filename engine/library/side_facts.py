"""What a model's side files say about it. They are anyone's words, so they never decide a verdict or an identity."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.locate import companions
from tensorloupe.engine.readers.common.json_files import read_json
from tensorloupe.engine.support.errors import TensorloupeError

RECORD_BYTES = 4 << 20
PICTURE_BYTES = 32 << 20
LONGEST_TEXT = 1000
MOST_TRIGGERS = 50
# Where Civitai, the AUTOMATIC1111 web UI, Stability Matrix and ComfyUI's LoRA manager keep each fact.
_NAME_KEYS = ("model.name", "ModelName", "model_name")
_TRIGGER_KEYS = ("activation text", "trainedWords", "TrainedWords", "civitai.trainedWords")
_BASE_KEYS = ("baseModel", "BaseModel", "base_model", "sd version")


class SideFacts(Struct, frozen=True):
    """The name, the trigger phrases, the base model and the picture that a model's side files give."""

    name: str = ""
    triggers: tuple[str, ...] = ()
    base: str = ""
    picture: Location | None = None
    files: tuple[Location, ...] = ()
    unread: tuple[str, ...] = ()  # The names of the records that are damaged or too large.


def read_side_facts(model: Location, files: Sequence[Location]) -> SideFacts:
    """Return what a model file's side files say."""
    by_ending = {file.name.removeprefix(model.stem): file for file in files}
    records, unread = [], []
    for file in filter(None, map(by_ending.get, companions.RECORDS)):
        try:
            records.append(read_json(file.open_blob(), RECORD_BYTES))
        except TensorloupeError:
            unread.append(file.name)
    return SideFacts(
        name=next(iter(_first_texts(records, _NAME_KEYS)), ""),
        triggers=_first_texts(records, _TRIGGER_KEYS),
        base=next(iter(_first_texts(records, _BASE_KEYS)), ""),
        picture=next(filter(None, map(by_ending.get, companions.PICTURES)), None),
        files=tuple(files),
        unread=tuple(unread),
    )


def picture_bytes(picture: Location) -> bytes:
    """Return the bytes of a preview, or none if it is unreadable or too large."""
    with suppress(TensorloupeError):
        blob = picture.open_blob()
        if blob.size <= PICTURE_BYTES:
            return blob.head(blob.size)
    return b""


def _first_texts(records: Sequence[dict[str, Any]], keys: Sequence[str]) -> tuple[str, ...]:
    """Return the texts under the first of some dotted keys that has any."""
    for record in records:
        for key in keys:
            value: Any = record
            for part in key.split("."):
                value = value.get(part) if isinstance(value, dict) else None
            items = value[:MOST_TRIGGERS] if isinstance(value, list) else [value]
            texts = [_tidy(item) for item in items if isinstance(item, str)]
            if texts := [text for text in texts if text not in ("", "Unknown")]:
                return tuple(dict.fromkeys(texts))
    return ()


def _tidy(text: str) -> str:
    """Return a text as one short line that can be encoded, without the commas that often trail a trigger."""
    return " ".join(text[:LONGEST_TEXT].encode(errors="replace").decode().split()).strip(", ")
