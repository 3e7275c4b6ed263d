"""Adapting the exported graph to one backend, batch size and precision. Needs no torch."""

from __future__ import annotations

from functools import partial

import onnx
import onnx.inliner

from edgedet.convert.functions import DOMAIN, PRECISE, define_functions, sampling_by_gather
from edgedet.convert.onnx_file import widen_weights
from edgedet.convert.precision import lower_precision


def adapt(exported: onnx.ModelProto, batch: int = 1, precision: str = "fp32", gathers: bool = True) -> onnx.ModelProto:
    """A copy with standard operators only, and static shapes.

    `gathers` replaces GridSample, which is slower on the CPU and which TensorRT is reported to get silently wrong.
    """
    model = onnx.ModelProto()
    model.CopyFrom(exported)
    widen_weights(model)
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_value = batch
    if gathers:
        define_functions(model, partial(sampling_by_gather, batch=batch))
    if others := [(function.domain, function.name) for function in model.functions if function.name != PRECISE]:
        model = onnx.inliner.inline_selected_functions(model, others)
    _constants_to_initializers(model.graph)
    if precision != "fp32":
        lower_precision(model, precision)

    for node in model.graph.node:
        node.name = node.output[0]
        if node.op_type == PRECISE:
            node.op_type, node.domain = "Identity", ""
    del model.functions[:]
    model.opset_import.remove(next(opset for opset in model.opset_import if opset.domain == DOMAIN))
    return model


def _constants_to_initializers(graph: onnx.GraphProto) -> None:
    for index in reversed(range(len(graph.node))):
        if (node := graph.node[index]).op_type == "Constant":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]
