"""Fine-tuning of any exported model: its ONNX graph runs in torch, and its spec chooses the loss."""
