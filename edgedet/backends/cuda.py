"""The CUDA driver, with the result of every call checked."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from edgedet.errors import EdgedetError
from edgedet.imports import require


class Buffer(NamedTuple):
    """An array in pinned host memory, and the address of its twin on the GPU."""

    host: np.ndarray
    device: int


class Gpu:
    """The first visible GPU, in the primary context, which torch and the CUDA runtime use too."""

    def __init__(self) -> None:
        self.driver = require("cuda.bindings.driver", "Using the GPU")
        self.call("cuInit", 0)
        self.device = self.call("cuDeviceGet", 0)
        self.context = self.call("cuDevicePrimaryCtxRetain", self.device)
        self.owned = ExitStack()

    def call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self.driver, function)(*arguments)
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise EdgedetError(f"The GPU failed in {function} with {status.name}. Check its driver and free memory.")
        return results[0] if results else None

    def name(self) -> str:
        return self.call("cuDeviceGetName", 256, self.device).partition(b"\0")[0].decode()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context this thread's for a while. Any thread may, and its own context comes back after."""
        self.call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def stream(self) -> Any:
        stream = self.call("cuStreamCreate", self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self.owned.callback(self.call, "cuStreamDestroy", stream)
        return stream

    def buffer(self, shape: tuple[int, ...], dtype: type) -> Buffer:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        host = self.call("cuMemAllocHost", size)
        self.owned.callback(self.call, "cuMemFreeHost", host)
        device = self.call("cuMemAlloc", size)
        self.owned.callback(self.call, "cuMemFree", device)
        return Buffer(np.ndarray(shape, dtype, memoryview((ctypes.c_byte * size).from_address(int(host)))), int(device))

    def close(self) -> None:
        """Free every stream and buffer."""
        with self.current():
            self.owned.close()
        self.call("cuDevicePrimaryCtxRelease", self.device)
