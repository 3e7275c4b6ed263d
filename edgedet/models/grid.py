"""The cells of the three feature levels, flattened row by row and finest first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

STRIDES = (8, 16, 32)
SALIENCY_EPSILON = 1e-4  # in ASQS; a smaller one would vanish in FP16
Shapes = Sequence[tuple[int, int]]  # (height, width) of each level


def level_shapes(imgsz: tuple[int, int]) -> list[tuple[int, int]]:
    return [(imgsz[0] // stride, imgsz[1] // stride) for stride in STRIDES]


def cells(shapes: Shapes) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's integer (x, y) within its level, (N, 2), and that level's number, (N,)."""
    xy = np.concatenate([np.indices(shape).reshape(2, -1).T[:, ::-1] for shape in shapes])
    level = np.repeat(np.arange(len(shapes)), [height * width for height, width in shapes])
    return xy, level


def neighbours(shapes: Shapes) -> np.ndarray:
    """The index of the cell to the right of and below each cell, (2, N).

    The last column and row look back instead, which repeats their absolute forward difference.
    """
    xy, level = cells(shapes)
    height, width = np.array(shapes)[level].T
    right = np.where(xy[:, 0] < width - 1, 1, -1)
    below = np.where(xy[:, 1] < height - 1, width, -width)
    return np.arange(len(xy)) + np.stack([right, below])
