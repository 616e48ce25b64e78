"""Checkpoints in, ONNX out."""
