"""Measuring speed and accuracy on one and the same engine."""
