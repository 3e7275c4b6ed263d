"""Pairing found boxes with true ones. Boxes are x1, y1, x2, y2."""

from __future__ import annotations

import numpy as np


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The overlap (n, m) of every box in (n, 4) with every box in (m, 4)."""
    a, b = first[:, None].astype(np.float64), second[None].astype(np.float64)
    shared = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return shared / np.maximum(areas - shared, 1e-12)


def match_in_order(overlap: np.ndarray, least: float) -> np.ndarray:
    """The column that each row takes, or -1. Rows choose in order, each its best column that is still free."""
    taken = np.full(len(overlap), -1)
    free = np.where(overlap >= least, overlap, 0)
    for row in np.flatnonzero(free.any(1)):
        column = free[row].argmax()
        if free[row, column] > 0:
            taken[row] = column
            free[:, column] = 0
    return taken
