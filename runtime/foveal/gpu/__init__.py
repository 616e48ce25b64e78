"""The GPU path: an upload, one CUDA graph and one wait per batch."""
