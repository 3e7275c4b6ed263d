"""Writing a lower precision into the graph as types, which is the one way that every TensorRT accepts.

Layers with weights run in the low type. Any other node is FP32 if one of its inputs is, starting from the
model's `Precise` marks, so boxes, sampling points and ranking scores never leave FP32. Long sums and
normalisation statistics are computed in FP32 and rounded afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgedet.convert.functions import ASQS, PRECISE
from edgedet.convert.onnx_file import INPUT, WEIGHTED

FLOAT = TensorProto.FLOAT
LOW_TYPES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization")
SUMS = ("ReduceMean", "ReduceSum", "GlobalAveragePool")
NO_BF16 = ("HardSwish",)  # TensorRT refuses these in BF16, and a cast of bytes to it
NEAR_OVERFLOW = 65504 / 8  # leaves room for frames unlike those that were seen, and for partial sums
HEAD_CONVOLUTIONS = 4


def float_tensors(model: onnx.ModelProto) -> set[str]:
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    computed = {x.name for x in (*graph.value_info, *graph.output) if x.type.tensor_type.elem_type == FLOAT}
    return computed | {tensor.name for tensor in graph.initializer if tensor.data_type == FLOAT}


def _data_inputs(node: onnx.NodeProto, floats: set[str]) -> Iterator[tuple[int, str]]:
    names = node.input[:1] if node.op_type == "Resize" else node.input  # its scales are always FP32
    return ((position, name) for position, name in enumerate(names) if name in floats)


def _precise_tensors(model: onnx.ModelProto, floats: set[str], forced: Collection[str] = ()) -> set[str]:
    """The computed tensors that must stay FP32."""
    constants = {tensor.name for tensor in model.graph.initializer}
    precise: set[str] = set()
    for node in model.graph.node:
        computed = {name for _, name in _data_inputs(node, floats)} - constants
        # What is made from integers and constants alone is an index, a class or a table's row.
        exact = not computed and node.input[0] != INPUT
        inherited = computed & precise and node.op_type not in (*WEIGHTED, *NORMS)
        if node.op_type == PRECISE or exact or inherited or node.output[0] in forced:
            precise.update(floats.intersection(node.output))
    return precise


def near_overflow(model: onnx.ModelProto, peaks: Mapping[str, float]) -> frozenset[str]:
    """The results of the layers, not FP32 anyway, that read or write large values. `peaks` has the computed ones'."""
    floats = float_tensors(model)
    weights = {
        x.name: np.abs(numpy_helper.to_array(x)).max(initial=0) for x in model.graph.initializer if x.name in floats
    }
    large = {name for name, peak in {**peaks, **weights}.items() if not peak < NEAR_OVERFLOW}
    layers = {node.output[0] for node in model.graph.node if not large.isdisjoint([*node.input, *node.output])}
    return frozenset(layers & floats - _precise_tensors(model, floats))


def head_layers(model: onnx.ModelProto) -> set[str]:
    """The results of the last few convolutions and of all that follows them, such as a DETR's decoder."""
    depth: dict[str, int] = {}  # the most convolutions between a tensor and the output
    head = set()
    for node in reversed(model.graph.node):
        through = max(depth.get(name, 0) for name in node.output) + (node.op_type == "Conv")
        depth |= {name: max(depth.get(name, 0), through) for name in node.input}
        if through <= HEAD_CONVOLUTIONS:
            head.add(node.output[0])
    return head


def first_convolution(nodes: Iterable[onnx.NodeProto]) -> onnx.NodeProto:
    return next(node for node in nodes if node.op_type == "Conv")


def keeping_sums(weight: np.ndarray, rounded: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The first convolution's FP32 weight, rounded so that each kernel keeps its sum.

    They find faint edges on a bright surface, so their large taps nearly cancel, and plain rounding lets the
    brightness leak through. Each tap's error is passed on to the next smaller one instead.
    """
    kernels = weight.reshape(weight.shape[0] * weight.shape[1], -1).copy()
    every, error = np.arange(len(kernels)), np.zeros(len(kernels), np.float32)
    for tap in np.argsort(-np.abs(kernels)).T:
        wanted = kernels[every, tap] + error
        kernels[every, tap] = rounded(wanted)
        error = wanted - kernels[every, tap]
    return kernels.reshape(weight.shape)


def round_keeping_sums(weight: np.ndarray, precision: str) -> np.ndarray:
    low = helper.tensor_dtype_to_np_dtype(LOW_TYPES[precision])
    return keeping_sums(weight, lambda values: values.astype(low).astype(np.float32))


def round_first_kernels(model: onnx.ModelProto, precision: str) -> None:
    name = first_convolution(model.graph.node).input[1]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(round_keeping_sums(numpy_helper.to_array(tensor), precision), name))


def lower_precision(model: onnx.ModelProto, precision: str, fp32_layers: Collection[str] = ()) -> None:
    """Retype a graph whose constants are initializers and whose only functions are `Precise` and `ASQS`."""
    round_first_kernels(model, precision)
    low, graph, floats = LOW_TYPES[precision], model.graph, float_tensors(model)
    precise = _precise_tensors(model, floats, fp32_layers)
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
            read_as_it_is = node.op_type == ASQS and position == 0 and precision == "fp16"  # the kernel widens it
            node.input[position] = name if read_as_it_is else as_type(name, computed)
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
