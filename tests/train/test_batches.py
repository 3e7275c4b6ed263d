from itertools import chain

import numpy as np
import torch

from edgedet.data.dataset import Sample
from edgedet.train.batches import Batches, Frames
from edgedet.train.recipe import Recipe


def marked(number):
    """A wide black frame with one box, whose colour is its class."""
    image, (x, y) = np.zeros((90, 150, 3), np.uint8), (10 * number, 5 * number)
    image[y : y + 30, x : x + 50, number % 3] = 255
    return Sample(str(number), image.copy, np.float32([[x, y, x + 50, y + 30]]), np.int64([number % 3]))


def batches(**settings):
    frames = Frames([marked(number) for number in range(8)], None)
    return Batches(frames, (96, 128), Recipe("cel-yolo-n", batch=4, epochs=10, **settings))


def test_labels_follow_their_pixels_through_every_augmentation():
    counts = set()
    for batch in chain.from_iterable(map(batches(brightness=0, zoom=0.5).epoch, range(10))):
        for pixels, xyxy, class_id, real in zip(*batch, strict=True):
            counts.add(int(real.sum()))
            for (x1, y1, x2, y2), channel in zip(xyxy[real].round().int().tolist(), class_id[real], strict=True):
                assert (pixels[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1, channel] > 200).all()
            if real.sum() == 1:
                area = (xyxy[0, 2:] - xyxy[0, :2]).prod()
                assert (pixels[..., class_id[0]] > 127).sum() < 1.15 * area + 0.2 * 3 * 50 * 30 * 1.3**2
    assert {1, 2, 3} <= counts


def test_the_seed_and_the_epoch_fix_the_batch():
    first, again, later = (next(batches().epoch(number)).pixels for number in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, later)
    assert not torch.equal(first, next(batches(seed=1).epoch(0)).pixels)
