"""Judging the tags with which a YAML file has its loader import or call something. Nothing is constructed."""

import base64
import re
from collections.abc import Iterator
from typing import Any

import yaml

from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, Global, Pickle, named
from tensorloupe.engine.scan import second_opinion, vetting
from tensorloupe.engine.support import jobs

LONGEST_PARSED = 1 << 20  # PyYAML takes seconds for more characters than this.
_MOST_NAMES = 2000
_OWN = "tag:yaml.org,2002:"
# PyYAML's tags are a pickle in other words. The rest, such as HyperPyYAML's, are judged by their names alone.
_PICKLING = re.compile(rf"{_OWN}python/(name|object|object/new|object/apply):(.*)")
_CALLING = re.compile(
    r"(?<![\w!])(?:(?:!!|2002:)python/(?:object|name|module)[/\w]*|!(?:new|apply|name|module)):([\w.]+)"
)
_SPELT_OTHERWISE = re.compile(r"^%TAG\s|(?<![\w!])!(<|[\w!/:.]*%[0-9A-Fa-f]{2})", re.MULTILINE)
_CALLS_IT = "A tag in this YAML file makes its loader import or call this name. That code is not judged."
_NOT_PARSED = "It could not be parsed, so what its tags name is not known."
_TOO_MANY = f"Its tags name more than {_MOST_NAMES:,} things, and the rest were not looked up in the denylist."


def findings_in(text: str, where: str) -> Iterator[ScanFinding]:
    """Yield the findings about the text of a YAML file. Tags that only build plain data have none."""
    is_disguised = _SPELT_OTHERWISE.search(text)
    if not (is_disguised or _CALLING.search(text)):
        return
    if tags := _parsed(text):
        yield from vetting.vet(tags.pickle, where)
        text = " ".join(tags.others)
    elif is_disguised:
        yield ScanFinding("unverified", where, _NOT_PARSED, None, where)
    names = list(dict.fromkeys(_CALLING.findall(text)))
    if len(names) > _MOST_NAMES:
        yield ScanFinding("unverified", where, _TOO_MANY, None, where)
    for name in jobs.paced(names[:_MOST_NAMES]):
        yield second_opinion.called_by_config(name[:200], _CALLS_IT, where)


def _parsed(text: str) -> "_Tags | None":
    if len(text) > LONGEST_PARSED:
        return None
    tags = _Tags()
    try:
        tags.pickle.value = [tags.value_of(document) for document in yaml.compose_all(text, _PacedLoader)]
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    return tags


class _PacedLoader(yaml.BaseLoader):
    def get_token(self) -> Any:
        jobs.breathe()
        return super().get_token()


class _Tags:
    """A file's tags: the `pickle` that does the same as PyYAML's, and the `others` as they are written."""

    def __init__(self) -> None:
        self.pickle = Pickle(Memory(b""), 0)
        self.others: dict[str, None] = {}
        self._values: dict[int, Any] = {}  # An alias shares a node, and may lead back to its owner.

    def value_of(self, node: yaml.Node) -> Any:
        """Return the node of a pickle that stands for one of YAML."""
        if id(node) not in self._values:
            self._values[id(node)] = None
            self._values[id(node)] = self._tagged(node.tag, self._content(node))
        return self._values[id(node)]

    def _content(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return Dict([self.value_of(part) for entry in jobs.paced(node.value) for part in entry])
        if isinstance(node, yaml.SequenceNode):
            return [self.value_of(item) for item in jobs.paced(node.value)]
        return base64.decodebytes(node.value.encode()) if node.tag == f"{_OWN}binary" else node.value

    def _tagged(self, tag: str, content: Any) -> Any:
        if not (match := _PICKLING.fullmatch(tag)):
            self.others[tag] = None
            return tuple(content) if tag == f"{_OWN}python/tuple" and isinstance(content, list) else content
        module, _, attribute = match[2].rpartition(".")
        function = named(module or "builtins", attribute)
        self.pickle.globals.append(function)
        if match[1] == "name":
            return function
        call = Call(function, (), state=content) if match[1] == "object" else _call(function, content)
        self.pickle.calls.append(call)
        return call


def _call(function: Global, content: Any) -> Call:
    """Return a call whose content is its arguments, or a mapping of those and of what is then done to its result."""
    if not isinstance(content, Dict):
        return Call(function, tuple(content) if isinstance(content, list) else (content,))
    keys, values = content.items[::2], content.items[1::2]
    fields = {key: value for key, value in zip(keys, values, strict=True) if isinstance(key, str)}
    if len(fields) < len(keys) or fields.keys() - {"args", "state", "listitems", "dictitems"}:
        return Call(function, (content,), state=content)  # With keywords or a merge, only a container is harmless.
    arguments = fields.pop("args", ())
    call = Call(function, tuple(arguments) if isinstance(arguments, list | tuple) else (arguments,))
    call.state, call.appended = fields.pop("state", None), list(fields.values()) or None
    return call
