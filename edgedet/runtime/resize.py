"""The one rule that turns a frame into the network's input, in training, evaluation and deployment.

The frame becomes 8-bit, is scaled bilinearly to fit with its shape kept, and is placed at the top left.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import cv2
import numpy as np

from edgedet.errors import EdgedetError

PAD = 114
UNKNOWN_RANGE_BELOW = 4096  # a 16-bit frame that stays under this is probably 8-, 10- or 12-bit data


class Stored(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def read(self) -> Callable[[], np.ndarray]: ...


def checked_pixel_range(pixel_range: tuple[int, int] | None) -> tuple[int, int] | None:
    if pixel_range is not None and not (len(pixel_range) == 2 and 0 <= pixel_range[0] < pixel_range[1] <= 65535):
        raise EdgedetError(f"The pixel range {pixel_range} is not valid. Give LOW then HIGH, within 0 to 65535.")
    return pixel_range


def to_8_bit(frame: np.ndarray, pixel_range: tuple[int, int] | None) -> np.ndarray:
    """Check a frame, and give it as grey (H, W), BGR or BGRA bytes."""
    if not isinstance(frame, np.ndarray):
        raise EdgedetError(
            f"A frame must be a numpy array, not {type(frame).__name__}. Check that the camera or file was read."
        )
    if frame.size == 0 or not (frame.ndim == 2 or (frame.ndim == 3 and frame.shape[2] in (1, 3, 4))):
        raise EdgedetError(f"A frame of shape {frame.shape} is no image. Give (H, W) grey or (H, W, 3) BGR.")
    if frame.ndim == 3 and frame.shape[2] == 1:
        frame = frame[..., 0]
    if frame.dtype == np.uint8:
        return frame
    if frame.dtype != np.uint16:
        raise EdgedetError(f"A frame of {frame.dtype} has no known range. Give uint8 or uint16 pixels.")
    frame = frame[..., :3] if frame.ndim == 3 else frame  # an opaque alpha would pass for a bright pixel
    # A sample of the rows nearly always settles it.
    if pixel_range is None and all(frame[::step].max() < UNKNOWN_RANGE_BELOW for step in (64, 1)):
        raise EdgedetError(
            f"This 16-bit frame reaches only {frame.max()}, and would be nearly black on the full range. State the "
            "camera's range: --pixel-range 0 4095 for 12 bits, or pixel_range=(0, 4095) in Python."
        )
    low, high = pixel_range or (0, 65535)
    scale = 255 / (high - low)
    return cv2.convertScaleAbs(np.maximum(frame, low) if low else frame, alpha=scale, beta=-low * scale)


def read_8_bit(image: Stored, pixel_range: tuple[int, int] | None) -> np.ndarray:
    return named_to_8_bit(image.name, image.read(), pixel_range)


def named_to_8_bit(name: str, frame: np.ndarray, pixel_range: tuple[int, int] | None) -> np.ndarray:
    """`to_8_bit`, with the frame's name in its errors."""
    try:
        return to_8_bit(frame, pixel_range)
    except EdgedetError as error:
        raise EdgedetError(f"{name}: {error}") from None


def fitted_size(shape: tuple[int, ...], imgsz: tuple[int, int], zoom: float = 1) -> tuple[int, int]:
    """The height and width that a frame of this shape is scaled to."""
    scale = zoom * min(imgsz[0] / shape[0], imgsz[1] / shape[1])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def resize_into(frame: np.ndarray, target: np.ndarray) -> None:
    """Scale an 8-bit frame to fill `target`, a (h, w, 3) array or a window on one."""
    size = target.shape[1::-1]
    if frame.ndim == 2:
        cv2.cvtColor(cv2.resize(frame, size), cv2.COLOR_GRAY2BGR, dst=target)
    elif frame.shape[2] == 4:
        cv2.cvtColor(cv2.resize(frame, size), cv2.COLOR_BGRA2BGR, dst=target)
    elif frame.strides[2] < 0:  # rgb[..., ::-1], which OpenCV would first copy whole, and slowly
        cv2.cvtColor(cv2.resize(frame[..., ::-1], size), cv2.COLOR_RGB2BGR, dst=target)
    else:
        cv2.resize(frame, size, dst=target)


def letterbox(frame: np.ndarray, canvas: np.ndarray) -> tuple[int, int]:
    """Fill `canvas` (H, W, 3) from an 8-bit frame. Returns the height and width that the frame covers."""
    height, width = fitted_size(frame.shape, canvas.shape[:2])
    resize_into(frame, canvas[:height, :width])
    canvas[height:] = PAD
    canvas[:height, width:] = PAD
    return height, width
