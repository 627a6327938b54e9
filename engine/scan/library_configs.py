"""The files through which NeMo, SpeechBrain, Stable-Baselines3 and YAML's own loaders run code."""

import base64
import re
from collections.abc import Iterator

from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.readers.common.json_files import objects_in, read_json
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.scan import second_opinion
from tensorloupe.engine.scan.streams import Results, Search
from tensorloupe.engine.support.text import wide_encoding

NEMO_CONFIG = "model_config.yaml"
_CALLING_KEYS = ("_target_", "target", "cls")
_NEMO_CLASS = re.compile(r"(nemo\.collections|torch\.nn)(\.[a-z][a-z0-9_]*)*\.[A-Z]\w*")
_CALLS_IT = "NeMo calls what its config names, and this is not one of its own classes."
_TOO_LARGE = f"Only the first {limits.CONFIG_BYTES:,} bytes of this YAML file were checked for tags that call code."


def search(file: Blob, where: str) -> Results:
    """Yield the findings and the pickles in a file, if it is one of these libraries' configs."""
    if file.path.name == NEMO_CONFIG:
        yield from _nemo_findings(file, where)
    elif file.path.suffix.lower() in (".yaml", ".yml"):
        yield from _tag_findings(file, where)
    elif _is_baselines_data(file.path):
        yield from _serialised_pickles(file, where)


def _nemo_findings(file: Blob, where: str) -> Iterator[ScanFinding]:
    import yaml

    limits.check(file, "config", file.size, limits.CONFIG_BYTES, "bytes")
    try:
        config = yaml.safe_load(file.head(file.size))
    except (yaml.YAMLError, ValueError, RecursionError):
        yield ScanFinding("unverified", where, "It is not plain YAML, so what it names is not known.", None, where)
        return
    for key, value in (entry for item in objects_in(config) for entry in item.items()):
        if isinstance(value, dict | list):
            continue
        is_dotted_name = isinstance(value, str) and ("." in value or "$" in value)
        if key in _CALLING_KEYS and (key == "_target_" or is_dotted_name) and not _NEMO_CLASS.fullmatch(str(value)):
            yield second_opinion.called_by_config(str(value)[:200], _CALLS_IT, where)


def _tag_findings(file: Blob, where: str) -> Iterator[ScanFinding]:
    if file.size > limits.CONFIG_BYTES:
        yield ScanFinding("unverified", where, _TOO_LARGE, None, where)
    data = file.head(limits.CONFIG_BYTES)
    if b"!" in data:  # Every tag starts with this, and most files need no parser.
        from tensorloupe.engine.scan import yaml_tags

        yield from yaml_tags.findings_in(data.decode(wide_encoding(data) or "UTF-8", "replace"), where)


def _is_baselines_data(path: Location) -> bool:
    return path.name == "data" and any(
        path.with_name(name).is_file() for name in ("policy.pth", "_stable_baselines3_version")
    )


def _serialised_pickles(file: Blob, where: str) -> Results:
    """Search the pickles that Stable-Baselines3 keeps as base64 among its settings."""
    for key, entry in read_json(file, limits.HEADER_BYTES).items():
        if isinstance(entry, dict) and isinstance(text := entry.get(":serialized:"), str):
            try:
                data = base64.b64decode(text.encode())
            except ValueError:
                continue  # The library cannot decode it either.
            yield from Search(file).in_span(Span(Memory(data), 0, len(data)), f"{where} › {key}", must_parse=True)
