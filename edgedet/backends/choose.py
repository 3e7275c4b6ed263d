"""Choosing a backend and a precision."""

from __future__ import annotations

import logging
from functools import cache
from importlib.util import find_spec

from edgedet.backends.base import Backend
from edgedet.backends.host import has_nvidia_gpu, is_x86
from edgedet.backends.onnxruntime import OnnxRuntime
from edgedet.backends.openvino import OpenVino
from edgedet.backends.tensorrt import TensorRt, TensorRtRtx
from edgedet.errors import EdgedetError

BACKENDS: dict[str, type[Backend]] = {kind.name: kind for kind in (TensorRt, TensorRtRtx, OpenVino, OnnxRuntime)}
log = logging.getLogger(__name__)


def choose_backend(name: str = "auto") -> Backend:
    if name == "auto":
        name = _best_installed()
    if name not in BACKENDS:
        raise EdgedetError(f"There is no backend '{name}'. Choose from auto, {', '.join(BACKENDS)}.")
    return BACKENDS[name]()


@cache  # so that it says so once
def _best_installed() -> str:
    on_cpu = OpenVino.name if is_x86() and find_spec("openvino") else OnnxRuntime.name
    if not has_nvidia_gpu():
        log.info("No NVIDIA GPU was found, so this runs on the CPU with %s.", on_cpu)
        return on_cpu
    if find_spec("tensorrt"):
        return TensorRt.name
    if find_spec("tensorrt_rtx") and TensorRtRtx().supports_gpu():
        return TensorRtRtx.name
    log.warning(
        "This runs on the CPU with %s, because no TensorRT for this GPU is installed. Install edgedet's `tensorrt` "
        "extra; on a Jetson, make the environment with --system-site-packages instead.",
        on_cpu,
    )
    return on_cpu


def choose_precisions(backend: Backend, precision: str) -> list[str]:
    """The precisions to try, in order. Only `auto` may fall back."""
    if precision == "auto":
        return list(dict.fromkeys([backend.default_precision(), "fp32"]))
    if precision not in backend.precisions:
        choices = ", ".join(backend.precisions)
        raise EdgedetError(f"The {backend.name} backend has no precision '{precision}'. Choose from auto, {choices}.")
    return [precision]
