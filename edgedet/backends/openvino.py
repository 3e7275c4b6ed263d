"""The fast path on x86 processors."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import onnx

from edgedet.backends.base import Backend, Network
from edgedet.backends.host import processor, usable_cores
from edgedet.convert.adapt import adapt
from edgedet.convert.functions import sampling_results
from edgedet.convert.precision import round_first_kernels
from edgedet.errors import EdgedetError
from edgedet.imports import require

HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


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
        if arithmetic != "fp32":
            round_first_kernels(graph, precision)
            # The hint spares whatever lies between an output and the last layer with weights before it. That
            # covers boxes and ranking, and these further outputs make it cover the sampling points too.
            graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sampling_results(graph))
        model = self.core.read_model(graph.SerializeToString(), self.ov.Tensor(np.empty(0, np.uint8)))
        blob = io.BytesIO()
        self.core.compile_model(model, "CPU", self._settings(precision)).export_model(blob)
        return blob.getvalue()

    def load(self, compiled: bytes, precision: str) -> Network:
        return _Request(self.core.import_model(io.BytesIO(compiled), "CPU", self._settings(precision)))

    def _settings(self, precision: str) -> dict[str, Any]:
        return {
            "INFERENCE_PRECISION_HINT": HINTS[self.arithmetic(precision)],  # a blob does not remember it
            "NUM_STREAMS": 1,
            "INFERENCE_NUM_THREADS": usable_cores(),
            "ENABLE_CPU_PINNING": False,  # it would tie the caller's own thread to one core
        }


class _Request(Network):
    def __init__(self, compiled: Any) -> None:
        self.compiled, self.request = compiled, compiled.create_infer_request()
        self.pixels, self.candidates = (self.request.get_input_tensor().data, self.request.get_output_tensor(0).data)

    def run(self) -> np.ndarray:
        self.request.infer(share_outputs=True)
        return self.candidates
