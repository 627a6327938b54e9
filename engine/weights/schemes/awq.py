"""AWQ's GEMM layout: 4-bit integers packed along the outputs, in an interleaved order."""

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.packed import dequantised, unpacked
from tensorloupe.engine.weights.schemes.blocks import block_length, transposed
from tensorloupe.engine.weights.schemes.layout import Decoded, Layer, Layout, Undecodable, matrix_shape


def decode(layer: Layer) -> Decoded:
    packed, scales = layer["qweight"], layer["scales"]
    (inputs, words), (groups, outputs) = matrix_shape(packed), matrix_shape(scales)
    version = str(layer.settings.get("version") or layer.settings.get("format") or "gemm").upper()
    if inputs == groups:  # GEMV has a row of codes and a row of scales for each output.
        raise Undecodable("AWQ GEMV", (inputs, 8 * words))
    if version != "GEMM" or packed.dtype != "int32" or outputs != 8 * words:
        raise Undecodable("AWQ in another layout" if version == "GEMM" else f"AWQ {version}")
    group_size, assumption = block_length(inputs, groups, [layer.settings.get("group_size")], "group_size")
    codes, zeros = _by_output(packed, inputs, outputs), _by_output(layer["qzeros"], groups, outputs)
    values = dequantised(codes, transposed(scales), (1, group_size), zeros=zeros)
    return Decoded("AWQ 4-bit", values, (scales,), has_signed_scales=True, assumption=assumption)


def _by_output(packed: Tensor, rows: int, outputs: int) -> Tensor:
    """Return packed fields with a row for each output. A word holds the outputs 0, 2, 4, 6, 1, 3, 5 and 7."""
    if packed.shape != (rows, outputs // 8):
        raise ValueError(f"{packed.name} does not fit the scales")
    # Transposing whole words first moves an eighth as many elements across the matrix.
    fields = ops.reshape(unpacked(transposed(packed), 4, (outputs // 8, 8 * rows)), (outputs // 8, rows, 2, 4))
    return ops.reshape(ops.permute(fields, (0, 3, 2, 1)), (outputs, rows))


LAYOUTS = [Layout("AWQ GEMV", "qweight", ("scaled_zeros",), ("scales",))]
