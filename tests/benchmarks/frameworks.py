"""A gigabyte in Keras's, TensorFlow's and Flax's formats, and what their libraries do: python frameworks.py JOB PATH

Those libraries are not among the project's. `FRAMEWORKS_PYTHON` names a Python that has tensorflow, keras and flax.
"""

import os
import sys
from pathlib import Path

from scripts import keep_pages, measure_arrays

PYTHON = os.environ.get("FRAMEWORKS_PYTHON")
INPUTS = ("gigabyte.keras", "gigabyte.tensorflow", "gigabyte.msgpack")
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
    else:
        from flax import serialization

        Path(path).write_bytes(serialization.to_bytes({key: {"kernel": array} for key, array in kernels.items()}))


def tensors_of(path):
    """The shape of each tensor, and a function that reads it. Only TensorFlow can list without loading."""
    if path.endswith(".keras"):
        import keras

        return [(weight.shape, weight.numpy) for weight in keras.saving.load_model(path, compile=False).weights]
    if path.endswith(".tensorflow"):
        import tensorflow as tf

        reader = tf.train.load_checkpoint(f"{path}/model")
        shapes = reader.get_variable_to_shape_map().items()
        return [(shape, lambda key=key: reader.get_tensor(key)) for key, shape in shapes if shape]
    from flax import serialization

    layers = serialization.msgpack_restore(Path(path).read_bytes()).values()
    return [(layer["kernel"].shape, lambda layer=layer: layer["kernel"]) for layer in layers]


def health(path):
    keep_pages()
    measure_arrays(read() for _, read in tensors_of(path))


if __name__ == "__main__":
    {"write": write, "list": tensors_of, "health": health}[sys.argv[1]](*sys.argv[2:])
