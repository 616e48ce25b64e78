"""The `calibrate` and `eval` commands."""
