"""The numbers that ExecuTorch's schemas give to types and the fields of their tables."""

DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))),
    **dict(enumerate(("complex32", "complex64", "complex128", "bool", "int8", "uint8", "int32", "bfloat16"), 8)),
    **dict(enumerate(("bits16", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"), 22)),
    **dict(enumerate(("uint16", "uint32", "uint64"), 27)),
}
# XNNPACK stores a 4-bit weight with 8 added.
XNNPACK_DTYPES = {
    **dict(enumerate(("float32", "float16", "int8", "uint8", "int32", "int8", "int32", "uint4", "int8", "uint4"), 1)),
    **dict(enumerate(("int8", "int32", "float32", "bfloat16"), 11)),
}
# Each kind of XNNPACK node, from number 1 on, has the fields of its inputs and those of its outputs.
XNNPACK_NODES: tuple[tuple[str, tuple[int, ...], tuple[int, ...]], ...] = (
    ("Add", (0, 1), (2,)),
    ("FullyConnected", (0, 1, 2), (3,)),
    ("Softmax", (0,), (1,)),
    ("Sigmoid", (0,), (1,)),
    ("StaticTranspose", (2,), (3,)),
    ("Clamp", (0,), (1,)),
    ("Conv2d", (15, 16, 17), (18,)),
    ("Div", (0, 1), (2,)),
    ("StaticResizeBilinear2D", (2,), (3,)),
    ("StaticConstantPad", (3,), (4,)),
    ("AvgPooling2d", (10,), (11,)),
    ("Minimum", (0, 1), (2,)),
    ("DepthwiseConv2d", (15, 16, 17), (18,)),
    ("MaxPooling2d", (10,), (11,)),
    ("Multiply", (0, 1), (2,)),
    ("Subtract", (0, 1), (2,)),
    ("Floor", (0,), (1,)),
    ("Convert", (0,), (1,)),
    ("GlobalAvgPooling2d", (0,), (1,)),
    ("StaticReshape", (2,), (3,)),
    ("ArgMaxPooling2d", (6,), (7, 8)),
    ("SquareRoot", (0,), (1,)),
    ("Ceiling", (0,), (1,)),
    ("Hardswish", (0,), (1,)),
    ("LeakyReLU", (1,), (2,)),
    ("Maximum", (0, 1), (2,)),
    ("Negate", (0,), (1,)),
    ("Square", (0,), (1,)),
    ("ELU", (1,), (2,)),
    ("Abs", (0,), (1,)),
    ("PReLU", (0, 1), (2,)),
    ("Concatenate2", (1, 2, 3, 4, 7), (5,)),
    ("Concatenate3", (1, 2, 3, 4, 7), (5,)),
    ("Concatenate4", (1, 2, 3, 4, 7), (5,)),
    ("StaticSlice", (3,), (4,)),
    ("ScaledDotProductAttention", (0, 1, 2, 3, 4), (5,)),
    ("BatchMatrixMultiply", (0, 1), (2,)),
    ("Concatenate5", (1, 2, 3, 4, 7), (5,)),
    ("ConvTranspose2d", (15, 16, 17), (18,)),
    ("ReciprocalSquareRoot", (0,), (1,)),
    ("Log", (0,), (1,)),
    ("Gelu", (0,), (1,)),
    ("Tanh", (0,), (1,)),
    ("Exp", (0,), (1,)),
    ("Sin", (0,), (1,)),
    ("Copy", (0,), (1,)),
    ("Cos", (0,), (1,)),
    ("ApproxGelu", (0,), (1,)),
    ("DepthToSpace2d", (1,), (2,)),
    ("StaticMean", (1,), (2,)),
)


class Program:
    """The fields of the root table."""

    VERSION = 0
    PLANS = 1
    INLINE_CONSTANTS = 2
    INLINE_BLOBS = 3
    SEGMENTS = 4
    CONSTANTS = 5
    MUTABLE_DATA = 6
    NAMED_DATA = 7


class DataFile:
    """The fields of a data file's root table."""

    SEGMENTS = 1
    NAMED_DATA = 2


class NamedData:
    """The fields of a named segment. A layout is a type, sizes and the order of the axes."""

    KEY = 0
    SEGMENT = 1
    LAYOUT = 2


class Plan:
    """The fields of a method."""

    NAME = 0
    VALUES = 2
    INPUTS = 3
    OUTPUTS = 4
    CHAINS = 5
    OPERATORS = 6
    DELEGATES = 7


class Chain:
    """The fields of a list of instructions."""

    INSTRUCTIONS = 2


class Kind:
    """The types that a value can have."""

    NONE = 1
    INT = 2
    BOOL = 3
    DOUBLE = 4
    TENSOR = 5
    STRING = 6
    INT_LIST = 7
    DOUBLE_LIST = 8
    BOOL_LIST = 9
    TENSOR_LIST = 10
    OPTIONAL_TENSOR_LIST = 11


class Tensor:
    """The fields of a tensor."""

    TYPE = 0
    SIZES = 2
    ORDER = 3
    DATA = 5
    ALLOCATION = 6
    EXTRA = 9


class Extra:
    """The fields of a tensor's further facts."""

    MUTABLE_SEGMENT = 0
    NAME = 1
    IS_EXTERNAL = 2


class Delegate:
    """The fields of a delegate. Its blob is whether it is a segment, and a number."""

    BACKEND = 0
    BLOB = 1


class XnnGraph:
    """The fields of the root table of XNNPACK's blob."""

    NODES = 1
    VALUES = 2
    INPUTS = 4
    OUTPUTS = 5
    INLINE_CONSTANTS = 6
    CONSTANTS = 8


class XnnTensor:
    """The fields of one of XNNPACK's values."""

    TYPE = 0
    SHAPE = 2
    DATA = 3
    EXTERNAL_ID = 4
    ID = 6


class XnnConstant:
    """The fields of the place of a constant, which is an offset or a key."""

    OFFSET = 0
    KEY = 2
