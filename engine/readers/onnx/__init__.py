"""ONNX, listed without reading the weights."""
