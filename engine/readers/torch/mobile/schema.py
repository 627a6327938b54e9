"""The numbers that torch's `mobile_bytecode.fbs` gives to types, opcodes and the fields of its tables."""

SCALAR_TYPES = dict(
    enumerate(
        """Byte Char Short Int Long Half Float Double ComplexHalf ComplexFloat ComplexDouble Bool QInt8 QUInt8 QInt32
        BFloat16 QUInt4x2 QUInt2x4 Bits1x8 Bits2x4 Bits4x2 Bits8 Bits16 Float8_e5m2 Float8_e4m3fn Float8_e5m2fnuz
        Float8_e4m3fnuz UInt16 UInt32 UInt64""".split()  # noqa: SIM905
    )
) | {44: "Float8_e8m0fnu", 45: "Float4_e2m1fn_x2"}
OPCODES = dict(
    enumerate(
        """OP OPN LOAD MOVE STOREN STORE DROP DROPR LOADC JF JMP LOOP RET WAIT CALL GUARD TYPECHECK FAIL_GUARD
        PROFILE_OP TAIL_CALL INTERFACE_CALL GET_ATTR SET_ATTR LIST_UNPACK TUPLE_CONSTRUCT NAMED_TUPLE_CONSTRUCT
        LIST_CONSTRUCT DICT_CONSTRUCT CREATE_OBJECT ISINSTANCE TUPLE_SLICE TUPLE_INDEX RAISE_EXCEPTION DICT_INDEX
        UNCHECKED_CAST __IS__ UN_INITIALIZED __ISNOT__ FORMAT DEVICE DTYPE DIM __NOT__ TO_LIST NUM_TO_TENSOR IS_CUDA
        FORK WARN ENTER EXIT AWAITABLE""".split()  # noqa: SIM905
    )
)


class Tag:
    """The types that a value can have."""

    NONE = 0
    INT = 1
    BOOL = 2
    DOUBLE = 3
    COMPLEX = 4
    TENSOR = 5
    STRING = 6
    LIST = 7
    TUPLE = 8
    DICT = 9
    OBJECT = 10
    INT_LIST = 11
    DOUBLE_LIST = 12
    BOOL_LIST = 13
    DEVICE = 14
    ENUM = 15
    FUNCTION = 16


class Module:
    """The fields of the root table."""

    BYTECODE_VERSION = 0
    EXTRA_FILES = 1
    METHODS = 2
    STATE = 3
    VALUES = 4
    STORAGES = 6
    CLASSES = 7
    SOURCES = 8


class Value:
    """The fields of an entry in the module's list of values."""

    TAG = 0
    CONTENT = 1


class Wrapper:
    """The only field of a string, a list, a tuple or a storage. In a function, this is its name."""

    CONTENT = 0


class Dict:
    """The fields of a dict."""

    KEYS = 0
    VALUES = 1


class Enum:
    """The fields of a member of an enum."""

    VALUE = 1


class Object:
    """The fields of an instance of a class."""

    CLASS = 0
    STATE = 1
    ATTRIBUTES = 2


class Class:
    """The fields of a class."""

    NAME = 0
    KIND = 1
    ATTRIBUTE_NAMES = 2


CLASS_WITH_ATTRIBUTES = 1  # An object of any other kind of class has a state in place of attributes.


class Tensor:
    """The fields of a tensor."""

    STORAGE = 0
    SCALAR_TYPE = 1
    OFFSET = 2
    SIZES = 3
    STRIDES = 4
    QUANTISATION = 6


class Quantisation:
    """The fields of a tensor's quantisation, with one scale or with one for each channel."""

    SCALE = 1
    ZERO_POINT = 2
    SCALES = 3
    ZERO_POINTS = 4
    AXIS = 5


class File:
    """The fields of an extra file or a source file."""

    NAME = 0
    CONTENT = 1


class Function:
    """The fields of a method."""

    NAME = 0
    INSTRUCTIONS = 1
    OPERATORS = 2
    CONSTANTS = 3
    TYPES = 4
    REGISTER_SIZE = 5
    SIGNATURE = 6


class Operator:
    """The fields of an operator."""

    NAME = 0
    OVERLOAD = 1
    ARGUMENT_COUNT = 2


class Signature:
    """The fields of a method's schema."""

    ARGUMENTS = 0
    RETURNS = 1


class Argument:
    """The fields of an argument or a result."""

    NAME = 0
    TYPE = 1
    DEFAULT = 2
