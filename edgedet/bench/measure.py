"""One row of `edgedet bench`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgedet.backends.host import usable_cores
from edgedet.bench.timing import streamed_fps, time_calls
from edgedet.data.dataset import Dataset, Sample
from edgedet.detector import Detector
from edgedet.errors import EdgedetError
from edgedet.metrics.accuracy import MAP_CONFIDENCE, Outcomes, mean_average_precision
from edgedet.runtime.resize import named_to_8_bit, read_8_bit

TIMED_FRAMES, TIMED_BYTES = 64, 512 << 20
ACCURACY = ("map50", "map50_95", "map50_per_gflop", "map50_95_per_gflop", "box_precision", "box_recall", "f1")
log = logging.getLogger(__name__)


def measure(
    name: str, detect: Detector, dataset: Dataset, split: str | None = None, seconds: float = 2
) -> dict[str, Any]:
    manifest, spec = detect.manifest, detect.manifest.model
    scored = _in_model_classes(name, detect, dataset)
    split, samples = (scored or dataset).split(split)
    frames = _timed_frames(samples, detect)
    times = time_calls(detect, frames, seconds)
    fps = 1000 / times.mean() if manifest.batch == 1 else streamed_fps(detect, frames, len(times) * manifest.batch)
    platform = manifest.platform
    return {
        "model": name,
        "backend": manifest.backend,
        "precision": manifest.precision,
        "arithmetic": manifest.arithmetic,
        "verified": manifest.verified,
        "imgsz": list(spec.imgsz),
        "batch": manifest.batch,
        "hardware": platform.get("gpu") or f"{platform['processor']}, {usable_cores()} cores",
        "data": dataset.name,
        "generated": dataset.generated,
        "split": split,
        "images": len(samples),
        "latency_ms": {f"p{rank}": float(np.percentile(times, rank)) for rank in (50, 95, 99)},
        "timed_frames": len(times),
        "fps": float(fps),
        "gflops": spec.cost["gflops"],
        **dict.fromkeys([*ACCURACY, "ap50_by_class"]),
        **(_accuracy(detect, samples) if scored else {}),
    }


def _in_model_classes(name: str, detect: Detector, dataset: Dataset) -> Dataset | None:
    """None where the model can only be timed."""
    if not detect.manifest.model.trained:
        return None
    try:
        return dataset.with_classes(detect.classes)
    except EdgedetError:
        if not dataset.generated:
            raise
        log.warning("%s has other classes than the generated set, so it is only timed. Give --data for its mAP.", name)
        return None


def _timed_frames(samples: Sequence[Sample], detect: Detector) -> list[np.ndarray]:
    """A seeded draw, as stored, because the number of defects and the pixel format affect the time."""
    frames: list[np.ndarray] = []
    for index in np.random.default_rng(0).permutation(len(samples))[:TIMED_FRAMES]:
        frames.append(samples[index].read())
        named_to_8_bit(samples[index].name, frames[-1], detect.pixel_range)  # refuses one that cannot be used
        if sum(frame.nbytes for frame in frames) > TIMED_BYTES:
            break
    return frames


def _accuracy(detect: Detector, samples: Sequence[Sample]) -> dict[str, Any]:
    spec = detect.manifest.model
    frames = (read_8_bit(sample, detect.pixel_range) for sample in samples)
    found = list(detect.stream(frames, min(MAP_CONFIDENCE, *spec.confidence)))
    ap = mean_average_precision(samples, found, spec.classes)
    if ap is None:
        log.warning("These images have no labelled defect, so there is no accuracy to report.")
        return {}
    gflops, at_thresholds = spec.cost["gflops"], Outcomes(samples, found).precision_recall_f1(spec.confidence)
    figures = (ap.map50, ap.map50_95, ap.map50 / gflops, ap.map50_95 / gflops, *at_thresholds)
    return dict(zip(ACCURACY, figures, strict=True)) | {"ap50_by_class": ap.ap50_by_class}
