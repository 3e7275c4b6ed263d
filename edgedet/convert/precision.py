"""Writing a lower precision into the graph as types, which is the one way that every TensorRT accepts.

Layers with weights run in the low type. Any other node is FP32 if one of its inputs is, starting from the
model's `Precise` marks, so boxes, sampling points and ranking scores never leave FP32. Long sums and
normalisation statistics are computed in FP32 and rounded afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgedet.convert.functions import PRECISE
from edgedet.convert.onnx_file import INPUT, WEIGHTED

FLOAT = TensorProto.FLOAT
LOW_TYPES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization")
SUMS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")
NO_BF16 = ("HardSwish",)  # TensorRT refuses these in BF16, and a cast of bytes to it


def _float_tensors(model: onnx.ModelProto) -> set[str]:
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    computed = {x.name for x in (*graph.value_info, *graph.output) if x.type.tensor_type.elem_type == FLOAT}
    return computed | {tensor.name for tensor in graph.initializer if tensor.data_type == FLOAT}


def _data_inputs(node: onnx.NodeProto, floats: set[str]) -> Iterator[tuple[int, str]]:
    names = node.input[:1] if node.op_type == "Resize" else node.input  # its scales are always FP32
    return ((position, name) for position, name in enumerate(names) if name in floats)


def _precise_tensors(model: onnx.ModelProto, floats: set[str]) -> set[str]:
    """The computed tensors that must stay FP32."""
    constants = {tensor.name for tensor in model.graph.initializer}
    precise: set[str] = set()
    for node in model.graph.node:
        computed = {name for _, name in _data_inputs(node, floats)} - constants
        # What is made from integers and constants alone is an index, a class or a table's row.
        exact = not computed and node.input[0] != INPUT
        inherited = computed & precise and node.op_type not in (*WEIGHTED, *NORMS)
        if node.op_type == PRECISE or exact or inherited:
            precise.update(floats.intersection(node.output))
    return precise


def round_first_kernels(model: onnx.ModelProto, precision: str) -> None:
    """Round the first convolution's kernels to the low type so that each keeps its sum.

    They find faint edges on a bright surface, so their large taps nearly cancel, and plain rounding lets the
    brightness leak through. Each tap's error is passed on to the next smaller one instead.
    """
    name = next(node for node in model.graph.node if node.op_type == "Conv").input[1]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    low = helper.tensor_dtype_to_np_dtype(LOW_TYPES[precision])
    kernels = numpy_helper.to_array(tensor).reshape(tensor.dims[0] * tensor.dims[1], -1).copy()
    every, error = np.arange(len(kernels)), np.zeros(len(kernels), np.float32)
    for tap in np.argsort(-np.abs(kernels)).T:
        wanted = kernels[every, tap] + error
        kernels[every, tap] = wanted.astype(low).astype(np.float32)
        error = wanted - kernels[every, tap]
    tensor.CopyFrom(numpy_helper.from_array(kernels.reshape(tensor.dims), name))


def lower_precision(model: onnx.ModelProto, precision: str) -> None:
    """Retype a graph whose constants are initializers and whose only function is `Precise`."""
    round_first_kernels(model, precision)
    low, graph, floats = LOW_TYPES[precision], model.graph, _float_tensors(model)
    precise = _precise_tensors(model, floats)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in floats}
    types: dict[str, int] = dict.fromkeys(constants, FLOAT)
    nodes: list[onnx.NodeProto] = []

    def as_type(name: str, wanted: int) -> str:
        if types[name] == wanted:
            return name
        converted = f"{name}.{'fp32' if wanted == FLOAT else precision}"
        if converted not in types:
            types[converted] = wanted
            if name in constants:
                values = constants[name].astype(helper.tensor_dtype_to_np_dtype(wanted))
                graph.initializer.append(numpy_helper.from_array(values, converted))
            else:
                nodes.append(helper.make_node("Cast", [name], [converted], converted, to=wanted))
        return converted

    for node in graph.node:
        inputs, outputs = list(_data_inputs(node, floats)), [name for name in node.output if name in floats]
        stored = FLOAT if precise.intersection(outputs) else low
        if not outputs and precise.intersection(name for _, name in inputs):
            stored = FLOAT
        from_bytes = node.op_type == "Cast" and node.input[0] == INPUT
        unsupported = precision == "bf16" and (node.op_type in NO_BF16 or from_bytes)
        computed = FLOAT if node.op_type in (*NORMS, *SUMS) or unsupported else stored
        for position, name in inputs:
            node.input[position] = as_type(name, computed)
        if node.op_type == "Cast" and outputs:
            next(attribute for attribute in node.attribute if attribute.name == "to").i = computed
        nodes.append(node)
        types |= dict.fromkeys(outputs, stored)
        if computed != stored:
            name, node.output[0] = node.output[0], f"{node.output[0]}.fp32"
            types[node.output[0]] = FLOAT
            nodes.append(helper.make_node("Cast", node.output[:1], [name], f"{name}.rounded", to=low))

    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
