"""INT8 as Q/DQ nodes: which layers take it, and where their inputs are rounded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx.helper import make_node

from edgedet.convert.graph import Graph, Node
from edgedet.convert.onnx_file import WEIGHTED
from edgedet.convert.precision import first_convolution, keeping_sums

Ranges = Mapping[str, Sequence[float]]  # for each INT8 layer's result, the lowest and highest value of its input
MOVES = ("Concat", "Split", "Slice", "MaxPool", "Reshape", "Transpose", "Pad")  # 8 bits pass through unchanged
NARROWEST = 128  # a matrix product with a shorter side is a gate, a class layer or a box layer
HALF_OPSET = 19  # the first whose Q and DQ take FP16


def int8_layers(graph: Graph) -> list[Node]:
    """Those that do the arithmetic. Gates, and layers that give scores, boxes or sampling points, are sensitive."""
    feeds_a_layer: set[str] = set()
    must_be_precise: set[str] = set()
    chosen = []
    for node in reversed(graph.nodes):
        inner, precise = (not names.isdisjoint(node.output) for names in (feeds_a_layer, must_be_precise))
        if inner or node.op_type in WEIGHTED:
            feeds_a_layer.update(node.input)
        if node.op_type == "Identity" or (precise and node.op_type in ("Add", "Reshape", "Split")):
            must_be_precise.update(node.input)
        if inner and not precise and node.op_type in WEIGHTED and node.input[1] in graph.constants:
            weight = graph.shapes[node.input[1]]
            if node.op_type == "Conv":  # a depthwise layer gains only where it lies between two others
                on_a_map, strided = (
                    min(graph.shapes[node.input[0]][2:]) > 1,
                    graph.attribute(node, "strides", [1])[0] > 1,
                )
                wanted = on_a_map and (weight[1] > 1 or strided)
            else:
                wanted = min(weight) >= NARROWEST and not graph.attribute(node, "transB")
            chosen += [node] * wanted
    return chosen[::-1]


def origin(node: Node) -> str:
    """The exported layer that it stands for. A rewrite puts that one's name before a slash."""
    return node.name.partition("/")[0]


def scale_groups(graph: Graph, layers: Iterable[Node]) -> dict[str, frozenset[str]]:
    """For each layer's result, the tensors that must share its input's scale, since they are moved into it."""
    own = {x.output[0]: list(_sources(graph, x.input[0])) if x.op_type == "Conv" else [x.input[0]] for x in layers}
    group_of: dict[str, frozenset[str]] = {}
    for names in own.values():
        joined = frozenset().union(*(group_of.get(name, {name}) for name in names))
        group_of |= dict.fromkeys(joined, joined)
    return {layer: group_of[names[0]] for layer, names in own.items()}


def _sources(graph: Graph, name: str) -> Iterator[str]:
    node = graph.makers[name]
    if node.op_type in MOVES or (node.op_type == "Resize" and graph.attribute(node, "mode") != b"linear"):
        for moved in node.input if node.op_type == "Concat" else node.input[:1]:
            yield from _sources(graph, moved)
    else:
        yield name


def quantize_for_cpu(model: onnx.ModelProto, ranges: Ranges, saturates: bool = False) -> None:
    """Unsigned activations, rounded where they are made, so that they stay 8 bits from layer to layer.

    A processor that `saturates` sums pairs of products in 16 bits, which bright pixels and 8-bit weights overflow.
    """
    graph = Graph(model)
    layers = [node for node in graph.nodes if origin(node) in ranges]
    ranges = {layer.output[0]: ranges[origin(layer)] for layer in layers}
    groups = scale_groups(graph, (layer for layer in layers if layer.op_type == "Conv"))
    at_source = {name: ranges[layer] for layer, names in groups.items() for name in names}
    first, nodes = first_convolution(graph.nodes), _Nodes(graph)
    for node in graph.nodes:
        if (name := node.output[0]) in ranges:
            nodes.round_weight(node, levels=63 if saturates and node is first else 127, keep_sums=node is first)
            if name not in groups and node.input[0] not in at_source:
                node.input[0] = nodes.rounded(node.input[0], f"{node.input[0]}.rounded", ranges[name], signed=False)
        nodes.append(node)
        for position, name in enumerate(node.output):
            if name in at_source:
                node.output[position] = f"{name}.float"
                nodes.rounded(f"{name}.float", name, at_source[name], signed=False)
    graph.replace_nodes(nodes)


def quantize_for_tensorrt(model: onnx.ModelProto, ranges: Ranges) -> None:
    """Signed activations with no offset, rounded at each layer's input, from where TensorRT moves that itself."""
    graph = Graph(model)
    first, nodes = first_convolution(graph.nodes), _Nodes(graph)
    for node in graph.nodes:
        if (name := node.output[0]) in ranges and node is not first:  # whose pixels do not fit in signed bytes
            dtype = nodes.round_weight(node, levels=127)
            node.input[0] = nodes.rounded(node.input[0], f"{node.input[0]}.rounded", ranges[name], True, dtype)
        nodes.append(node)
    graph.replace_nodes(nodes)
    next(opset for opset in model.opset_import if not opset.domain).version = HALF_OPSET
    model.ir_version = max(model.ir_version, 9)


class _Nodes(list[Node]):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def rounded(self, name: str, result: str, span: Sequence[float], signed: bool, dtype: type = np.float32) -> str:
        constant = self.graph.constant
        if f"{result}.scale" in self.graph.constants:  # for another layer with the same input
            return result
        low, high = min(span[0], 0), max(span[1], 0)
        scale = _scale(max(-low, high) / 127 if signed else (high - low) / 255, dtype)
        zero = np.int8(0) if signed else np.uint8(round(-low / float(scale)))
        if not signed and name in self.graph.makers and self.graph.makers[name].op_type == "Concat":
            # OpenVINO would move the rounding up into each part, and then fail on the matrix product.
            ends = [constant(f"{result}.{key}", np.float32(end)) for key, end in (("low", low), ("high", high))]
            self.append(make_node("Clip", [name, *ends], [name := f"{result}.clipped"]))
        parameters = [constant(f"{result}.scale", scale), constant(f"{result}.zero", zero)]
        self.append(make_node("QuantizeLinear", [name, *parameters], [f"{result}.int8"]))
        self.append(make_node("DequantizeLinear", [f"{result}.int8", *parameters], [result]))
        return result

    def round_weight(self, layer: Node, levels: int, keep_sums: bool = False) -> type:
        """With a scale for each output channel. Returns the type that it had."""
        weight, axis = self.graph.array(layer.input[1]), 0 if layer.op_type == "Conv" else 1
        exact, others = weight.astype(np.float32), tuple(set(range(weight.ndim)) - {axis})
        scale = _scale(np.abs(exact).max(others, keepdims=True) / levels, weight.dtype.type)
        steps = keeping_sums(exact / scale, np.rint) if keep_sums else np.rint(exact / scale)
        parts = {
            "int8": steps.clip(-127, 127).astype(np.int8),
            "scale": scale.ravel(),
            "zero": np.zeros(scale.size, np.int8),
        }
        layer.input[1] = name = f"{layer.output[0]}.weight"
        inputs = [self.graph.constant(f"{name}.{key}", value) for key, value in parts.items()]
        self.append(make_node("DequantizeLinear", inputs, [name], axis=axis))
        return weight.dtype.type


def _scale(step: float | np.ndarray, dtype: type) -> np.ndarray:
    """Never zero, as a dead channel's would be."""
    return np.maximum(step, 1e-7 if dtype is np.float16 else 1e-12).astype(dtype)
