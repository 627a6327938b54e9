"""Write the tiny Keras, TensorFlow and Flax models in tests/data/keras-tensorflow-flax: python keras_samples.py

It needs tensorflow, tf-keras, keras and flax, which are too heavy for the tests. `expected/` has the
values that the framework itself reads from it.
"""

import os
import shutil
from pathlib import Path

import flax.serialization
import flax.traverse_util
import jax.numpy as jnp
import keras
import numpy as np
import tensorflow as tf
import tf_keras

FOLDER = Path(__file__).parents[2] / "tests/data/keras-tensorflow-flax"
RANDOM = np.random.default_rng(0)


def random(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def expect(name, arrays):
    as_numbers = {key: np.asarray(value) for key, value in arrays.items()}
    plain = {key: array.astype("f4") if array.dtype.kind == "V" else array for key, array in as_numbers.items()}
    np.savez_compressed(f"expected/{name}.npz", **{key: array for key, array in plain.items() if array.dtype != object})


def nested(library):
    """A trained model with a nested one, and a layer that is called twice."""
    layers = library.layers
    x = library.Input((4,), name="x")
    inner_input = library.Input((4,), name="inner_x")
    hidden = layers.BatchNormalization(name="norm")(layers.Dense(3, activation="relu", name="hidden")(inner_input))
    shared = layers.Dense(3, name="shared")
    first = shared(library.Model(inner_input, hidden, name="inner")(x))
    model = library.Model(x, layers.Add(name="sum")([first, shared(first)]))
    model.compile("adam", library.losses.MeanSquaredError(), metrics=["mae"])
    model.train_on_batch(random(2, 4), random(2, 3))
    return model


def write_keras():
    model = nested(keras)
    model.save("keras3.keras")
    model.save("keras3.h5")
    model.save_weights("sharded.weights.json", max_shard_size=150 / 1024**3)
    expect("keras3", {"/".join(weight.path.split("/")[-2:]): weight.numpy() for weight in model.weights})
    old = nested(tf_keras)
    old.save("keras2.h5")
    old.save("keras2.keras")
    old.save("saved_model", include_optimizer=False)
    expect("keras2", {weight.name.removesuffix(":0"): weight.numpy() for weight in old.weights})
    tf_keras.Sequential([tf_keras.Input((2,)), tf_keras.layers.Lambda(eval("lambda x: x * 2"))]).save("lambda.h5")


def write_quantised():
    configs = {
        "int8": keras.quantizers.Int8QuantizationConfig(),
        "int4": keras.quantizers.Int4QuantizationConfig(block_size=-1),
        "int4-blocks": keras.quantizers.Int4QuantizationConfig(block_size=4),
    }
    for name, config in configs.items():
        layers = [keras.layers.Embedding(7, 7, name="words"), keras.layers.Dense(7, name="square")]
        layers.append(keras.layers.Dense(6, use_bias=False, name="plain"))
        if name == "int8":
            layers.append(keras.layers.EinsumDense("abc,dce->abed", (None, 2, 2), name="heads"))
        model = keras.Sequential([keras.Input((2,), dtype="int32"), *layers])
        model.quantize(config=config)
        model.save(f"{name}.keras")
        expect(name, {layer.name: layer._quantized_weight().dequantize("float32") for layer in layers})


def write_checkpoints():
    v1 = tf.compat.v1
    for name, version in (("sliced", 2), ("version1", 1)):
        with tf.Graph().as_default(), v1.Session() as session:
            rows = v1.get_variable("rows", (200, 2), partitioner=v1.fixed_size_partitioner(3))
            columns = v1.get_variable("columns", (2, 5), partitioner=v1.fixed_size_partitioner(2, axis=1))
            counts = v1.get_variable("counts", initializer=tf.constant([-3, 1 << 40], tf.int64))
            v1.train.AdamOptimizer().minimize(tf.reduce_sum(tf.matmul(rows, columns)), var_list=list(columns))
            session.run(v1.global_variables_initializer())
            v1.train.Saver(write_version=version).save(
                session, f"./{name}.ckpt", write_meta_graph=version == 2, write_state=False
            )
            whole = {"rows": tf.convert_to_tensor(rows), "columns": tf.convert_to_tensor(columns), "counts": counts}
            expect(name, session.run(whole))


def write_graphs():
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        values = {
            "kernel": tf.constant(random(4, 3), name="kernel"),
            "filled": tf.constant(0.5, shape=(2, 3), name="filled"),
            "halves": tf.constant(random(700).tolist(), tf.float16, name="halves"),
            "negative": tf.constant(-7, tf.int8, shape=(30,), name="negative"),
        }
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
            for dtype in (tf.quint8, tf.qint8):
                name = f"{mode}_{dtype.name}"
                codes = tf.constant(RANDOM.integers(0, 127, (2, 3)).astype(dtype.as_numpy_dtype), dtype, name=name)
                values[name] = tf.quantization.dequantize(codes, -1.3, 2.1, mode)
        x = tf.compat.v1.placeholder(tf.float32, (None, 4), "x")
        tf.nn.relu(x @ values["kernel"], "y")
        expect("frozen", session.run(values))
    Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())

    module = tf.Module()
    module.scale = tf.Variable(random(2), name="scale")

    def writes(x):
        tf.io.write_file("written.txt", "text")
        tf.raw_ops.SaveV2(prefix="saved", tensor_names=["x"], shape_and_slices=[""], tensors=[x])
        return x * module.scale

    module.serve = tf.function(writes, input_signature=[tf.TensorSpec((2,))], autograph=False)
    tf.saved_model.save(module, "writes_files", module.serve)


def write_flax():
    flax.serialization.MAX_CHUNK_SIZE = 64
    params = {"Dense_0": {"kernel": random(40, 5), "bias": jnp.asarray(random(5), jnp.bfloat16)}}
    state = {"step": 3, "params": params, "batch_stats": {"mean": random(5)}, "opt_state": [{"mu": random(2, 2)}]}
    data = flax.serialization.to_bytes(state | {"loss": np.float32(0.25), "note": "fine"})
    Path("flax.msgpack").write_bytes(data)
    flat = flax.traverse_util.flatten_dict(flax.serialization.msgpack_restore(data), sep=".")
    expect("flax", {name: value for name, value in flat.items() if hasattr(value, "dtype")})


shutil.rmtree(FOLDER, ignore_errors=True)
(FOLDER / "expected").mkdir(parents=True)
os.chdir(FOLDER)
keras.utils.set_random_seed(0)
write_keras()
write_quantised()
write_checkpoints()
write_graphs()
write_flax()
