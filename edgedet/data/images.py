"""Finding, reading and writing image files."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from edgedet.data.files import list_files, read_bytes
from edgedet.errors import EdgedetError

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(path: Path) -> list[Path]:
    """The file itself, or the sorted images below a folder. Finding none is an error."""
    if path.is_file():
        return [path]
    images = list(filter(is_image, list_files(path)))
    if not images:
        raise EdgedetError(f"{path} holds no images. Give a folder with {', '.join(IMAGE_SUFFIXES)} files.")
    return images


def read_image(path: Path) -> np.ndarray:
    """(H, W) grey or (H, W, 3) BGR, uint8 or uint16 as stored, turned as its EXIF orientation says."""
    data = read_bytes(path)
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if image is None:
        raise EdgedetError(f"{path} is damaged or is not an image. Copy or export it again.")
    return image


def write_image(path: Path, image: np.ndarray) -> None:
    """Saves grey or BGR pixels in the format that the suffix names."""
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
