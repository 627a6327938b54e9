"""A gigabyte for Keras, TensorFlow, Flax and TFLite, and what their libraries do: python frameworks.py JOB PATH

Those libraries are not among the project's. `FRAMEWORKS_PYTHON` names a Python that has tensorflow, keras, flax
and ai-edge-litert.
"""

import os
import sys
from pathlib import Path

from scripts import keep_pages, measure_arrays

PYTHON = os.environ.get("FRAMEWORKS_PYTHON")
INPUTS = ("gigabyte.keras", "gigabyte.tensorflow", "gigabyte.msgpack", "gigabyte.tflite")
LAYERS, WIDTH = int(os.environ.get("FRAMEWORKS_LAYERS", 240)), 1024


def write(path, name):
    import numpy as np

    random = np.random.default_rng(0)
    kernels = {f"dense_{n}": random.standard_normal((WIDTH, WIDTH), "f4") / 32 for n in range(LAYERS)}
    if name.endswith(".keras"):
        import keras

        model = keras.Sequential([keras.Input((WIDTH,)), *(keras.layers.Dense(WIDTH, use_bias=False) for _ in kernels)])
        model.set_weights(list(kernels.values()))
        model.save(f"{path}.keras")
        os.replace(f"{path}.keras", path)
    elif name.endswith(".tensorflow"):
        import tensorflow as tf

        tf.train.Checkpoint(**{key: tf.Variable(array) for key, array in kernels.items()}).write(f"{path}/model")
    elif name.endswith(".tflite"):
        write_tflite(path, kernels)
    else:
        from flax import serialization

        Path(path).write_bytes(serialization.to_bytes({key: {"kernel": array} for key, array in kernels.items()}))


def write_tflite(path, kernels):
    """A chain of dense layers."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    tensors, operators, buffers = [schema.TensorT([1, WIDTH], name="x")], [], [schema.BufferT()]
    for key, array in kernels.items():
        last = len(tensors) - 1
        tensors.append(schema.TensorT([WIDTH, WIDTH], buffer=len(buffers), name=f"{key}/kernel"))
        tensors.append(schema.TensorT([1, WIDTH], name=f"{key}/MatMul"))
        buffers.append(schema.BufferT(array.reshape(-1).view("u1")))
        operators.append(schema.OperatorT(0, [last, last + 1, -1], [last + 2]))
    dense = schema.BuiltinOperator.FULLY_CONNECTED
    graph = schema.SubGraphT(tensors, [0], [len(tensors) - 1], operators)
    model = schema.ModelT(3, [schema.OperatorCodeT(dense, builtinCode=dense)], [graph], buffers=buffers)
    builder = flatbuffers.Builder(sum(array.nbytes for array in kernels.values()) + (1 << 20))
    builder.Finish(model.Pack(builder), b"TFL3")
    Path(path).write_bytes(builder.Output())


def tensors_of(path):
    """The shape of each tensor, and a function that reads it. Only TensorFlow and LiteRT can list without loading."""
    if path.endswith(".keras"):
        import keras

        return [(weight.shape, weight.numpy) for weight in keras.saving.load_model(path, compile=False).weights]
    if path.endswith(".tensorflow"):
        import tensorflow as tf

        reader = tf.train.load_checkpoint(f"{path}/model")
        shapes = reader.get_variable_to_shape_map().items()
        return [(shape, lambda key=key: reader.get_tensor(key)) for key, shape in shapes if shape]
    if path.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(path)
        kernels = [details for details in runner.get_tensor_details() if details["name"].endswith("kernel")]
        return [(kernel["shape"], lambda index=kernel["index"]: runner.get_tensor(index)) for kernel in kernels]
    from flax import serialization

    layers = serialization.msgpack_restore(Path(path).read_bytes()).values()
    return [(layer["kernel"].shape, lambda layer=layer: layer["kernel"]) for layer in layers]


def health(path):
    keep_pages()
    measure_arrays(read() for _, read in tensors_of(path))


if __name__ == "__main__":
    {"write": write, "list": tensors_of, "health": health}[sys.argv[1]](*sys.argv[2:])
