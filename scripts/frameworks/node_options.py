"""Renew the tables that name the options of TFLite's operators and of Core ML's layers: python node_options.py

It needs ai-edge-litert and coremltools.
"""

import inspect
import json
import re
from pathlib import Path

from ai_edge_litert import schema_py_generated as tflite
from coremltools.proto.NeuralNetwork_pb2 import NeuralNetworkLayer
from google.protobuf.descriptor import FieldDescriptor

RESOURCES = Path(__file__).parents[2] / "resources"
STRUCT_CODES = {"Bool": "?", "Int8": "b", "Uint8": "B", "Int32": "i", "Uint32": "I", "Int64": "q", "Uint64": "Q"}
STRUCT_CODES |= {"Float32": "f", "Float64": "d"}
# The generated classes do not say which enumeration a field has, so its name has to.
ENUMERATIONS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "combiner": "CombinerType",
    "mode": "MirrorPadMode",
    "type": "LSHProjectionType",
    "comparison_direction": "StablehloComparisonDirection",
    "compare_type": "StablehloComparisonType",
    "algorithm": "RngAlgorithm",
    r"\w*_d?type": "TensorType",
}
PROTOBUF_KINDS = {
    **dict.fromkeys((FieldDescriptor.TYPE_INT32, FieldDescriptor.TYPE_INT64, FieldDescriptor.TYPE_ENUM), "q"),
    **dict.fromkeys((FieldDescriptor.TYPE_UINT32, FieldDescriptor.TYPE_UINT64), "q"),
    FieldDescriptor.TYPE_BOOL: "?",
    FieldDescriptor.TYPE_FLOAT: "f",
    FieldDescriptor.TYPE_DOUBLE: "d",
    FieldDescriptor.TYPE_STRING: "text",
}
NOT_OPTIONS = ("WeightParams", "LSTMWeightParams", "NeuralNetwork", "ParametersEntry")


def names_by_number(enumeration):
    return {number: name for name, number in vars(enumeration).items() if type(number) is int}


def tflite_options(table, source):
    """Yield the fields of one of TFLite's tables. Subgraphs' numbers and opaque bytes get no kind."""
    adders = re.findall(rf"def {table}Add(\w+)\(.*\n +builder.Prepend(\w+)Slot\((\d+), .*, (\S+)\)\n", source)
    for accessor, stored, number, default in adders:
        name = re.sub(r"(?<=.)([A-Z])", r"_\1", accessor).lower()
        option = {"number": int(number), "name": name}
        if "subgraph" in name or name == "called_computations":
            option["kind"] = ""
        elif stored in STRUCT_CODES:
            option["kind"] = STRUCT_CODES[stored]
            option |= {"default": int(default)} if float(default) else {}
            enumeration = next((known for key, known in ENUMERATIONS.items() if re.fullmatch(key, name)), None)
            if enumeration and stored in ("Int8", "Uint32"):
                option["values"] = [name for _, name in sorted(names_by_number(getattr(tflite, enumeration)).items())]
        elif item := re.search(r"Get\(.*?(\w+)Flags", inspect.getsource(getattr(getattr(tflite, table), accessor))):
            option |= {"kind": ""} if item[1] == "Uint8" else {"kind": STRUCT_CODES[item[1]], "is_list": True}
        else:
            option["kind"] = "text"
        yield option


def coreml_options(message):
    """Yield the fields of one of Core ML's messages, apart from those that hold weights or other layers."""
    for field in message.fields:
        option = {"number": field.number, "name": field.name}
        if field.message_type and field.message_type.name not in NOT_OPTIONS:
            option |= {"kind": "message", "fields": list(coreml_options(field.message_type))}
        elif field.type in PROTOBUF_KINDS:
            option["kind"] = PROTOBUF_KINDS[field.type]
        else:
            continue
        if field.enum_type:
            known = field.enum_type.values_by_number
            option["values"] = [known[at].name if at in known else str(at) for at in range(max(known) + 1)]
        yield option | ({"is_list": True} if field.is_repeated else {})


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(as_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def write(name, subject, tables):
    lines = [f"# {subject} scripts/frameworks/node_options.py writes this file.\n"]
    for key, options in tables.items():
        lines += [f"{key} = [", *(f"    {as_toml(option)}," for option in options), "]"] if options else []
    (RESOURCES / name).write_text("\n".join(lines) + "\n")


generated = inspect.getsource(tflite)
unions = {"first": tflite.BuiltinOptions, "second": tflite.BuiltinOptions2}
write(
    "tflite-options.toml",
    "The options of TFLite's operators, by their union and their number in it.",
    {
        f"{union}-{number}": list(tflite_options(table, generated))
        for union, members in unions.items()
        for number, table in names_by_number(members).items()
    },
)
layers = NeuralNetworkLayer.DESCRIPTOR.oneofs_by_name["layer"].fields
write(
    "coreml-options.toml",
    "The options of Core ML's layers, by the number of their field.",
    {field.number: list(coreml_options(field.message_type)) for field in layers},
)
