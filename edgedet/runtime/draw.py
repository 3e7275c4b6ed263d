"""Drawing detections on their frame."""

from __future__ import annotations

import cv2
import numpy as np

from edgedet.runtime.detections import Detections

# BGR, light enough for black text, and distinct with the common kinds of colour blindness.
COLOURS = ((0, 159, 230), (233, 180, 86), (115, 190, 0), (66, 228, 240), (60, 110, 255), (190, 140, 225))
FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw(frame: np.ndarray, found: Detections) -> np.ndarray:
    """A BGR copy of an 8-bit frame, with a labelled box for each detection."""
    picture = cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR) if frame.ndim == 2 else frame.copy()
    scale = max(0.35, max(picture.shape) / 1600)
    stroke = max(1, round(2 * scale))
    boxes = zip(found.xyxy.round().astype(int).tolist(), found.confidence, found.class_id, strict=True)
    for (x1, y1, x2, y2), confidence, class_id in reversed(list(boxes)):
        colour, label = COLOURS[class_id % len(COLOURS)], f"{found.classes[class_id]} {confidence:.2f}"
        cv2.rectangle(picture, (x1, y1), (x2 - 1, y2 - 1), colour, stroke)
        (width, height), descent = cv2.getTextSize(label, FONT, scale, stroke)
        left, top = max(0, min(x1, picture.shape[1] - width)), max(0, y1 - height - descent)
        cv2.rectangle(picture, (left, top), (left + width, top + height + descent), colour, cv2.FILLED)
        cv2.putText(picture, label, (left, top + height), FONT, scale, (0, 0, 0), stroke, cv2.LINE_AA)
    return picture
