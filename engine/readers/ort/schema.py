"""The numbers that ONNX Runtime's `ort.fbs` gives to the fields of its tables."""


class Session:
    """The fields of the root table."""

    VERSION = 0
    MODEL = 1


class Model:
    """The fields of a model. An opset is a domain and a version, and an entry of the metadata a key and a value."""

    IR_VERSION = 0
    OPSETS = 1
    PRODUCER = 2
    PRODUCER_VERSION = 3
    GRAPH = 7
    METADATA = 9


class Graph:
    """The fields of a graph."""

    INITIALIZERS = 0
    VALUES = 1
    NODES = 2
    INPUTS = 5
    OUTPUTS = 6
    SPARSE_INITIALIZERS = 7


class Node:
    """The fields of a node."""

    NAME = 0
    DOMAIN = 2
    OPERATOR = 5
    INPUTS = 8
    OUTPUTS = 9
    ATTRIBUTES = 10


class Attribute:
    """The fields of an attribute. The one that holds its value is `TYPE` plus its type's number."""

    NAME = 0
    TYPE = 2
    FLOAT = 3
    INT = 4
    STRING = 5
    TENSOR = 6
    GRAPH = 7
    FLOATS = 8
    INTS = 9
    STRINGS = 10


class Tensor:
    """The fields of a tensor."""

    NAME = 0
    SHAPE = 2
    TYPE = 3
    DATA = 4
    EXTERNAL_OFFSET = 6


class Sparse:
    """The fields of a sparse tensor."""

    VALUES = 0
    INDICES = 1
    SHAPE = 2


class Value:
    """The fields of a value."""

    NAME = 0
    TYPE = 2


class Type:
    """The fields of a type. A tensor's content is its element type and its shape."""

    KIND = 1
    CONTENT = 2


class Length:
    """The fields of one axis's length."""

    KIND = 0
    NUMBER = 1
    SYMBOL = 2
