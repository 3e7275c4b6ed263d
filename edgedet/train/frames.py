"""A set's images as 8-bit pixels, kept in memory as far as they fit."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from edgedet.data.dataset import Sample
from edgedet.runtime.resize import OUTLIERS, UNKNOWN_RANGE_BELOW, bright_pixels, most_outliers, read_8_bit

CACHE_BYTES = 4 << 30
HEADROOM = 0.25  # of the range, at each end, for frames that are darker or brighter than any seen
log = logging.getLogger(__name__)


class Frames:
    """All are read at once, so a bad one stops a run before it starts.

    Without a `pixel_range`, that of the 16-bit images is found from them.
    """

    def __init__(self, samples: Sequence[Sample], pixel_range: tuple[int, int] | None = None) -> None:
        self.samples, self.pixel_range = samples, pixel_range
        self.sizes = np.zeros((len(samples), 2), np.int64)  # width, height
        self.cache: dict[int, np.ndarray] = {}
        histogram, deep, used = np.zeros(1 << 16, np.int64), [], 0
        for index, sample in enumerate(samples):
            frame = sample.read()
            self.sizes[index] = frame.shape[1::-1]
            fits = (used := used + frame.size) <= CACHE_BYTES
            if frame.dtype == np.uint16:
                histogram += _histogram_of(frame)
                deep += [index] * fits
            elif fits:
                self.cache[index] = frame
        if pixel_range is None and histogram.any():
            self.pixel_range = _range_of(histogram)
            log.info("16-bit values from %d to %d become black to white; --pixel-range sets others.", *self.pixel_range)
        self.cache |= {index: self[index] for index in deep}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.cache[index] if index in self.cache else read_8_bit(self.samples[index], self.pixel_range)


def _histogram_of(frame: np.ndarray) -> np.ndarray:
    counts = np.bincount(frame.ravel(), minlength=1 << 16)
    if bright_pixels(frame) <= most_outliers(frame.shape):  # in small images, a few are more than OUTLIERS
        counts[UNKNOWN_RANGE_BELOW:] = 0
    return counts


def _range_of(histogram: np.ndarray) -> tuple[int, int]:
    low, high = np.searchsorted(histogram.cumsum() / histogram.sum(), [OUTLIERS, 1 - OUTLIERS]).tolist()
    margin = max(1, round(HEADROOM * (high - low)))
    brightest = (1 << max(8, high.bit_length())) - 1  # that a sensor of this many bits can give
    return max(0, low - margin), min(brightest, high + margin)
