"""Latency from a frame in memory to its boxes in memory."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np

from edgedet.detector import Detector

WARM_UP_SECONDS = 0.3
LEAST_RUNS = 30


def time_calls(call: Callable[[np.ndarray], object], frames: Sequence[np.ndarray], seconds: float) -> np.ndarray:
    """Each call's milliseconds, over the frames in turn."""
    clock, upcoming = time.perf_counter, cycle(frames)
    warm = clock() + WARM_UP_SECONDS
    while clock() < warm:
        call(next(upcoming))
    times: list[float] = []
    end = clock() + seconds
    while len(times) < LEAST_RUNS or clock() < end:
        frame, start = next(upcoming), clock()
        call(frame)
        times.append(clock() - start)
    return 1000 * np.array(times)


def streamed_fps(detect: Detector, frames: Sequence[np.ndarray], count: int) -> float:
    start = time.perf_counter()
    return sum(1 for _ in detect.stream(islice(cycle(frames), count))) / (time.perf_counter() - start)
