"""A labelled set in memory, whatever format it was read from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Sample:
    """One labelled image. A clean part has no boxes."""

    name: str
    read: Callable[[], np.ndarray]  # picklable; gives (H, W) grey or (H, W, 3) BGR, 8 or 16 bits
    xyxy: np.ndarray  # (n, 4) float32, pixels of the image as displayed
    class_id: np.ndarray  # (n,) int64, into `Dataset.classes`


@dataclass(frozen=True)
class Dataset:
    name: str
    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]
    warnings: list[str] = field(default_factory=list)
    generated: bool = False
