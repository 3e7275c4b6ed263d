"""One builder and one loader for TensorRT 10.3 to 11.x and TensorRT-RTX."""

from __future__ import annotations

import logging
from contextlib import closing
from functools import cache
from typing import Any

import numpy as np
import onnx

from edgedet.backends.base import ANY_GPU, Backend, Network
from edgedet.backends.cuda import Gpu
from edgedet.backends.host import gpu_capability, has_nvidia_gpu
from edgedet.convert.adapt import adapt
from edgedet.convert.onnx_file import INPUT, OUTPUT
from edgedet.errors import EdgedetError
from edgedet.imports import require

OLDEST = (10, 3)
log = logging.getLogger(__name__)


@cache
def _logger(trt: Any) -> Any:
    """TensorRT keeps the first logger for the life of the process. This one saves errors for our messages."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            log.debug("%s", message)
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors = [*self.errors[-2:], message]

        def failure(self, what: str, remedy: str) -> EdgedetError:
            cause, self.errors = " ".join(self.errors) or "it gave no reason", []
            return EdgedetError(f"TensorRT could not {what}: {cause.rstrip('.')}. {remedy}.")

    return Logger()


class TensorRt(Backend):
    name, file, precisions = "tensorrt", "model.plan", ("fp16", "fp32", "bf16")

    def __init__(self) -> None:
        self.trt = require(self.name.replace("-", "_"), f"The {self.name} backend")
        self.check_version()
        self.logger = _logger(self.trt)

    def check_version(self) -> None:
        if tuple(map(int, self.trt.__version__.split(".")[:2])) < OLDEST:
            raise EdgedetError(
                f"TensorRT {self.trt.__version__} is too old. Install 10.3 or later, which JetPack has from 6.1."
            )

    def platform(self) -> dict[str, str]:
        return {self.name: self.trt.__version__, "gpu": self.gpu_name()}

    def gpu_name(self) -> str:
        if not self.can_run():
            raise EdgedetError(
                "TensorRT needs an NVIDIA GPU, and none was found. Check the driver with nvidia-smi, or use "
                "--backend tensorrt-rtx, which builds without one, or leave out --backend to use the CPU."
            )
        with closing(Gpu()) as gpu:
            return gpu.name()

    def can_run(self) -> bool:
        return has_nvidia_gpu()

    def default_precision(self) -> str:
        return "fp16"

    def choose_targets(self, config: Any) -> None:
        """TensorRT builds for the GPU that it finds."""

    def compile(self, exported: onnx.ModelProto, batch: int, precision: str) -> bytes:
        trt, graph = self.trt, adapt(exported, batch, precision)
        builder = trt.Builder(self.logger)
        # Precision comes from the graph's types. The flag's bit differs between versions.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.logger)
        serialized = graph.SerializeToString()
        if not parser.parse(serialized):
            raise self.logger.failure("read the graph", "Export the model again, or try another --precision")
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)  # or what must stay FP32 would have FP16's 10 bits
        self.choose_targets(config)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise self.logger.failure("build the engine", "Free some memory, or try another --backend")
        return bytes(plan)

    def load(self, compiled: bytes, precision: str) -> Network:
        gpu = Gpu()
        try:
            with gpu.current():
                return _Plan(gpu, self.trt.Runtime(self.logger), compiled, self.logger)
        except BaseException:
            gpu.close()
            raise


class TensorRtRtx(TensorRt):
    """Builds without a GPU too, and finishes compiling when the plan is loaded."""

    name = "tensorrt-rtx"

    def check_version(self) -> None:
        """Every release has what we use."""

    def supports_gpu(self) -> bool:
        """It has no code for Jetson's GPUs, nor for most data-centre ones."""
        return hasattr(self.trt.ComputeCapability, f"SM{gpu_capability()}")

    def gpu_name(self) -> str:
        return super().gpu_name() if self.can_run() else ANY_GPU

    def choose_targets(self, config: Any) -> None:
        if self.can_run():  # the default targets leave out Turing
            config.num_compute_capabilities = 1
            config.set_compute_capability(self.trt.ComputeCapability.CURRENT, 0)


class _Plan(Network):
    def __init__(self, gpu: Gpu, runtime: Any, compiled: bytes, logger: Any) -> None:
        self.gpu, self.runtime, self.logger = gpu, runtime, logger
        self.engine = runtime.deserialize_cuda_engine(compiled)
        self.context: Any = None if self.engine is None else self.engine.create_execution_context()
        if self.context is None:
            raise logger.failure("load the engine", "Build it again on this machine, or try another --backend")
        self.stream = gpu.stream()
        self.input = gpu.buffer(tuple(self.engine.get_tensor_shape(INPUT)), np.uint8)
        self.output = gpu.buffer(tuple(self.engine.get_tensor_shape(OUTPUT)), np.float32)
        self.pixels = self.input.host
        for name, buffer in ((INPUT, self.input), (OUTPUT, self.output)):
            if not self.context.set_tensor_address(name, buffer.device):
                raise logger.failure(f"bind {name}", "Build the engine again")

    def run(self) -> np.ndarray:
        gpu, pixels, output = self.gpu, self.input, self.output
        with gpu.current():
            gpu.call("cuMemcpyHtoDAsync", pixels.device, pixels.host.ctypes.data, pixels.host.nbytes, self.stream)
            if not self.context.execute_async_v3(int(self.stream)):
                raise self.logger.failure("run the engine", "Check the GPU with nvidia-smi")
            gpu.call("cuMemcpyDtoHAsync", output.host.ctypes.data, output.device, output.host.nbytes, self.stream)
            gpu.call("cuStreamSynchronize", self.stream)
        return output.host

    def close(self) -> None:
        with self.gpu.current():
            del self.context, self.engine, self.runtime  # in this order, and while the context is there
        self.gpu.close()
