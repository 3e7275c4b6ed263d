"""Latency from a frame in memory to its boxes in memory, flat out or at a line's trigger rate."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from edgedet.detector import Detector
from edgedet.errors import EdgedetError
from edgedet.runtime.detections import Detections, Stages
from edgedet.runtime.feeds import stored_frames

Detect = Callable[[np.ndarray], Detections]

WARM_UP_SECONDS = 0.3
LEAST_RUNS = 30
PATIENCE_SECONDS = 10  # the longest that a slow rate is followed just to reach LEAST_RUNS
SLOWEST_RATE, FASTEST_RATE = 0.02, 100_000


class Calls(NamedTuple):
    latency_ms: list[float]
    stages: list[Stages]

    def figures(self) -> dict[str, Any]:
        return {
            "latency_ms": {f"p{rank}": float(np.percentile(self.latency_ms, rank)) for rank in (50, 95, 99)},
            "stage_ms": dict(zip(Stages._fields, np.mean(self.stages, 0).tolist(), strict=True)),
            "timed_frames": len(self.latency_ms),
        }


def warm_up(detect: Detect, frames: Sequence[np.ndarray]) -> None:
    end, upcoming = time.perf_counter() + WARM_UP_SECONDS, cycle(frames)
    while time.perf_counter() < end:
        detect(next(upcoming))


def flat_out(detect: Detect, frames: Sequence[np.ndarray], seconds: float) -> Calls:
    clock, upcoming, calls = time.perf_counter, cycle(frames), Calls([], [])
    end = clock() + seconds
    while len(calls.stages) < LEAST_RUNS or clock() < end:
        frame, start = next(upcoming), clock()
        found = detect(frame)
        calls.latency_ms.append(1000 * (clock() - start))
        calls.stages.append(found.stage_ms)
    return calls


def check_rate(rate: float) -> None:
    if not SLOWEST_RATE <= rate <= FASTEST_RATE:
        raise EdgedetError(
            f"A rate of {rate:g} is not valid. Give the triggers in a second, from {SLOWEST_RATE} to {FASTEST_RATE}. "
            f"For a slower line give {SLOWEST_RATE}, which leaves the machine idle for {1 / SLOWEST_RATE:g} s."
        )


def trigger_count(rate: float, seconds: float) -> int:
    return max(1, round(rate * seconds), min(LEAST_RUNS, int(rate * PATIENCE_SECONDS)))


def at_rate(detect: Detect, frames: Sequence[np.ndarray], rate: float, triggers: int) -> tuple[Calls, int]:
    """Latency counts from each trigger. Also gives the number of triggers with no result by the next one.

    The first trigger follows a pause like any other, since a machine that has idled is slower.
    """
    clock, calls = time.perf_counter, Calls([], [])
    start = clock()
    end = start + (triggers + 1) / rate
    for number, frame in enumerate(islice(cycle(frames), triggers), 1):
        if number > LEAST_RUNS and clock() > end:  # the rest are late already, and a backlog can take hours to clear
            break
        trigger = start + number / rate
        if (pause := trigger - clock()) > 0:
            time.sleep(pause)
        found = detect(frame)
        calls.latency_ms.append(1000 * (clock() - trigger))
        calls.stages.append(found.stage_ms)
    return calls, triggers - sum(latency <= 1000 / rate for latency in calls.latency_ms)


def streamed_fps(detect: Detector, frames: Sequence[np.ndarray], count: int) -> float:
    start = time.perf_counter()
    return sum(1 for _ in detect.stream(stored_frames(islice(cycle(frames), count)))) / (time.perf_counter() - start)
