"""The reader of ONNX, which lists a model without reading its weights."""
