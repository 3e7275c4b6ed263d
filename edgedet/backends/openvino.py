"""The fast path on x86 processors."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import onnx

from edgedet.backends.base import Backend, Network
from edgedet.backends.host import processor, usable_cores
from edgedet.convert.adapt import adapt
from edgedet.errors import EdgedetError
from edgedet.imports import require

HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
KEEP_PRECISION = "precise_0"  # the run-time attribute that exempts a node from the precision hint


class OpenVino(Backend):
    name, file, precisions = "openvino", "model.blob", tuple(HINTS)

    def __init__(self) -> None:
        self.ov = require("openvino", "The openvino backend")
        self.core = self.ov.Core()
        self.native = [x.lower() for x in self.core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")]

    def platform(self) -> dict[str, str]:
        return {"openvino": self.ov.get_version().partition("-")[0], "processor": processor()}

    def default_precision(self) -> str:
        return self.arithmetic("bf16")

    def arithmetic(self, precision: str) -> str:
        return precision if precision in self.native else "fp32"

    def compile(self, exported: onnx.ModelProto, batch: int, precision: str) -> bytes:
        arithmetic = self.arithmetic(precision)
        if precision == "bf16" != arithmetic:
            raise EdgedetError(f"This processor, {processor()}, has no BF16. Use --precision fp32, or leave it out.")
        # With no FP16 arithmetic to ask for, the graph's own types still round the weights.
        graph = adapt(exported, batch, "fp32" if precision == arithmetic else precision)
        model = self.core.read_model(graph.model.SerializeToString(), self.ov.Tensor(np.empty(0, np.uint8)))
        for node in model.get_ops():
            if any(graph.precise.intersection(output.get_names()) for output in node.outputs()):
                node.get_rt_info()[KEEP_PRECISION] = ""
        hint = {"INFERENCE_PRECISION_HINT": HINTS[arithmetic]}
        blob = io.BytesIO()
        self.core.compile_model(model, "CPU", self._threads() | hint).export_model(blob)
        return blob.getvalue()

    def load(self, compiled: bytes) -> Network:
        return _Request(self.core.import_model(io.BytesIO(compiled), "CPU", self._threads()))

    @staticmethod
    def _threads() -> dict[str, Any]:
        # Pinning would tie the caller's own thread to one core.
        return {"NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": usable_cores(), "ENABLE_CPU_PINNING": False}


class _Request(Network):
    def __init__(self, compiled: Any) -> None:
        self.compiled, self.request = compiled, compiled.create_infer_request()
        self.pixels, self.candidates = (self.request.get_input_tensor().data, self.request.get_output_tensor().data)

    def run(self) -> np.ndarray:
        self.request.infer(share_outputs=True)
        return self.candidates
