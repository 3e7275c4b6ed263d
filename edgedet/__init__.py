"""Surface-defect detectors, from labelled images to a verified, fast engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgedet.errors import EdgedetError

if TYPE_CHECKING:
    from edgedet.detector import Detector
    from edgedet.runtime.detections import Detections

__version__ = "0.1.0"
__all__ = ["Detections", "Detector", "EdgedetError"]
_LAZY = {"Detector": "edgedet.detector", "Detections": "edgedet.runtime.detections"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'edgedet' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)
