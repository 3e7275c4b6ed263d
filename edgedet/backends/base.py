"""What every backend provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from edgedet.backends.cuda import Gpu
from edgedet.backends.host import usable_cores
from edgedet.convert.adapt import adapt
from edgedet.convert.precision import head_layers
from edgedet.convert.quantize import Ranges
from edgedet.errors import EdgedetError
from edgedet.spec import ModelSpec

ANY_GPU = "any from Ampere on"  # what a plan built without a GPU is tied to


class Tuning(NamedTuple):
    """Choices that change only the speed. Zero leaves a number to the machine."""

    sampling: str = "gather"  # or "grid"
    threads: int = 0
    streams: int = 0  # on a CPU, engines that run side by side; in TensorRT, the streams of one
    fused: bool = False  # the PyTorch module goes through torch.compile

    def thread_count(self) -> int:
        return min(self.threads or usable_cores(), usable_cores())


@dataclass(frozen=True)
class Build:
    """What a backend is asked to make."""

    spec: ModelSpec
    precision: str = "fp32"
    batch: int = 1
    asqs: str = "native"
    repair: str = "none"  # "overflow" and "head" keep part of a low precision's graph in FP32
    fp32_layers: frozenset[str] = frozenset()  # the results of the layers that come near overflow
    int8: Ranges = field(default_factory=dict)
    tuning: Tuning = field(default_factory=Tuning)
    checkpoint: bytes | None = None  # for the backend that runs the PyTorch module
    cache: Path | None = None  # a folder for whatever speeds up the next build or load

    def tuned(self, **changes: Any) -> Build:
        return replace(self, tuning=self.tuning._replace(**changes))

    def untuned(self) -> Build:
        return replace(self, tuning=Tuning())

    def graph(self, exported: onnx.ModelProto, floats: str | None = None) -> onnx.ModelProto:
        """With `floats`, or else the precision, written as types. INT8 is the backend's to add."""
        return adapt(
            exported,
            self.batch,
            floats or self.precision,
            gathers=self.tuning.sampling == "gather",
            plugin=self.asqs == "plugin",
            fp32_layers=self.fp32_layers,
            fp32_head=self.repair == "head",
        )

    def int8_layers(self, graph: onnx.ModelProto) -> Ranges:
        spared = head_layers(graph) if self.repair == "head" else ()
        return {layer: span for layer, span in self.int8.items() if layer not in spared}


class LayerTime(NamedTuple):
    name: str
    kind: str
    ms: float


class HostNetwork(ABC):
    """An engine loaded on the CPU, with fixed buffers. It serves one caller at a time."""

    pixels: np.ndarray  # (batch, H, W, 3) BGR bytes, which the caller fills

    @abstractmethod
    def run(self) -> np.ndarray:
        """The candidates (batch, K, 6) for `pixels`, valid until the next run."""


class GpuNetwork(ABC):
    """An engine loaded on the GPU. Its caller makes `gpu`'s context current, and closes `gpu` after it."""

    gpu: Gpu
    pixels: int  # the address of (batch, H, W, 3) BGR bytes, which the caller fills
    pixels_shape: tuple[int, ...]
    candidates_shape: tuple[int, ...]  # (batch, K, 6), known once it has been enqueued
    graphs = True  # False while its layers are timed one by one

    @abstractmethod
    def enqueue(self, stream: int) -> int:
        """Queue one run. Returns the address that its FP32 candidates will have."""

    def capture(self, stream: int, work: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to queue what `work` queues. Raises EdgedetError if there is none."""
        return partial(self.gpu.call, "cuGraphLaunch", self.gpu.capture(stream, work), stream)

    @abstractmethod
    def close(self) -> None: ...


class Backend(ABC):
    name: str
    file: str  # the compiled model's name in an engine folder
    precisions: tuple[str, ...]
    runs_module = False  # in place of the ONNX graph
    has_threads = False  # it runs on the CPU, with as many as it is given

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A child process makes its own."""
        return type(self), ()

    @abstractmethod
    def platform(self) -> dict[str, str]:
        """The versions and the hardware that an engine built here is tied to."""

    @abstractmethod
    def default_precision(self) -> str: ...

    @abstractmethod
    def compile(self, exported: onnx.ModelProto, build: Build) -> bytes: ...

    @abstractmethod
    def load(self, compiled: bytes, build: Build) -> HostNetwork | GpuNetwork: ...

    @abstractmethod
    def layer_times(
        self, compiled: bytes, build: Build, run: Callable[[HostNetwork | GpuNetwork], int]
    ) -> list[LayerTime]:
        """The mean times of the layers that really run. `run` uses a network, closes it, and counts its runs."""

    def variants(self, build: Build) -> list[dict[str, Any]]:
        """Changes of tuning that take another compilation, and may be faster."""
        return [{"sampling": "grid" if build.tuning.sampling == "gather" else "gather"}] * ("detr" in build.spec.family)

    def can_run(self) -> bool:
        return True

    def arithmetic(self, precision: str) -> str:
        """The precision that an engine of this precision really computes in."""
        return precision

    def check_plugins(self) -> None:
        raise EdgedetError(
            f"The {self.name} backend has no plugins, so it cannot take --asqs plugin. "
            "Leave that out, or use --backend tensorrt."
        )
