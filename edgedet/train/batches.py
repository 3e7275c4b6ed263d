"""Augmented batches. A seed and an epoch fix every pixel of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from edgedet.data.dataset import Sample
from edgedet.runtime.resize import PAD, fitted_size, read_8_bit, resize_into
from edgedet.train.recipe import Recipe

CACHE_BYTES = 4 << 30
LEAST_VISIBLE = 0.2  # of a box that a crop cuts; a smaller remnant is not a label any more


class Batch(NamedTuple):
    pixels: Tensor  # (B, H, W, 3) BGR bytes
    xyxy: Tensor  # (B, G, 4) in input pixels, padded to the most boxes in one image
    class_id: Tensor  # (B, G)
    real: Tensor  # (B, G), false for the padding

    def to(self, device: torch.device) -> Batch:
        return Batch(*(part.to(device) for part in self))


class Frames:
    """The samples' 8-bit images. All are read at once, so a bad one stops a run before it starts."""

    def __init__(self, samples: Sequence[Sample], pixel_range: tuple[int, int] | None) -> None:
        self.samples, self.pixel_range = samples, pixel_range
        self.cache: dict[int, np.ndarray] = {}
        used = 0
        for index in range(len(samples)):
            frame = self[index]
            if (used := used + frame.nbytes) <= CACHE_BYTES:
                self.cache[index] = frame

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.cache[index] if index in self.cache else read_8_bit(self.samples[index], self.pixel_range)


class Batches:
    def __init__(self, frames: Frames, imgsz: tuple[int, int], recipe: Recipe) -> None:
        self.frames, self.imgsz, self.recipe = frames, imgsz, recipe
        self.size = min(recipe.batch, len(frames))

    def __len__(self) -> int:
        return len(self.frames) // self.size  # a short last batch would disturb the batch norms

    def epoch(self, number: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self.recipe.seed, number])
        closing = number >= self.recipe.epochs * (1 - self.recipe.close_mosaic)
        order = rng.permutation(len(self.frames))[: len(self) * self.size]
        for indices in order.reshape(len(self), self.size).tolist():
            pixels = np.full((self.size, *self.imgsz, 3), PAD, np.uint8)
            labels = [self._compose(canvas, index, rng, closing) for canvas, index in zip(pixels, indices, strict=True)]
            padded = torch.full((self.size, max(1, *map(len, labels)), 5), -1.0)
            for rows, boxes in zip(padded, labels, strict=True):
                rows[: len(boxes)] = torch.from_numpy(boxes)
            class_id = padded[..., 4].long()
            yield Batch(torch.from_numpy(pixels), padded[..., :4], class_id.clamp(min=0), class_id >= 0)

    def _compose(self, canvas: np.ndarray, index: int, rng: np.random.Generator, closing: bool) -> np.ndarray:
        """Draw one image, or a mosaic of four. Returns its labels (n, 5): corners and class."""
        # The closing epochs show images nearly as the deployed model will see them.
        zoom = self.recipe.zoom / 4 if closing else self.recipe.zoom
        if closing or rng.random() >= self.recipe.mosaic:
            return self._paste(canvas, index, zoom, rng)
        y, x = (rng.uniform(0.25, 0.75, 2) * self.imgsz).astype(int)
        windows = (canvas[:y, :x], canvas[:y, x:], canvas[y:, :x], canvas[y:, x:])
        shifts = np.array([(left, top, left, top, 0) for top in (0, y) for left in (0, x)])
        indices = rng.permutation([index, *rng.integers(len(self.frames), size=3)]).tolist()
        pieces = zip(windows, indices, shifts, strict=True)
        return np.concatenate([self._paste(window, piece, zoom, rng) + shift for window, piece, shift in pieces])

    def _paste(self, window: np.ndarray, index: int, zoom: float, rng: np.random.Generator) -> np.ndarray:
        frame, sample = self.frames[index], self.frames.samples[index]
        height, width = fitted_size(frame.shape, self.imgsz, (1 + zoom) ** rng.uniform(-1, 1))
        image: np.ndarray = np.empty((height, width, 3), np.uint8)
        resize_into(frame, image)
        boxes = sample.xyxy * np.tile([width / frame.shape[1], height / frame.shape[0]], 2)
        boxes = boxes.clip(0, [width, height] * 2)
        for axis, side in enumerate((width, height)):
            if rng.random() < self.recipe.flip:
                image = cv2.flip(image, 1 - axis)
                boxes[:, [axis, axis + 2]] = side - boxes[:, [axis + 2, axis]]
        gain, shift = self.recipe.brightness * rng.uniform(-1, 1, 2)
        levels = (np.arange(256) - 128) * (1 + gain) + 128 * (1 + shift)
        image = cv2.LUT(image, levels.round().clip(0, 255).astype(np.uint8))

        # A larger image is cropped at random, and a smaller one placed at random.
        spare = np.subtract(window.shape[:2], (height, width))
        top, left = rng.integers(np.minimum(spare, 0), np.maximum(spare, 0), endpoint=True)
        shown = window[max(top, 0) : top + height, max(left, 0) : left + width]
        shown[:] = image[max(-top, 0) :, max(-left, 0) :][: shown.shape[0], : shown.shape[1]]
        cut = np.clip(boxes + np.tile([left, top], 2), 0, window.shape[1::-1] * 2)
        visible = (cut[:, 2:] - cut[:, :2]).prod(1) > LEAST_VISIBLE * (boxes[:, 2:] - boxes[:, :2]).prod(1)
        return np.column_stack([cut, sample.class_id])[visible]
