"""Accuracy figures and the matching of boxes."""
