"""The numbers that TFLite's `schema.fbs` gives to types, operators and the fields of its tables."""

DTYPES = dict(
    enumerate(
        """float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 object object
        uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2""".split()  # noqa: SIM905
    )
)
OPERATORS = dict(
    enumerate(
        """ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
        EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
        LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
        RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
        CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
        SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
        BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
        CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
        SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
        ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
        REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
        LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
        WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
        NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
        BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
        REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
        CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
        BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
        UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
        RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY
        STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
        STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL
        STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
        STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER
        STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
        STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
        STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
        STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
        DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
        STABLEHLO_CBRT STABLEHLO_CASE""".split()  # noqa: SIM905
    )
)

# The names of an enumeration's values stand in place of a `struct` code.
_PADDING = "padding", ("SAME", "VALID")
_ACTIVATION = "activation", ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
_STRIDES = ("stride_w", "i"), ("stride_h", "i")
_DILATIONS = ("dilation_w", "i"), ("dilation_h", "i")
_MASKS = tuple((f"{name}_mask", "i") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis"))
# These are the first fields of the options that are shown, by their operators.
OPTIONS: dict[str, tuple[tuple[str, str | tuple[str, ...]], ...]] = {
    **dict.fromkeys(("ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "L2_NORMALIZATION", "RNN"), (_ACTIVATION,)),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), (_ACTIVATION, ("cell_clip", "f"), ("proj_clip", "f"))),
    **dict.fromkeys(
        ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
        (_PADDING, *_STRIDES, ("filter_width", "i"), ("filter_height", "i"), _ACTIVATION),
    ),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), (("keep_dims", "?"),)),
    **dict.fromkeys(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), (("block_size", "i"),)),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), (("num_splits", "i"),)),
    **dict.fromkeys(("PACK", "UNPACK"), (("count", "i"), ("axis", "i"))),
    "CONV_2D": (_PADDING, *_STRIDES, _ACTIVATION, *_DILATIONS),
    "DEPTHWISE_CONV_2D": (_PADDING, *_STRIDES, ("depth_multiplier", "i"), _ACTIVATION, *_DILATIONS),
    "TRANSPOSE_CONV": (_PADDING, *_STRIDES, _ACTIVATION),
    "BATCH_MATMUL": (("adj_x", "?"), ("adj_y", "?")),
    "CONCATENATION": (("axis", "i"), _ACTIVATION),
    "GATHER": (("axis", "i"), ("batch_dims", "i")),
    "GELU": (("approximate", "?"),),
    "LEAKY_RELU": (("alpha", "f"),),
    "SOFTMAX": (("beta", "f"),),
    "STRIDED_SLICE": _MASKS,
}
# The one field of these operators' options is a list, which has this name and type.
LISTS = {"RESHAPE": ("new_shape", "i"), "SQUEEZE": ("axes", "i"), "BUCKETIZE": ("boundaries", "f")}
# The first fields of these operators' options are the numbers of subgraphs.
BODIES = {
    "IF": ("then", "else"),
    "WHILE": ("condition", "body"),
    "STABLEHLO_WHILE": ("condition", "body"),
    "CALL_ONCE": ("initialiser",),
}


class Model:
    """The fields of the root table."""

    VERSION = 0
    OPERATOR_CODES = 1
    SUBGRAPHS = 2
    DESCRIPTION = 3
    BUFFERS = 4
    METADATA = 6
    SIGNATURES = 7
    EXTERNAL_GROUPS = 8
    EXTERNAL_BUFFERS = 9


class Subgraph:
    """The fields of a subgraph."""

    TENSORS = 0
    INPUTS = 1
    OUTPUTS = 2
    OPERATORS = 3
    NAME = 4


class Tensor:
    """The fields of a value, which may be a constant."""

    SHAPE = 0
    TYPE = 1
    BUFFER = 2
    NAME = 3
    QUANTISATION = 4
    SPARSITY = 6
    SHAPE_SIGNATURE = 7
    EXTERNAL_BUFFER = 10


class Buffer:
    """The fields of a buffer, which has either data or a place in the file."""

    DATA = 0
    OFFSET = 1
    SIZE = 2


class ExternalBuffer:
    """The fields of a buffer in another file, which its group names."""

    ID = 0
    GROUP = 1
    OFFSET = 2
    LENGTH = 3
    PACKING = 4


class Operator:
    """The fields of a node."""

    CODE = 0
    INPUTS = 1
    OUTPUTS = 2
    OPTIONS = 4
    CUSTOM_OPTIONS = 5
    LARGE_OPTIONS_OFFSET = 9
    LARGE_OPTIONS_SIZE = 10
    MORE_OPTIONS = 12


class OperatorCode:
    """The fields of a kind of node."""

    OLD_BUILTIN = 0
    CUSTOM = 1
    BUILTIN = 3


class Composite:
    """The fields of a composite's options, or the name in a custom call's."""

    NAME = 0
    SUBGRAPH = 1


class Quantisation:
    """The fields of a tensor's quantisation."""

    SCALES = 2
    ZERO_POINTS = 3
    DETAILS_KIND = 4
    DETAILS = 5
    AXIS = 6


class Blockwise:
    """The fields of quantisation by blocks, whose scales and zero points are tensors."""

    SCALES = 0
    ZERO_POINTS = 1
    BLOCK_SIZE = 2
    BLOCK_SHAPE = 3


class Sparsity:
    """The fields of a sparse tensor's layout."""

    ORDER = 0
    BLOCK_MAP = 1
    LEVELS = 2


class Level:
    """The fields of one level of that layout. The type of a list is in the field before it."""

    IS_SPARSE = 0
    DENSE_SIZE = 1
    SEGMENTS = 3
    INDICES = 5


class Metadata:
    """The fields of an entry of the metadata."""

    NAME = 0
    BUFFER = 1


class Signature:
    """The fields of an entry point."""

    KEY = 2
    SUBGRAPH = 4
