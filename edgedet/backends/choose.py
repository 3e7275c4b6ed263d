"""Choosing a backend and a precision."""

from __future__ import annotations

import logging
from functools import cache
from importlib.util import find_spec

from edgedet.backends import host
from edgedet.backends.base import Backend
from edgedet.backends.onnxruntime import OnnxRuntime
from edgedet.backends.openvino import OpenVino
from edgedet.backends.tensorrt import TensorRt, TensorRtRtx
from edgedet.backends.torch import Torch
from edgedet.errors import EdgedetError

KINDS: tuple[type[Backend], ...] = (TensorRt, TensorRtRtx, Torch, OpenVino, OnnxRuntime)
BACKENDS = {kind.name: kind for kind in KINDS}
log = logging.getLogger(__name__)


def choose_backend(name: str = "auto", has_module: bool = False) -> Backend:
    """`has_module` says that the model can be had as a PyTorch module, as an ONNX file alone cannot."""
    if name == "auto":
        name = _best_installed(has_module)
    if name not in BACKENDS:
        raise EdgedetError(f"There is no backend '{name}'. Choose from auto, {', '.join(BACKENDS)}.")
    return BACKENDS[name]()


def backend_after(name: str) -> str:
    """The backend that an engine had, unless it has nothing to run on here."""
    return "auto" if name in (TensorRt.name, TensorRtRtx.name) and not host.nvidia_gpu() else name


def why_unusable(name: str) -> str | None:
    """What keeps a backend from running here. For one that needs a GPU, the caller has seen that there is one."""
    libraries = (name.replace("-", "_"), *["safetensors"] * (name == Torch.name))
    if missing := [library for library in libraries if not find_spec(library)]:
        return f"{missing[0].replace('_', '-')} is not installed"
    if name == TensorRtRtx.name and not TensorRtRtx().supports_gpu():
        return "TensorRT-RTX does not support this GPU"
    if name == Torch.name and not Torch().gpu:
        return "torch is a build without CUDA"
    return None


@cache  # so that it says so once
def _best_installed(has_module: bool) -> str:
    on_cpu = OpenVino.name if host.is_x86() and not why_unusable(OpenVino.name) else OnnxRuntime.name
    if not host.nvidia_gpu():
        log.info("No NVIDIA GPU was found, so this runs on the CPU with %s.", on_cpu)
        return on_cpu
    for name in (TensorRt.name, TensorRtRtx.name):
        if not why_unusable(name):
            return name
    if has_module and not why_unusable(Torch.name):
        log.info("No TensorRT for this GPU is installed, so this runs on it with PyTorch.")
        return Torch.name
    log.warning(
        "This runs on the CPU with %s, because no TensorRT for this GPU is installed. Install edgedet's `tensorrt` "
        "extra; on a Jetson, make the environment with --system-site-packages instead.",
        on_cpu,
    )
    return on_cpu
