"""torchao's int8 and FP8 tensors: pickled as a subclass with its codes in attributes, or flattened for safetensors."""

from functools import partial

from tensorloupe.engine.kernels.affine import affine
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.weights.schemes.layout import FLOAT8, Decoded, Layer, Layout, Undecodable
from tensorloupe.engine.weights.schemes.scaled import block_of


def decode(codes_ending: str, prefix: str, layer: Layer) -> Decoded:
    codes, scales, zeros = layer[codes_ending], layer[prefix + "scale"], layer.parts.get(prefix + "zero_point")
    wrapper = layer.parts.get("")
    shape = wrapper.shape if wrapper else None
    is_plain = codes.dtype in ("int8", *FLOAT8) and scales.dtype in ("float32", "float16", "bfloat16")
    # A zero that is a float is added after scaling, and a scale of the inputs has been taken out of the weight.
    has_more = (zeros and not zeros.dtype.startswith("int")) or prefix + "act_pre_scale" in layer.parts
    if not is_plain or has_more or shape not in (None, codes.shape):
        raise Undecodable("torchao in a packed layout", shape)
    block, assumption = block_of(codes.shape, scales, layer.settings)
    if assumption:  # Its blocks always divide the tensor evenly.
        block = tuple(map(ceil_div, codes.shape, scales.shape))
    scheme = f"torchao {'int8' if codes.dtype == 'int8' else 'FP8'}"
    return Decoded(scheme, affine(codes, scales, block, zeros or 0.0), (scales,), has_signed_scales=True)


def _layout(prefix: str, codes: str, wrappers: tuple[str, ...], weight: str = "") -> Layout:
    attributes = ["scale", "zero_point", "scale_and_zero", "per_tensor_scale", "act_pre_scale"]
    attributes += ["act_quant_scale", "act_quant_zero_point"]
    others = (*(prefix + name for name in attributes), *wrappers)
    decoding = partial(decode, prefix + codes, prefix)
    return Layout("torchao", prefix + codes, (prefix + codes,), others, decoding, weight=weight)


LAYOUTS = [
    _layout(".", "qdata", wrappers=("",)),
    _layout(".tensor_impl.", "int_data", wrappers=("", ".tensor_impl")),
    _layout("_weight_", "qdata", wrappers=(), weight="weight"),
]
