"""Rewrites of an ONNX graph that hold for every family."""
