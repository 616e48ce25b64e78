"""Post-training quantisation: where Q/DQ goes, with which scales, and what stays in float."""
