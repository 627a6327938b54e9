"""The classes of ONNX's protobuf messages."""

from typing import TYPE_CHECKING

from tensorloupe.engine.readers.onnx.loading import load_alone

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as messages
else:
    messages = load_alone("onnx_ml_pb2")

__all__ = ["messages"]
