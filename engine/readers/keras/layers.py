"""The layers that a model's config lists, and the graph that they make."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.graph import FUNCTION, Graph, Node, ValueType
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import shorten

_INPUT = "InputLayer"
_OLD_CONTAINER = "_layer_checkpoint_dependencies"  # Keras 2.13 has this for `layers`, and counts in twos.
_UNSHOWN = re.compile(r"name|layers|(in|out)put_layers|.*_(initializer|regularizer|constraint)")
_BOOKKEEPING = re.compile(r"name|module|registered_name|shared_object_id|build_config|dtype|seed|.*_initializer")
_MOST_OUTPUTS = 1000


class Layer(Struct, frozen=True):
    """One entry of a model's `layers`. `group` is where the newer formats keep its variables, such as `dense_1`."""

    name: str
    kind: str
    group: str
    entry: Mapping[str, Any]
    settings: Mapping[str, Any]


class _Use(Struct, frozen=True):
    """A reference to one output of one call of a layer."""

    layer: str
    call: int = 0
    output: int = 0
    type: ValueType | None = None


def layers_of(model: Mapping[str, Any], step: int = 1) -> list[Layer]:
    """Return the layers of a sequential or functional model. Any other has none in its config."""
    settings = model.get("config")
    entries = settings.get("layers") if isinstance(settings, dict) else settings
    layers, counts = [], Counter[str]()
    for entry in jobs.paced(entries if isinstance(entries, list) else ()):
        if isinstance(entry, dict) and isinstance(kind := entry.get("class_name"), str):
            own = entry["config"] if isinstance(entry.get("config"), dict) else {}
            stem = _snake_case(shorten(kind.rpartition(">")[2], 200))
            group = f"{stem}_{counts[stem] * step}" if counts[stem] else stem
            counts[stem] += 1
            layers.append(Layer(str(entry.get("name") or own.get("name") or group), kind, group, entry, own))
    return layers


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", name)).lower()


def stored_names(model: Mapping[str, Any]) -> dict[str, str]:
    """Return the name of each layer by the path of its `vars` group, for files that do not note it there."""
    return dict([*_stored_names(model, "", "layers", 1), *_stored_names(model, "", _OLD_CONTAINER, 2)])


def _stored_names(model: Mapping[str, Any], path: str, container: str, step: int) -> Iterator[tuple[str, str]]:
    for layer in layers_of(model, step) if len(path) < limits.NAME_LENGTH // 4 else ():
        own_path = f"{path}{container}/{layer.group}/"
        yield f"{own_path}vars", layer.name
        yield from _stored_names(layer.entry, own_path, container, step)


def graph_of(model: Mapping[str, Any], tensor_names: Iterable[str]) -> Graph:
    """Return the graph of a model's config, with a node for each call of a layer. A nested model is a function."""
    paths = {name: name.replace("\\", "/").removeprefix("model_weights/") for name in tensor_names}
    builder = _Builder(2 if any(path.startswith(_OLD_CONTAINER) for path in paths.values()) else 1)
    try:
        graph = builder.graph(model, "", paths)
    except damage.MALFORMED:
        return Graph([], notes=("The config does not describe its layers as Keras does.",))
    return Graph(graph.nodes, graph.inputs, graph.outputs, builder.values)


class _Builder:
    def __init__(self, step: int) -> None:
        self.step = step
        self.values: dict[str, ValueType] = {}

    def graph(self, model: Mapping[str, Any], prefix: str, paths: Mapping[str, str]) -> Graph:
        """Return a model's graph, whose values get a prefix. `paths` has each tensor's path from that model."""
        layers = layers_of(model, self.step)
        settings = model["config"] if isinstance(model["config"], dict) else {}
        if "output_layers" in settings:
            calls = {
                layer.name: [list(_uses(call)) for call in layer.entry.get("inbound_nodes", ())] for layer in layers
            }
            inputs, outputs = list(_uses(settings.get("input_layers"))), list(_uses(settings["output_layers"]))
        else:
            calls, inputs, outputs = self._chain(layers, prefix)
        uses = [*outputs, *(use for own in calls.values() for call in own for use in call)]
        last_calls, last_outputs = Counter[str](), Counter[str]()
        for use in jobs.paced(uses):
            last_calls[use.layer] = max(last_calls[use.layer], use.call)
            last_outputs[use.layer] = max(last_outputs[use.layer], use.output)

        def value(layer: str, call: int, output: int) -> str:
            return prefix + layer + (f" ({call + 1})" if call else "") + (f":{output}" if output else "")

        def value_of(use: _Use) -> str:
            # Some versions count the building of a nested model as its first call.
            skipped = max(0, last_calls[use.layer] + 1 - max(1, len(calls.get(use.layer, ()))))
            name = value(use.layer, max(0, use.call - skipped), use.output)
            if use.type:
                self.values[name] = use.type
            return name

        owners = _Owners(paths)
        nodes = []
        for layer in jobs.paced(layers):
            if layer.kind == _INPUT:
                self.values[prefix + layer.name] = _input_type(layer)
                continue
            own = owners.of(layer)
            is_model = bool(layers_of(layer.entry))
            bodies = {FUNCTION: self.graph(layer.entry, f"{prefix}{layer.name}/", own)} if is_model else {}
            attributes = dict(_attributes(layer.settings))
            checksum = 0 if is_model else _checksum(layer.settings)
            entries = layer.entry.get("inbound_nodes", ())
            for number, call in enumerate(calls[layer.name]):
                arguments = dict(_arguments(entries[number])) if number < len(entries) else {}
                own_settings = attributes | dict(_attributes(arguments)) if arguments else attributes
                others = checksum ^ _checksum(arguments)
                count = min(last_outputs[layer.name] + 1, _MOST_OUTPUTS)
                results = tuple(value(layer.name, number, output) for output in range(count))
                operands = (*map(value_of, call), *(() if is_model else own))
                scope = (layer.name,) if is_model else ()
                node = Node(
                    results[0], layer.kind, operands, results, own_settings, scope, bodies, other_settings=others
                )
                nodes.append(node)
        return Graph(nodes, tuple(map(value_of, inputs)), tuple(map(value_of, outputs)))

    def _chain(self, layers: list[Layer], prefix: str) -> tuple[dict[str, list[list[_Use]]], list[_Use], list[_Use]]:
        """Return the calls, the inputs and the outputs of a sequential model."""
        names = [layer.name for layer in layers]
        if layers[0].kind != _INPUT:
            names.insert(0, f"{names[0]}_input")
            self.values[prefix + names[0]] = _input_type(layers[0])
        calls = {name: [[_Use(before)]] for before, name in pairwise(names)}
        return calls, [_Use(names[0])], [_Use(names[-1])]


class _Owners:
    """Finds a layer's tensors: by its group in the newer formats, and by its name in the older one."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._by_group: dict[str, dict[str, str]] = defaultdict(dict)
        self._by_segment: dict[str, dict[str, str]] = defaultdict(dict)
        for name, path in jobs.paced(paths.items()):
            first, *rest = path.split("/")
            if first in ("layers", _OLD_CONTAINER) and "vars" in rest:
                self._by_group[rest[0]][name] = "/".join(rest[1:])
            elif first != "optimizer_weights" and "vars" not in rest:
                for segment in (first, *rest[:-1]):
                    self._by_segment[segment][name] = path

    def of(self, layer: Layer) -> dict[str, str]:
        """Return the path from a layer of each of its tensors."""
        if self._by_group:
            return self._by_group[layer.group]
        paths, own = self._by_segment[layer.name.partition("/")[0]], f"{layer.name}/"
        direct = {name: path.removeprefix(own) for name, path in paths.items() if path.startswith(own)}
        return direct or {name: path.partition(f"/{own}")[2] for name, path in paths.items() if f"/{own}" in path}


def _uses(value: Any) -> Iterator[_Use]:
    """Yield the references to other layers in a call's arguments, however they are nested."""
    match value:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [layer, int(call), int(output)]} as tensor}:
            yield _Use(str(layer), call, output, _value_type(tensor.get("dtype"), tensor.get("shape")))
        case [str(layer), int(call), int(output), *keywords]:
            if layer != "_CONSTANT_VALUE":
                yield _Use(layer, call, output)
            yield from _uses(keywords)
        case list() | dict():
            for item in value.values() if isinstance(value, dict) else value:
                yield from _uses(item)


def _arguments(call: Any) -> Iterator[tuple[str, Any]]:
    """Yield the arguments of a call that are not other layers' outputs, such as a factor or `use_causal_mask`."""
    match call:
        case {"args": list(positional), "kwargs": dict(keywords)}:
            given = {f"input {number}": value for number, value in enumerate(positional, 1)} | keywords
            yield from ((key, value) for key, value in given.items() if not any(_uses(value)))
        case [str(layer), int(), value, *keywords]:
            first = [value] if layer == "_CONSTANT_VALUE" else []
            yield from _arguments({"args": first, "kwargs": keywords[0] if keywords else {}})
        case list():
            for item in call:
                yield from _arguments(item)


def _checksum(settings: Mapping[str, Any]) -> int:
    """Return a checksum of the settings that an attribute may cut short, such as a wrapped layer or a function."""
    values = _without_names(settings).items()
    long = {key: value for key, value in values if isinstance(value, dict) or len(str(value)) > 80}
    return zlib.crc32(repr(long).encode()) if long else 0


def _without_names(value: Any) -> Any:
    match value:
        case {"class_name": "__tuple__", "items": list(items)} | list(items):
            return [_without_names(item) for item in items]
        case dict():
            kept = (key for key in sorted(value) if value[key] is not None and not _BOOKKEEPING.fullmatch(key))
            return {key: _without_names(value[key]) for key in kept}
    return value


def _input_type(layer: Layer) -> ValueType:
    settings = layer.settings
    shape = settings.get("batch_shape") or settings.get("batch_input_shape")
    return _value_type(settings.get("input_dtype") or settings.get("dtype"), shape)


def _value_type(dtype: Any, shape: Any) -> ValueType:
    if isinstance(shape, dict):
        shape = shape.get("items")
    lengths = tuple(length if type(length) is int else None for length in shape) if isinstance(shape, list) else None
    if lengths and lengths[0] is None:
        return ValueType(dtype if isinstance(dtype, str) else "unknown", ("batch", *lengths[1:]))
    return ValueType(dtype if isinstance(dtype, str) else "unknown", lengths)


def _attributes(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield a layer's settings as numbers and text. An object among them goes by its class."""
    for key, value in settings.items():
        match value:
            case _ if value is None or _UNSHOWN.fullmatch(key):
                pass
            case {"config": {"mode": str(name)} | {"name": str(name)}} if key == "dtype":
                yield key, shorten(name, 200)
            case {"class_name": "__tuple__", "items": list(items)} | list(items):
                yield key, [item if isinstance(item, int | float) else shorten(str(item), 80) for item in items[:64]]
            case {"class_name": kind}:
                yield key, shorten(str(value.get("config") if kind == "function" else kind), 200)
            case _:
                yield key, value if isinstance(value, int | float) else shorten(str(value), 200)
