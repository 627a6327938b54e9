"""Reading OpenVINO's IR: layers and edges from its XML, and constants as ranges of its `.bin` file."""

import math
import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLParser

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES, byte_count
from tensorloupe.engine.core.graph import Graph, Node, ValueType
from tensorloupe.engine.core.sections import Fact
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import codings, damage, limits
from tensorloupe.engine.readers.common.graph_models import GraphModel, dtype_of, sized
from tensorloupe.engine.readers.common.limits import checked_shape
from tensorloupe.engine.readers.common.module_paths import scope_in_name
from tensorloupe.engine.readers.openvino import compression, schema
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

_PIECE = 1 << 18
_OWN_SETS = re.compile(r"opset[0-9]+|experimental|extension|")
_BODIES = {"body": "port_map", "then_body": "then_port_map", "else_body": "else_port_map"}
_INPUTS = ("Parameter", "Input")
_INTEGERS = re.compile(r"-?[0-9]{1,18}(, ?-?[0-9]{1,18})*")

Port = tuple[str, str]  # This is the id of a layer, and that of one of its ports.


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of an XML file that is known to have no DOCTYPE."""
    with many_reads(), damage.parsing(file, "the OpenVINO graph"):
        net, reader = _parsed(file), _Reader(file)
        model = reader.model
        main, _ = reader.graph(net, 0)
        compression.decode_weights(model, main)
        for section in ("rt_info", "meta_data"):
            for element in net.iterfind(section):
                model.metadata.update(_entries(element, "", 0))
        if reader.opsets:
            model.needs.append(Fact("Opsets", ", ".join(sorted(reader.opsets, key=lambda name: (len(name), name)))))
        reader.check_weights_file(net)
        return model.checkpoint(
            "openvino", main, {"name": net.get("name", ""), "ir_version": int(net.attrib["version"])}
        )


def _parsed(file: Blob) -> Element:
    limits.check(file, "graph without its weights", file.size, limits.GRAPH_BYTES, "bytes")
    parser, tags = XMLParser(encoding="utf-8"), 0
    try:
        for start in range(0, file.size, _PIECE):
            piece = file.read(start, min(_PIECE, file.size - start))
            tags += piece.count(b"<")
            limits.check(file, "graph", tags, limits.GRAPH_FIELDS, "fields")
            parser.feed(piece)
            jobs.breathe()
        net: Element = parser.close()
    except ParseError as error:
        raise TensorloupeError(
            f"its XML is cut short or damaged ({error}).", DOWNLOAD_AGAIN, where=file.path
        ) from error
    return net


class _Reader:
    def __init__(self, file: Blob) -> None:
        self.model = GraphModel(file)
        self.opsets: set[str] = set()
        self._weights_name = f"{file.path.stem}.bin"

    def check_weights_file(self, net: Element) -> None:
        """Count the `.bin` file as the model's even if no constant is in it, and check that it ends with the last."""
        if not self.model.file.path.with_name(self._weights_name).is_file():
            return
        if isinstance(weights := self.model.data_file(self._weights_name), Blob):
            places = ((part.get("offset", ""), part.get("size", "")) for part in jobs.paced(net.iter()))
            ends = (int(offset) + int(size) for offset, size in places if offset.isdecimal() and size.isdecimal())
            self.model.problems += damage.unless_padded(weights, max(ends, default=0))

    def graph(self, element: Element, depth: int) -> tuple[Graph, dict[str, str]]:
        """Return the graph of a net or a body, and the names of its inputs by the ids of their layers."""
        limits.check(self.model.file, "graph", depth, limits.NESTING, "levels")
        layers = element.findall("layers/layer")
        if not layers:
            raise ValueError("it has no layers")
        edges = (edge.attrib for edge in jobs.paced(element.findall("edges/edge")))
        feeds = {(edge["to-layer"], edge["to-port"]): (edge["from-layer"], edge["from-port"]) for edge in edges}
        results = {layer.get("id") for layer in layers if layer.get("type") == "Result"}
        final = {port for (layer_id, _), port in feeds.items() if layer_id in results}
        values: dict[Port, str] = {}
        for layer in jobs.paced(sorted(layers, key=lambda layer: layer.get("type") not in ("Const", *_INPUTS))):
            values.update(self._outputs(layer, final))
        nodes, inputs, outputs = [], {}, list[str]()
        for layer in jobs.paced(layers):
            id, kind = layer.attrib["id"], layer.attrib["type"]
            taken = tuple(values[feeds[id, port]] if (id, port) in feeds else "" for port in _port_ids(layer, "input"))
            made = tuple(values[id, port] for port in _port_ids(layer, "output"))
            if kind in _INPUTS:
                inputs[id] = made[0]
            elif kind == "Result":
                outputs += taken
            elif kind != "Const":
                nodes.append(self._node(layer, taken, made, depth))
        if not results:  # Before version 10, the outputs are whatever nothing takes.
            used = set(feeds.values())
            outputs = [name for port, name in values.items() if port not in used and name not in self.model.tensors]
        return Graph(nodes, tuple(inputs.values()), tuple(outputs)), inputs

    def _outputs(self, layer: Element, final: set[Port]) -> Iterator[tuple[Port, str]]:
        """Name a layer's outputs after it, or a model's outputs as its users know them, and list a constant."""
        model, kind, ports = self.model, layer.get("type"), layer.findall("output/port")
        for number, port in enumerate(ports):
            key = layer.attrib["id"], port.attrib["id"]
            wanted = (layer.get("name") or f"{kind}_{key[0]}") + (f":{number}" if len(ports) > 1 else "")
            if key in final and kind not in ("Const", *_INPUTS):
                names = re.split(r"(?<!\\),", port.get("names", ""))
                wanted = next((name for name in names if name and not name.isdecimal()), wanted)
            name = model.new_name(wanted)
            lengths = [int(axis.text or -1) for axis in port.iterfind("dim")]
            precision = (port.get("precision") or layer.get("precision", "")).lower()
            shape = tuple(None if length < 0 else length for length in lengths)
            model.types[name] = ValueType(schema.DTYPES.get(precision, "unknown"), shape)
            if kind == "Const":
                with model.reading(name):
                    model.add(self._constant(name, layer, precision, lengths))
            yield key, name

    def _constant(self, name: str, layer: Element, precision: str, lengths: list[int]) -> Tensor:
        blob = layer.find("blobs/*")
        data = (layer.findall("data")[0] if blob is None else blob).attrib
        if "shape" in data:
            lengths = [int(length) for length in re.findall(r"[^,\s\[\]]+", data["shape"])]
        return self._stored(name, data.get("element_type") or data.get("precision") or precision, lengths, data)

    def _stored(self, name: str, kind: str, lengths: list[int] | None, data: dict[str, str]) -> Tensor:
        kind, size = kind.lower(), int(data["size"])
        dtype = dtype_of(schema.DTYPES, kind)
        shape = checked_shape([size * 8 // DTYPES[dtype].bits] if lengths is None else lengths)
        if not DTYPES[dtype].bits or 0 in shape:
            return Tensor(name, dtype, shape, Memory(b""))
        place = sized(int(data["offset"]), size)[: byte_count(dtype, math.prod(shape))]
        tensor = self.model.stored(name, dtype, shape, self.model.data_file(self._weights_name), place)
        if kind == "nf4":
            return structs.replace(tensor, decoded=codings.looked_up(tensor, compression.NORMAL_FLOATS))
        return codings.high_bits_first(tensor) if dtype == "uint1" else tensor

    def _node(self, layer: Element, inputs: tuple[str, ...], outputs: tuple[str, ...], depth: int) -> Node:
        name, kind, opset = layer.get("name", ""), layer.attrib["type"], layer.get("version", "")
        self.model.operators[kind] += 1
        is_own = kind.lower() in schema.OWN_LAYERS and _OWN_SETS.fullmatch(opset)
        if not is_own:
            self.model.custom_operators.add(kind)
        elif opset:
            self.opsets.add(opset)
        attributes = {key: _attribute(text) for data in layer.iterfind("data") for key, text in data.items()}
        bodies = {key: self._body(layer, body, depth) for key in _BODIES for body in layer.iterfind(key)}
        inputs += tuple(self._old_weights(layer, name))
        return Node(name, kind, inputs, outputs, attributes, scope_in_name(name), bodies, "" if is_own else opset)

    def _body(self, layer: Element, body: Element, depth: int) -> Graph:
        """Return a body with its inputs in the order of the layer's."""
        graph, parameters = self.graph(body, depth + 1)
        links = layer.iterfind(f"{_BODIES[body.tag]}/input")
        inner = {link.get("external_port_id"): parameters.get(link.get("internal_layer_id", "")) for link in links}
        inputs = (inner.get(port) or self.model.new_name("unused") for port in _port_ids(layer, "input"))
        return structs.replace(graph, inputs=tuple(inputs))

    def _old_weights(self, layer: Element, layer_name: str) -> Iterator[str]:
        """List the weights that a layer holds itself before version 10. They have no shapes."""
        for blob in (*layer.iterfind("blobs/*"), *layer.iterfind("weights"), *layer.iterfind("biases")):
            name = self.model.new_name(f"{layer_name}/{blob.tag}")
            with self.model.reading(name):
                self.model.add(
                    self._stored(name, blob.get("precision") or layer.attrib["precision"], None, blob.attrib)
                )
            yield name


def _port_ids(layer: Element, side: str) -> list[str]:
    return [port.attrib["id"] for ports in layer.findall(side) for port in ports.findall("port")]


def _attribute(text: str) -> Any:
    if _INTEGERS.fullmatch(text):
        numbers = [int(number) for number in text.split(",")]
        return numbers if len(numbers) > 1 else numbers[0]
    return {"true": True, "false": False}.get(text.lower(), text)


def _entries(element: Element, prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    """Yield the values below an element of metadata, by their dotted paths."""
    for child in jobs.paced(element):
        key = prefix + (child.get("name", child.tag) if child.tag == "info" else child.tag)
        if "value" in child.attrib:
            yield key, child.attrib["value"]
        if depth < limits.NESTING:
            yield from _entries(child, f"{key}.", depth + 1)
