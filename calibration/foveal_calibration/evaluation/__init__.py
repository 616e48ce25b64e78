"""Accuracy of models side by side, with or without labels."""
