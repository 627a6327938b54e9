"""Converting one value between float32 and the floats of 16 bits or fewer, with integer arithmetic."""

from typing import Any, NamedTuple

import numpy as np

from tensorloupe.engine.kernels.language import inlined, shift_left, shift_right

NO_CODE = -1
INFINITY_BITS = 0x7F800000
_NAN_BITS = 0x7FC00000


class BitFields(NamedTuple):
    """The fields of a narrow float, and the codes that are special."""

    sign_bit: int
    mantissa_bits: int
    bias: int
    largest: int  # This is the code of the largest finite value.
    infinity: int = NO_CODE
    nan: int = NO_CODE


FLOAT16 = BitFields(15, 10, bias=15, largest=0x7BFF, infinity=0x7C00, nan=0x7E00)
BFLOAT16 = BitFields(15, 7, bias=127, largest=0x7F7F, infinity=0x7F80, nan=0x7FC0)


@inlined
def float16_value(code: Any) -> np.float32:
    """Return the value of the low 16 bits. Where the processor has an instruction for this, the compiler uses that."""
    return narrow_value(code & 0xFFFF, FLOAT16)


@inlined
def float16_code(value: np.float32) -> Any:
    """Return the code of a value that is in range. The compiler uses an instruction for this too, if there is one."""
    return narrow_code(value, FLOAT16)


@inlined
def e4m3_value(code: Any) -> np.float32:
    """Return the value of a float8_e4m3fn code, by way of a float16 that is 256 times smaller."""
    value = float16_value(np.int16(np.int8(code)) << 7 & 0xBFFF) * np.float32(256)
    return float_of(_NAN_BITS) if code & 0x7F == 0x7F else value


@inlined
def e8m0_value(code: Any) -> np.float32:
    """Return the power of two that a byte stands for. The highest code is NaN."""
    bits = max(shift_left(code, 23), np.int32(1 << 22))  # The lowest code is a subnormal in float32.
    return float_of(_NAN_BITS if code == 0xFF else bits)


@inlined
def narrow_value(code: Any, fields: BitFields) -> np.float32:
    """Return the value of a code of any narrow float but bfloat16."""
    magnitude = np.int32(code & (shift_left(1, fields.sign_bit) - 1))
    aligned = shift_left(magnitude, 23 - fields.mantissa_bits)
    bits = np.int32(aligned + shift_left(127 - fields.bias, 23))
    if magnitude < shift_left(1, fields.mantissa_bits):
        bits = bits_of(np.float32(magnitude) * _power_of_two(1 - fields.bias - fields.mantissa_bits))
    if magnitude > np.int32(fields.largest):
        bits = np.int32(aligned | INFINITY_BITS)  # The mantissa tells NaN from Inf, as it does in float32.
    if np.int32(code) == np.int32(fields.nan):
        bits = np.int32(_NAN_BITS)
    return float_of(bits | shift_left(code ^ magnitude, 31 - fields.sign_bit))


@inlined
def narrow_code(value: np.float32, fields: BitFields) -> np.int32:
    """Return the code of a value that is in range."""
    magnitude = rounded_magnitude(magnitude_bits(value), fields)
    sign = shift_left(shift_right(bits_of(value), 31), fields.sign_bit)
    code = np.int32(magnitude | sign)
    # Some dtypes have their NaN where a negative zero would be.
    return np.int32(0) if code == np.int32(fields.nan) else code


@inlined
def out_of_range_code(value: np.float32, fields: BitFields) -> Any:
    """Return the code for NaN, Inf or a value that overflows. A dtype without Inf gives NaN for them all."""
    code = fields.nan if np.isnan(value) or fields.infinity == NO_CODE else fields.infinity
    return code | shift_left(shift_right(bits_of(value), 31), fields.sign_bit)


@inlined
def rounded_magnitude(bits: np.int32, fields: BitFields) -> np.int32:
    """Round the bits of a positive float32 to the nearest code, ties to even. Out of range, it is above `largest`."""
    dropped = 23 - fields.mantissa_bits
    just_below_half = shift_left(1, dropped - 1) - 1
    is_odd = shift_right(bits, dropped) & 1
    magnitude = shift_right(bits - shift_left(127 - fields.bias, 23) + just_below_half + is_odd, dropped)
    if fields.bias < 127 and bits < shift_left(128 - fields.bias, 23):
        # The last bit of this sum is worth the smallest subnormal, so the addition does the rounding.
        anchor = _power_of_two(1 - fields.bias + dropped)
        magnitude = np.int32(bits_of(float_of(bits) + anchor) - bits_of(anchor))
    return magnitude


@inlined
def float_of(bits: Any) -> np.float32:
    """Return the float32 that has these bits."""
    return np.int32(bits).view(np.float32)


@inlined
def bits_of(value: np.float32) -> np.int32:
    """Return the bits of a float32."""
    return np.float32(value).view(np.int32)


@inlined
def magnitude_bits(value: np.float32) -> np.int32:
    """Return the bits of `abs(value)`, which are ordered as the values are, with NaN above Inf."""
    return np.int32(bits_of(value) & 0x7FFFFFFF)


@inlined
def _power_of_two(exponent: int) -> np.float32:
    return float_of(shift_left(exponent + 127, 23))
