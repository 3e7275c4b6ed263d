"""Any MODEL in, a running engine out."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Lock

import numpy as np

from edgedet.backends.base import Network
from edgedet.engine.load import runnable_engine
from edgedet.errors import EdgedetError
from edgedet.models.names import Size
from edgedet.runtime.ahead import read_ahead
from edgedet.runtime.detections import Decoder, Detections
from edgedet.runtime.resize import checked_pixel_range, letterbox, to_8_bit

WARM_UP_RUNS = 2
log = logging.getLogger(__name__)


class Detector:
    """Finds defects in frames: (H, W) grey or (H, W, 3) BGR arrays of any size, with 8 or 16 bits.

    `model` is an engine folder, an ONNX file, a checkpoint or a name; what is not yet an engine is built,
    verified and cached. `confidence` replaces the model's own thresholds, and `pixel_range` its range of
    16-bit values. Any thread may call a detector, and calls take turns.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        confidence: float | None = None,
        backend: str = "auto",
        precision: str = "auto",
        batch: int | None = None,
        imgsz: Size | None = None,
        pixel_range: tuple[int, int] | None = None,
    ) -> None:
        chosen, engine = runnable_engine(model, backend, precision, batch, imgsz)
        self.manifest, spec = engine.manifest, engine.manifest.model
        if not spec.trained:
            log.warning("%s is untrained: it can be timed, but its boxes mean nothing.", model)
        self.classes = spec.classes
        self.pixel_range = checked_pixel_range(pixel_range) or spec.pixel_range
        self._decoder = Decoder(spec.classes, spec.confidence if confidence is None else confidence, spec.nms_iou)
        self._turn = Lock()
        self._network: Network | None = chosen.load(engine.compiled, self.manifest.precision)
        for _ in range(WARM_UP_RUNS):
            self(np.zeros(spec.imgsz, np.uint8))

    def __call__(self, frame: np.ndarray, confidence: float | None = None) -> Detections:
        decode, frame = self._decoder_for(confidence), to_8_bit(frame, self.pixel_range)
        with self._turn:
            network = self._open_network()
            covered = letterbox(frame, network.pixels[0])
            return decode(network.run()[0], covered, frame.shape)

    def stream(self, frames: Iterable[np.ndarray], confidence: float | None = None) -> Iterator[Detections]:
        """One result for each frame, in order.

        Another thread reads and resizes a few frames ahead while the engine runs. Leaving early discards those.
        """
        if isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] in (1, 3, 4):
            raise EdgedetError("stream() takes many frames, and this is one. Call the detector itself with it.")
        decode = self._decoder_for(confidence)
        for group in read_ahead(map(self._prepare, frames), self.manifest.batch):
            with self._turn:
                network = self._open_network()
                for slot, (canvas, _, _) in enumerate(group):
                    network.pixels[slot] = canvas
                outputs = zip(network.run(), group, strict=False)
                results = [decode(candidates, covered, shape) for candidates, (_, covered, shape) in outputs]
            yield from results

    def close(self) -> None:
        with self._turn:
            network, self._network = self._network, None
            if network:
                network.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self, frame: np.ndarray) -> tuple[np.ndarray, tuple[int, int], tuple[int, ...]]:
        """Copies what it needs before the next frame is asked for, so a camera may reuse its buffer."""
        canvas = np.empty((*self.manifest.model.imgsz, 3), np.uint8)
        return canvas, letterbox(to_8_bit(frame, self.pixel_range), canvas), frame.shape

    def _decoder_for(self, confidence: float | None) -> Decoder:
        return self._decoder if confidence is None else Decoder(self.classes, confidence, self._decoder.nms_iou)

    def _open_network(self) -> Network:
        if self._network is None:
            raise EdgedetError("This Detector is closed. Use it inside its `with` block, or make a new one.")
        return self._network
