"""One model's matrices in every dtype, GGUF type and quantisation scheme. A file is named SIZE-FORM.SUFFIX."""

from formats import samples
from schemes import SCHEMES, codes, scales

FLOATS = ("float64", "float32", "bfloat16", "float16")
FLOATS += ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu")
INTEGERS = ("int8", "uint8", "int16", "int32", "int64", "bool")
# These are the types that the gguf library decodes, so that there is a script to compare with.
GGUF_TYPES = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "TQ1_0", "TQ2_0")
GGUF_TYPES += ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4")
ONNX_FORMS = ("qdq", "nbits")
SUFFIXES = dict.fromkeys((*FLOATS, *INTEGERS, *SCHEMES), "safetensors")
SUFFIXES |= dict.fromkeys(GGUF_TYPES, "gguf") | dict.fromkeys(ONNX_FORMS, "onnx")


def write(model, form, path):
    """Write the tensors of a float model in another form. Quantised forms get random codes, and only the matrices."""
    import torch
    from safetensors.torch import save_file

    shapes = [tensor.shape for tensor in model.values() if tensor.dim() == 2]
    if form in GGUF_TYPES:
        write_gguf(shapes, form, path)
    elif form in ONNX_FORMS:
        write_onnx(shapes, form, path)
    elif form in SCHEMES:
        layers = enumerate(SCHEMES[form].make(*shape) for shape in shapes)
        save_file({f"layers.{n}.proj.{end}": tensor for n, layer in layers for end, tensor in layer.items()}, path)
    else:
        factor = 1 if form in FLOATS else 1000
        save_file({name: (tensor * factor).to(getattr(torch, form)) for name, tensor in model.items()}, path)


def write_gguf(shapes, type_name, path):
    import gguf
    import numpy as np

    kind, random = gguf.GGMLQuantizationType[type_name], np.random.default_rng(0)
    length, size = gguf.GGML_QUANT_SIZES[kind]
    # The library cannot make most types, so these are the random blocks whose values are of a weight's size.
    blocks = random.integers(0, 256, (20_000, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    blocks = blocks[(largest > 0) & (largest < max(10, np.nanquantile(largest, 0.01)))]
    tensors = {
        f"blk.{number}.ffn_up.weight": (random.choice(blocks, rows * columns // length).reshape(rows, -1), kind)
        for number, (rows, columns) in enumerate(shapes)
    }
    samples().write_gguf(path, tensors)


def write_onnx(shapes, form, path):
    from onnx import helper, numpy_helper, save

    nodes, weights = [], []
    for number, (outputs, inputs) in enumerate(shapes):
        names = [f"w{number}_quantized", f"w{number}_scale"]
        if form == "qdq":
            parts = codes(outputs, inputs, dtype="int8"), scales(outputs, dtype="float32")
            nodes.append(helper.make_node("DequantizeLinear", names, [f"w{number}"], axis=0))
        else:
            parts = codes(outputs, inputs // 32, 16, dtype="uint8"), scales(outputs, inputs // 32, dtype="float32")
            settings = {"K": inputs, "N": outputs, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
            nodes.append(helper.make_node("MatMulNBits", ["x", *names], [f"y{number}"], **settings))
        weights += [numpy_helper.from_array(part.numpy(), name) for part, name in zip(parts, names, strict=True)]
    save(helper.make_model(helper.make_graph(nodes, "g", [], [], weights)), str(path))
