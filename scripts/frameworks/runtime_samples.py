"""Write the tests' tiny models of runtimes, each with the values that its own framework computes for its weights.

    python scripts/frameworks/runtime_samples.py [tflite] [ort] [openvino] [coreml] [executorch]

They need ai-edge-litert, onnxruntime with onnx, openvino, coremltools, and executorch with torch.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parents[2] / "tests/data/runtimes"
RANDOM = np.random.default_rng(0)


def floats(*shape, dtype="f4"):
    return RANDOM.uniform(0.25, 1, shape).astype(dtype)


def integers(low, high, *shape, dtype="i1"):
    return RANDOM.integers(low, high, shape).astype(dtype)


def noise(size):
    """Any bytes are packed codes, so the framework alone decides their order."""
    return integers(0, 256, size, dtype="u1")


def expect(name, arrays):
    np.savez_compressed(FOLDER / f"{name}.npz", **{key: np.asarray(array, "f4") for key, array in arrays.items()})


def tflite():
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kinds, operators = schema.TensorType, schema.BuiltinOperator
    graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[graph], buffers=[schema.BufferT()])

    def value(name, kind, shape, data=None, **fields):
        if data is not None:
            model.buffers.append(schema.BufferT(data=np.frombuffer(data.tobytes(), "u1")))
            fields["buffer"] = len(model.buffers) - 1
        graph.tensors.append(schema.TensorT(name=name, type=kind, shape=shape, **fields))
        return len(graph.tensors) - 1

    def output(name, shape, operator, inputs, **fields):
        model.operatorCodes.append(schema.OperatorCodeT(min(operator, 127), builtinCode=operator))
        graph.outputs.append(value(f"{name}/out", kinds.FLOAT32, shape))
        graph.operators.append(schema.OperatorT(len(model.operatorCodes) - 1, inputs, graph.outputs[-1:], **fields))

    for name, kind, size, axis in (
        ("int4", kinds.INT4, 12, 0),
        ("int8", kinds.INT8, 24, 1),
        ("int2", kinds.INT2, 6, 0),
    ):
        count = (4, 6)[axis]
        scaling = schema.QuantizationParametersT(scale=floats(count), zeroPoint=integers(-1, 2, count, dtype="i8"))
        scaling.quantizedDimension = axis
        output(name, [4, 6], operators.DEQUANTIZE, [value(name, kind, [4, 6], noise(size), quantization=scaling)])

    def indices(*numbers):
        return schema.Int32VectorT(np.array(numbers, "i4"))

    levels = [
        schema.DimensionMetadataT(0, 2),
        schema.DimensionMetadataT(1, 0, 1, indices(0, 2, 3), 1, indices(0, 2, 1)),
    ]
    levels += [schema.DimensionMetadataT(0, 2), schema.DimensionMetadataT(0, 2)]
    layout = schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)
    output("sparse", [4, 6], operators.DENSIFY, [value("sparse", kinds.FLOAT32, [4, 6], floats(12), sparsity=layout)])

    scales = value("scales", kinds.FLOAT16, [4, 2], floats(4, 2, dtype="f2"))
    scaling = schema.QuantizationParametersT(detailsType=2, details=schema.BlockwiseQuantizationT(scales, -1, 32))
    unscaled = schema.QuantizationParametersT(scale=[0.0], zeroPoint=[0])
    rows = value("rows", kinds.INT32, [4], np.arange(4, dtype="i4"), quantization=unscaled)
    table = value("blocks", kinds.INT4, [4, 64], noise(128), quantization=scaling)
    output("blocks", [4, 64], operators.EMBEDDING_LOOKUP, [rows, table])

    def save(name):
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        (FOLDER / name).write_bytes(builder.Output())

    save("model.tflite")
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runner = Interpreter(str(FOLDER / "model.tflite"), experimental_op_resolver_type=plain)
    runner.allocate_tensors()
    runner.invoke()
    expect("tflite", {graph.tensors[number].name[:-4]: runner.get_tensor(number) for number in graph.outputs})

    # This one only has to be read. Its loop's body has operators that are not TFLite's own.
    body = graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    for name in ("Mine", "FlexErf", "FlexWriteFile"):
        output(name, [1], operators.CUSTOM, [])
        model.operatorCodes[-1].customCode = name
    graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    model.subgraphs = [graph, body]
    graph.inputs.append(value("x", kinds.FLOAT32, [1, 6], shapeSignature=[-1, 6]))
    output(
        "net/fc",
        [1, 4],
        operators.FULLY_CONNECTED,
        [0, value("arith.constant1", kinds.FLOAT32, [4, 6], floats(24)), -1],
    )
    loop = {"builtinOptionsType": schema.BuiltinOptions.WhileOptions, "builtinOptions": schema.WhileOptionsT(1, 1)}
    output("loop", [1, 4], operators.WHILE, graph.outputs[:], **loop)
    save("custom.tflite")


def tflite_sums():
    """Write three cumulative sums, of which the second runs backwards."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    graph = schema.SubGraphT(tensors=[], inputs=[0], outputs=[3], operators=[])
    graph.tensors = [schema.TensorT(shape=[4], name=f"x{number}") for number in range(4)]
    for number in range(3):
        operator = schema.OperatorT(inputs=[number], outputs=[number + 1])
        operator.builtinOptionsType = schema.BuiltinOptions.CumsumOptions
        operator.builtinOptions = schema.CumsumOptionsT(exclusive=True, reverse=number == 1)
        graph.operators.append(operator)
    code = schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.CUMSUM)
    model = schema.ModelT(version=3, operatorCodes=[code], subgraphs=[graph], buffers=[schema.BufferT()])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    Path("sums.tflite").write_bytes(builder.Output())


def ort():
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    codes = helper.make_tensor("w_quantized", TensorProto.INT4, (4, 8), noise(16).tobytes(), raw=True)
    weights = [codes, numpy_helper.from_array(floats(4, 2), "w_scale")]
    nodes = [helper.make_node("DequantizeLinear", ["w_quantized", "w_scale"], ["w"], axis=1, block_size=4)]
    nodes.append(helper.make_node("MatMul", ["x", "w"], ["y"], "/fc/MatMul"))
    x, y = (helper.make_tensor_value_info(name, 1, ["batch", width]) for name, width in (("x", 4), ("y", 8)))
    graph = helper.make_graph(nodes, "g", [x], [y], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(FOLDER / "model.ort")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    expect("ort", {"w": session.run(None, {"x": np.eye(4, dtype="f4")})[0]})


def openvino():
    import openvino as ov
    from openvino import opset13 as op

    def codes(name, kind, shape):
        tensor = ov.Tensor(getattr(ov.Type, kind), shape)
        tensor.data.view("u1").reshape(-1)[:] = noise(tensor.byte_size)
        return op.convert(op.constant(tensor, name=name), "f32")

    x, results = op.parameter([-1, 16], np.float32, name="x"), {}
    for kind in ("u4", "i4", "u8", "nf4", "f4e2m1", "u2", "u1"):
        values = codes(kind, kind, [4, 2, 8])
        if kind in ("u4", "u8"):
            values = op.subtract(values, codes(f"{kind}/zero_point", kind, [4, 2, 1]))
        values = op.multiply(values, op.constant(floats(4, 2, 1), name=f"{kind}/scale"))
        results[kind] = op.reshape(values, np.array([4, 16]), False)
    entries = op.gather(
        op.constant(floats(16), name="codebook/entries"), op.convert(codes("codebook", "u4", [4, 16]), "i32"), 0
    )
    results["codebook"] = op.multiply(entries, op.constant(floats(4, 1), name="codebook/scale"))
    product = op.matmul(x, results["u4"], False, True, name="__module.layers.0.fc/aten::linear/MatMul")
    choice = ov.op.if_op(op.greater(op.reduce_sum(x, [0, 1]), np.float32(0)).output(0))
    inner = [op.parameter([-1, 4], np.float32) for _ in range(2)]
    ends = [op.result(op.add(value, op.constant(floats(4), name=f"bias{n}"))) for n, value in enumerate(inner)]
    choice.set_then_body(ov.Model(ends[:1], inner[:1]))
    choice.set_else_body(ov.Model(ends[1:], inner[1:]))
    choice.set_input(product.output(0), *inner)
    model = ov.Model([*(values.output(0) for values in results.values()), choice.set_output(*ends)], [x])
    ov.save_model(model, FOLDER / "model.xml", compress_to_fp16=False)
    compiled = ov.Core().compile_model(FOLDER / "model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    expect("openvino", dict(zip(results, compiled(floats(1, 16)).values(), strict=False)))


def coreml():
    core_ml_network()
    core_ml_program("iOS16")
    core_ml_program("iOS18")


def core_ml_network():
    from coremltools.models import datatypes, neural_network, utils
    from coremltools.models.neural_network import quantization_utils as quantising

    builder = neural_network.NeuralNetworkBuilder([("v0", datatypes.Array(2, 5, 5))], [("v5", None)])
    linear, palette = "_linear_quantization", "_lookup_table_quantization_linear"
    modes = {"bits3": (3, linear), "bits4": (4, linear), "palette": (4, palette), "bits8": (8, linear)}
    for number, name in enumerate([*modes, "deconvolution"]):
        ends = {"input_name": f"v{number}", "output_name": f"v{number + 1}", "is_deconv": name not in modes}
        builder.add_convolution(name, 2, 3, 3, 3, 1, 1, "same", 1, floats(3, 3, 2, 3), None, False, **ends)
    expected = {}
    for layer in builder.spec.neuralNetwork.layers:
        shape, axis = ((3, 2, 3, 3), 0) if layer.name in modes else ((2, 3, 3, 3), 1)
        weights = layer.convolution.weights
        quantising._quantize_wp_field(weights, *modes.get(layer.name, (4, linear)), shape=shape, axis=axis)
        copy = type(weights).FromString(weights.SerializeToString())
        quantising._dequantize_wp(copy, shape, axis)
        expected[f"{layer.name}.weights"] = np.reshape(copy.floatValue, shape)
    utils.save_spec(builder.spec, str(FOLDER / "network.mlmodel"))
    expect("network", expected)


def core_ml_program(target):
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import types
    from coremltools.optimize import _utils

    def narrow(kind, low, high, *shape):
        return integers(low, high, *shape, dtype=types.nptype_from_builtin(types.string_to_builtin(kind)))

    def old_weights():
        shape, mask = np.array([4, 8], "u4"), noise(4)
        yield mb.constexpr_lut_to_dense(indices=noise(16), lut=floats(16), shape=shape, name="palette4")
        yield mb.constexpr_lut_to_dense(indices=noise(24), lut=floats(64), shape=shape, name="palette6")
        entries = floats(int(np.unpackbits(mask).sum()))
        yield mb.constexpr_sparse_to_dense(nonzero_data=entries, mask=mask, shape=shape, name="sparse")
        scaling = {"zero_point": integers(-3, 3, 8), "scale": floats(8), "axis": 1}
        yield mb.constexpr_affine_dequantize(quantized_data=integers(-99, 99, 4, 8), **scaling, name="affine")

    def new_weights():
        scaling = {"scale": floats(4, 2), "offset": narrow("int4", -8, 8, 4, 2)}
        yield mb.constexpr_blockwise_shift_scale(data=narrow("int4", -8, 8, 4, 8), **scaling, name="blocks")
        yield mb.constexpr_lut_to_dense(indices=narrow("uint3", 0, 8, 4, 8), lut=floats(2, 1, 8, 1), name="palettes")
        vectors = {"lut": floats(1, 1, 4, 2), "vector_axis": 0}
        yield mb.constexpr_lut_to_dense(indices=narrow("uint2", 0, 4, 2, 8), **vectors, name="vectors")
        palette = mb.constexpr_blockwise_shift_scale(data=integers(-99, 99, 1, 1, 16, 1), scale=floats(1, 1, 1, 1))
        yield mb.constexpr_lut_to_dense(indices=narrow("uint4", 0, 16, 4, 8), lut=palette, name="scaled_palette")
        mask = narrow("uint1", 0, 2, 4, 8)
        entries = narrow("int4", -8, 8, int(mask.sum()))
        mask, entries = mb.constexpr_sparse_blockwise_shift_scale(data_mask=mask, nonzero_data=entries, **scaling)
        yield mb.constexpr_sparse_to_dense(nonzero_data=entries, mask=mask, name="sparse_blocks")

    def values_of(weight):
        """An operation works out its values only from plain constants, so a chain is taken step by step."""
        op = weight.op
        if weight.name == "scaled_palette":
            return _utils.lut_to_dense(op.indices.val, op.lut.op.materialized_val_inference(), None)
        if weight.name == "sparse_blocks":
            return _utils.sparse_to_dense(*reversed(op.mask.op.materialized_val_inference()))
        return op.materialized_val_inference()

    expected, version = {}, getattr(ct.target, target)

    @mb.program([mb.TensorSpec((1, 8))], opset_version=version)
    def program(x):
        weights = list(old_weights() if target == "iOS16" else new_weights())
        expected.update((weight.name, values_of(weight)) for weight in weights)
        return mb.concat(values=[mb.linear(x=x, weight=weight) for weight in weights], axis=1, name="y")

    options = {"compute_precision": ct.precision.FLOAT32, "pass_pipeline": ct.PassPipeline.EMPTY}
    shutil.rmtree(FOLDER / f"{target}.mlpackage", ignore_errors=True)
    model = ct.convert(program, minimum_deployment_target=version, skip_model_load=True, **options)
    model.save(str(FOLDER / f"{target}.mlpackage"))
    expect(target, expected)


def executorch():
    import torch
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from torchao import quantization

    def export(module, shape, **options):
        return exir.to_edge_transform_and_lower(torch.export.export(module.eval(), (torch.ones(shape),)), **options)

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.ReLU()).to(memory_format=torch.channels_last)
    for name, is_external in (("model", False), ("external", True)):
        edge = export(net, (1, 2, 4, 4), constant_methods={"get_max_seq_len": 128})
        program = edge.to_executorch(exir.ExecutorchBackendConfig(external_constants=is_external))
        (FOLDER / f"{name}.pte").write_bytes(program.buffer)
        program.write_tensor_data_to_file(str(FOLDER))
    expect("executorch", {name: tensor.numpy() for name, tensor in net.state_dict().items()})

    net = torch.nn.Sequential(torch.nn.Linear(64, 4, bias=False))
    groups = quantization.granularity.PerGroup(32)
    quantization.quantize_(net, quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, groups))
    expect("xnnpack", {"weight": net[0].weight.dequantize().numpy()})
    (FOLDER / "xnnpack.pte").write_bytes(
        export(net, (1, 64), partitioner=[XnnpackPartitioner()]).to_executorch().buffer
    )

    quantised = torch.ops.quantized_decomposed
    if "out" not in quantised.dequantize_per_channel.overloads():  # Only a build with its kernels declares this.
        plain = str(quantised.dequantize_per_channel.default._schema).removesuffix(") -> Tensor")
        name, arguments = plain.split("(", 1)
        torch.library.define(f"{name}.out", f"({arguments}, Tensor(a!) out) -> Tensor(a!)")

    class Tables(torch.nn.Module):
        def __init__(self):
            super().__init__()
            arrays = {"bits4": noise(32).reshape(4, 8), "bits2": noise(16).reshape(4, 4), "groups": floats(4, 2)}
            arrays |= {
                "bits8": integers(-99, 99, 4, 16),
                "scales": floats(16),
                "zeros": integers(-3, 3, 16, dtype="i8"),
            }
            for name, array in arrays.items():
                self.register_buffer(name, torch.from_numpy(array))

        def forward(self, rows):
            return (
                quantised.embedding_4bit(self.bits4, self.groups, None, -8, 7, rows),
                quantised.embedding_2bit(self.bits2, self.groups, None, -2, 1, rows),
                quantised.dequantize_per_channel(self.bits8, self.scales, self.zeros, 1, -128, 127, torch.int8),
            )

    tables, rows = Tables(), torch.arange(4)
    expect("tables", dict(zip(("uint4", "uint2", "int8"), tables(rows), strict=True)))
    unchecked = exir.EdgeCompileConfig(_check_ir_validity=False)
    program = exir.to_edge(torch.export.export(tables, (rows,)), compile_config=unchecked).to_executorch()
    (FOLDER / "tables.pte").write_bytes(program.buffer)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    writers = {writer.__name__: writer for writer in (tflite, tflite_sums, ort, openvino, coreml, executorch)}
    for name in sys.argv[1:] or writers:
        writers[name]()
