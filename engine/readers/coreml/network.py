"""Core ML's first generation, the neural network. Its weights get their names and shapes from their layers."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from tensorloupe.engine.core.graph import Graph, Node
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import codings, damage, decoding, limits
from tensorloupe.engine.readers.common.graph_models import GraphModel
from tensorloupe.engine.readers.common.module_paths import scope_in_name
from tensorloupe.engine.readers.common.node_options import NodeOption, options_of
from tensorloupe.engine.readers.common.protobuf import Message
from tensorloupe.engine.readers.coreml import schema
from tensorloupe.engine.readers.coreml.values import Names, packed_numbers
from tensorloupe.engine.support import jobs

_BODIES = {"branch": {1: "then", 2: "else"}, "loop": {3: "condition", 4: "body"}}
_LONGEST_SETTING = 1024
_MOST_SLOTS = 64
_MOST_SHOWN = 64  # This many items of a list are shown.
_GRU_GATES = ("updateGate", "resetGate", "outputGate")
_LSTM_GATES = ("inputGate", "forgetGate", "blockInput", "outputGate")
_DATA_FIELDS = (schema.Weights.FLOAT32, schema.Weights.FLOAT16, schema.Weights.CODES, schema.Weights.INT8)


class _Slot(NamedTuple):
    """One of a layer's weights. Without a shape it has one axis. Its scales follow `axis`."""

    name: str
    message: Message
    shape: Sequence[int] | None = None
    axis: int = 0


class Network:
    """Turns layers into nodes, and lists their weights as `layer.part`."""

    def __init__(self, model: GraphModel, names: Names) -> None:
        self.model, self.names = model, names

    def nodes(self, network: Message, depth: int) -> list[Node]:
        limits.check(self.model.file, "graph", depth, limits.NESTING, "levels")
        return [self._node(layer, depth) for layer in jobs.paced(network.messages(1))]

    def _node(self, layer: Message, depth: int) -> Node:
        field = layer.chosen(min(schema.LAYERS))
        kind, name = schema.LAYERS.get(field, f"layer_{field}"), layer.text(schema.Layer.NAME)
        settings = layer.message(field)
        self.model.operators[kind] += 1
        if kind == "custom" or field not in schema.LAYERS:
            self.model.custom_operators.add(f"custom layer {settings.text(10)}" if kind == "custom" else kind)
        inputs = [self.names[value] for value in layer.texts(schema.Layer.INPUTS)]
        slots = list(_slots(kind, settings))
        for slot in slots:
            if any(place for field in _DATA_FIELDS for place in slot.message.places(field)):
                inputs.append(tensor_name := self.model.new_name(f"{name}.{slot.name}"))
                with self.model.reading(tensor_name):
                    self.model.add(self._tensor(tensor_name, slot))
        parts = ((key, self.nodes(settings.message(field), depth + 1)) for field, key in _BODIES.get(kind, {}).items())
        bodies = {key: Graph(nodes, (), nodes[-1].outputs) for key, nodes in parts if nodes}
        outputs = tuple(map(self.names.define, layer.texts(schema.Layer.OUTPUTS)))
        attributes = dict(_attributes(settings, options_of("coreml-options.toml", str(field))))
        others = 0 if kind in _BODIES else _checksum(settings, slots)
        return Node(name, kind, tuple(inputs), outputs, attributes, scope_in_name(name), bodies, other_settings=others)

    def _tensor(self, name: str, slot: _Slot) -> Tensor:
        message, quantisation = slot.message, slot.message.message(schema.Weights.QUANTISATION)
        field = next(field for field in _DATA_FIELDS if any(message.places(field)))
        bits = quantisation.integer(schema.Quantisation.BITS) or 8
        if not 0 < bits <= 8:
            raise damage.Unsupported(f"its width of {bits} bits")
        dtype = dict(zip(_DATA_FIELDS, ("float32", "float16", f"uint{bits}", "int8"), strict=True))[field]
        shape = slot.shape
        if shape is None and dtype.startswith("uint"):
            shape = (len(message.places(field)[-1]) * 8 // bits,)
        codes = packed_numbers(self.model, name, dtype, message, field, shape)
        if dtype.startswith("float") or not quantisation.fields:
            return codes
        codes = codings.high_bits_first(codes)
        if schema.Quantisation.PALETTE in quantisation:
            palette = packed_numbers(self.model, name, "float32", quantisation.message(schema.Quantisation.PALETTE), 1)
            return codings.coded(codes, codings.looked_up(codes, palette), "Core ML palette", others=[palette])
        linear = quantisation.message(schema.Quantisation.LINEAR)
        scales, biases = (packed_numbers(self.model, name, "float32", linear, field) for field in (1, 2))
        values = codings.scaled(codes, codings.on_axis(scales, slot.axis, codes))
        if biases.count:
            negated = decoding.signed(biases, conjugate=False, negate=True)
            values = codings.shifted(values, codings.on_axis(negated, slot.axis, codes))
        return codings.coded(codes, values, "Core ML", [scales], [biases])


def _attributes(settings: Message, known: Sequence[NodeOption], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the options that are set. Those of an inner message have dotted names, and an empty one is just true."""
    for option in known:
        name = prefix + option.name
        if option.kind == "message":
            for position, inner in enumerate(islice(settings.messages(option.number), _MOST_SHOWN)):
                path = f"{name}.{position}" if option.is_list else name
                found = list(_attributes(inner, option.fields, f"{path}."))
                yield from found if found or option.is_list else [(path, True)]
        elif option.number in settings or (option.values and not option.is_list):
            items = _items(settings, option)
            yield name, items[:_MOST_SHOWN] if option.is_list else (items or [option.named(0)])[-1]


def _items(settings: Message, option: NodeOption) -> list[Any]:
    if option.kind == "text":
        return settings.texts(option.number)
    if option.kind in ("f", "d"):
        return settings.fixed(option.number, option.kind)
    return list(map(bool if option.kind == "?" else option.named, settings.integers(option.number)))


def _checksum(settings: Message, slots: Sequence[_Slot]) -> int:
    """Return a checksum of a layer's fields, other than those that hold its weights."""
    starts = [place.start for slot in slots for field in _DATA_FIELDS for place in slot.message.places(field)[:1]]
    fields = [
        (number, value if isinstance(value, int) else settings.wire.take(value[:_LONGEST_SETTING]))
        for number, values in sorted(settings.fields.items())
        for value in values
        if isinstance(value, int) or not any(start in value for start in starts[:_MOST_SLOTS])
    ]
    return zlib.crc32(repr(fields).encode())


def _slots(kind: str, settings: Message) -> Iterator[_Slot]:
    """Yield the weights that a kind of layer may have, in the shapes that Apple's schema documents."""
    number, part = settings.integer, settings.message
    match kind:
        case "convolution":
            outputs, inputs, kernel = number(1), number(2), settings.integers(20) or [3, 3]
            if number(60):
                yield _Slot("weights", part(90), (inputs, outputs // (number(10) or 1), *kernel), axis=1)
            else:
                yield _Slot("weights", part(90), (outputs, inputs, *kernel))
            yield _Slot("bias", part(91), (outputs,))
        case "convolution3d":
            outputs, inputs, groups = number(1), number(2), number(10) or 1
            channels = (outputs // groups, inputs) if number(86) else (outputs, inputs // groups)
            yield _Slot("weights", part(60), (*channels, number(20), number(21), number(22)))
            yield _Slot("bias", part(61), (outputs,))
        case "innerProduct" | "embedding" | "embeddingND":
            yield _Slot("weights", part(20), (number(2), number(1)))
            yield _Slot("bias", part(21), (number(2),))
        case "batchedMatmul":
            yield _Slot("weights", part(8), (number(6), number(5)))
            yield _Slot("bias", part(9), (number(6),))
        case "batchnorm":
            for field, name in enumerate(("gamma", "beta", "mean", "variance"), 15):
                yield _Slot(name, part(field), (number(1),))
        case "layerNormalization":
            yield _Slot("gamma", part(3), settings.integers(1))
            yield _Slot("beta", part(4), settings.integers(1))
        case "scale":
            yield _Slot("scale", part(2), settings.integers(1) or None)
            yield _Slot("bias", part(5), settings.integers(4) or None)
        case "bias" | "loadConstant" | "loadConstantND":
            yield _Slot("bias" if kind == "bias" else "data", part(2), settings.integers(1) or None)
        case "activation":
            yield _Slot("alpha", part(25).message(1))
            yield _Slot("alpha", part(71).message(1))
            yield _Slot("beta", part(71).message(2))
        case "custom":
            yield from (_Slot(f"weights.{index}", weights) for index, weights in enumerate(settings.messages(20)))
        case "simpleRecurrent":
            yield _Slot("weightMatrix", part(30), (number(2), number(1)))
            yield _Slot("recursionMatrix", part(31), (number(2), number(2)))
            yield _Slot("biasVector", part(32), (number(2),))
        case "gru":
            yield from _gates(settings, _GRU_GATES, (30, 50, 70), number(1), number(2))
        case "uniDirectionalLSTM" | "biDirectionalLSTM":
            for index, weights in enumerate(settings.messages(20)):
                slots = list(_gates(weights, _LSTM_GATES, (1, 20, 40), number(1), number(2)))
                for field, gate in enumerate(("inputGate", "forgetGate", "outputGate"), 60):
                    slots.append(_Slot(f"{gate}PeepholeVector", weights.message(field), (number(2),)))
                yield from (slot._replace(name="reverse." * bool(index) + slot.name) for slot in slots)


def _gates(message: Message, gates: Sequence[str], firsts: Sequence[int], inputs: int, width: int) -> Iterator[_Slot]:
    """Yield the weights of a recurrent layer. `firsts` has the first gate's field for each kind of weight."""
    shapes = {"WeightMatrix": (width, inputs), "RecursionMatrix": (width, width), "BiasVector": (width,)}
    for first, (ending, shape) in zip(firsts, shapes.items(), strict=True):
        for field, gate in enumerate(gates, first):
            yield _Slot(gate + ending, message.message(field), shape)
