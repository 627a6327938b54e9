"""Renew the names that the scan knows as Keras's and TensorFlow's own: python known_names.py

It needs tensorflow, tf-keras and keras. Read what it adds: an operation that reaches files or the network also belongs
in `engine/readers/tensorflow/operations.py`.
"""

import inspect
from pathlib import Path

import keras
import tensorflow as tf
import tf_keras
from tensorflow.python.framework import op_def_registry

RESOURCES = Path(__file__).parents[2] / "resources"
PARTS = ["layers", "initializers", "regularizers", "constraints", "activations", "optimizers", "losses", "metrics"]
# Earlier releases wrote these, and the first few are spellings of plain values.
OTHERS = """__tuple__ __keras_tensor__ __tensor__ __numpy__ __bytes__ __slice__ __ellipsis__ __typespec__ TensorShape
TypeSpec TensorSpec Sequential Functional Model Policy LossScaleOptimizer LossScaleOptimizerV3 SlicingOpLambda AddLoss
AddMetric Merge Highway MaxoutDense TimeDistributedDense Deconvolution2D AtrousConvolution1D AtrousConvolution2D SReLU
CuDNNLSTM CuDNNGRU BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization InstanceProperty InstanceMethod
TFOpLambda TensorFlowOpLayer DenseFeatures RandomFourierFeatures"""


def descendants(base):
    for child in base.__subclasses__():
        yield child.__name__
        yield from descendants(child)


def keras_names():
    modules = [getattr(library, part) for library in (keras, tf_keras) for part in PARTS]
    modules += [keras.optimizers.schedules, keras.dtype_policies, keras.quantizers]
    names = {name for module in modules for name, value in vars(module).items() if callable(value)}
    names -= {"get", "serialize", "deserialize"}
    return names | set(descendants(keras.Operation)) | set(OTHERS.split())


def tensorflow_operations():
    names = {name for name, value in vars(tf.raw_ops).items() if inspect.isfunction(value)}
    fused = ["_FusedConv2D", "_FusedMatMul", "_FusedDepthwiseConv2dNative", "_FusedBatchNormEx", "_Arg", "_Retval"]
    return names | {name for name in fused if op_def_registry.get(name)}


for file, names in {"keras-names.txt": keras_names(), "tensorflow-operations.txt": tensorflow_operations()}.items():
    (RESOURCES / file).write_text("".join(f"{name}\n" for name in sorted(names)))
