"""INT8 calibration and accuracy measurement."""
