"""Surface-defect detectors, from labelled images to a verified, fast engine."""

__version__ = "0.1.0"
