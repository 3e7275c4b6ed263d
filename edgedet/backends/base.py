"""What every backend provides."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import onnx

ANY_GPU = "any from Ampere on"  # what a plan built without a GPU is tied to


class Network(ABC):
    """A loaded engine with fixed buffers. It serves one caller at a time."""

    pixels: np.ndarray  # (batch, H, W, 3) BGR bytes, which the caller fills

    @abstractmethod
    def run(self) -> np.ndarray:
        """The candidates (batch, K, 6) for `pixels`, valid until the next run."""

    def close(self) -> None:  # noqa: B027 - most have nothing to release
        """Release what the garbage collector cannot."""


class Backend(ABC):
    name: str
    file: str  # the compiled model's name in an engine folder
    precisions: tuple[str, ...]

    @abstractmethod
    def platform(self) -> dict[str, str]:
        """The versions and the hardware that an engine built here is tied to."""

    @abstractmethod
    def default_precision(self) -> str: ...

    @abstractmethod
    def compile(self, exported: onnx.ModelProto, batch: int, precision: str) -> bytes: ...

    @abstractmethod
    def load(self, compiled: bytes, precision: str) -> Network: ...

    def can_run(self) -> bool:
        return True

    def arithmetic(self, precision: str) -> str:
        """The precision that an engine of this precision really computes in."""
        return precision
