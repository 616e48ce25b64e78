"""From a portable ONNX file to a TensorRT engine."""
