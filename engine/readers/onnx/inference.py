"""Running onnx's shape inference. It holds the interpreter lock and can crash, so another process calls this."""

from contextlib import suppress

from tensorloupe.engine.readers.onnx.loading import load_alone

_OPSET_WITH_PROPAGATION = 15  # From this version on, operators pass computed shapes along as data.


def with_inferred_shapes(model: bytes, opset: int) -> bytes:
    """Return a serialised model with the types of its values filled in."""
    core = load_alone("onnx_cpp2py_export")
    if opset < _OPSET_WITH_PROPAGATION:
        with suppress(Exception):  # A model that cannot be converted still gets some shapes.
            model = core.version_converter.convert_version(model, _OPSET_WITH_PROPAGATION)
    check_types, is_strict, propagates_data = False, False, True
    return bytes(core.shape_inference.infer_shapes(model, check_types, is_strict, propagates_data))
