"""Holding an engine's candidates against those of the FP32 reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edgedet.backends.base import Network

BEST = 5  # candidates of each frame that are compared even below the threshold, so that clean frames count
# Rounding changes a DETR's choice of queries now and then, so a few honest candidates have no twin. A batch
# slot has few frames to average that over, and a fault in one leaves next to no twins.
LEAST_AGREEMENT, LEAST_IN_A_SLOT = 0.9, 0.7
SMALL_SIDE = 16  # pixels; a narrower box is judged as if it were this wide


class Tolerance(NamedTuple):
    box: float  # how far an edge may move, as a share of the box's side
    confidence: float


TOLERANCES = {"fp32": Tolerance(0.002, 0.002), "fp16": Tolerance(0.01, 0.02), "bf16": Tolerance(0.018, 0.05)}


def run_frames(network: Network, pixels: np.ndarray) -> np.ndarray:
    """The candidates (n, K, 6) of frames (n, H, W, 3) that fill whole batches."""
    results = []
    for batch in pixels.reshape(-1, *network.pixels.shape):
        network.pixels[:] = batch
        results.append(network.run().copy())
    return np.concatenate(results)


def has_twin(candidates: np.ndarray, others: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """For each row of (n, 6), whether one of (m, 6) is the same detection. Rounding reorders rows freely."""
    sides = np.maximum(candidates[:, 2:4] - candidates[:, :2], SMALL_SIDE)
    allowed = np.column_stack([np.tile(sides * tolerance.box, 2), np.full((len(sides), 2), (tolerance.confidence, 0))])
    return (np.abs(candidates[:, None] - others) <= allowed[:, None]).all(2).any(1)


def agreement(expected: np.ndarray, actual: np.ndarray, thresholds: Sequence[float], tolerance: Tolerance) -> float:
    """The share of either side's best candidates, (frames, K, 6), that the other side has too.

    Twins are sought among all candidates, so a box that rounding takes across the threshold still matches.
    """
    if expected.shape != actual.shape or not np.isfinite(actual).all():
        return 0.0
    found = []
    for pair in zip(expected, actual, strict=True):
        for candidates, others in (pair, pair[::-1]):
            count = max(BEST, int((candidates[:, 4] >= min(thresholds)).sum()))
            found.append(has_twin(candidates[:count], others, tolerance))
    return float(np.concatenate(found).mean())


def compare(
    expected: np.ndarray, actual: np.ndarray, slots: int, thresholds: Sequence[float], precision: str
) -> dict[str, Any]:
    """The manifest's record of a verification."""
    tolerance = TOLERANCES[precision]
    overall = agreement(expected, actual, thresholds, tolerance)
    worst = min(agreement(expected[slot::slots], actual[slot::slots], thresholds, tolerance) for slot in range(slots))
    return {"frames": len(expected), "agreement": overall, "worst_slot": worst, "tolerance": tolerance._asdict()}


def failure_of(record: dict[str, Any]) -> str | None:
    for key, least, whose in (("agreement", LEAST_AGREEMENT, "its"), ("worst_slot", LEAST_IN_A_SLOT, "one slot's")):
        if record[key] < least:
            return f"only {record[key]:.0%} of {whose} best candidates match the FP32 reference, and {least:.0%} must"
    return None
