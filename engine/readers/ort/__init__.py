"""The flatbuffers of ONNX Runtime."""
