"""The CPU path: the default with no GPU, and the oracle for the kernels."""
