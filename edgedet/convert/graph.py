"""Looking things up in a graph with static shapes, for the passes that rewrite it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Node = onnx.NodeProto
LARGEST_SHAPE = 16  # values; shape inference need not be given a constant with more


class Graph:
    """It describes the model as it was when this was made, up to `replace_nodes`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.proto = graph = model.graph
        self.nodes, self.output = list(graph.node), graph.output[0].name
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)
        self.shapes = _shapes(model) | {name: list(tensor.dims) for name, tensor in self.constants.items()}

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.constants[name])

    def constant(self, name: str, value: Any) -> str:
        if name not in self.constants:
            self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
            self.constants[name] = self.proto.initializer[-1]
        return name

    @staticmethod
    def attribute(node: Node, name: str, default: Any = None) -> Any:
        return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)

    def chain(self, result: str, *kinds: str) -> list[Node]:
        """The maker of `result`, then the maker of that one's first input, and so on, if they are of these kinds."""
        nodes = []
        for kind in kinds:
            if (node := self.makers.get(result)) is None or node.op_type != kind:
                return []
            nodes.append(node)
            result = node.input[0]
        return nodes

    def weights(self, conv: Node) -> tuple[np.ndarray, np.ndarray]:
        weight = self.array(conv.input[1])
        return weight, self.array(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(weight), weight.dtype)

    def replace_nodes(self, nodes: Iterable[Node]) -> None:
        """Nodes and constants that no longer lead to the output are dropped."""
        needed, kept = {self.output}, []
        for node in reversed(list(nodes)):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                kept.append(Node.FromString(node.SerializeToString()))
        self.proto.ClearField("node")
        self.proto.node.extend(kept[::-1])
        for index in reversed(range(len(self.proto.initializer))):
            if self.proto.initializer[index].name not in needed:
                del self.proto.initializer[index]


def _shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Inferred on a copy without the weights."""
    graph = model.graph
    small = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= LARGEST_SHAPE]
    large = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if math.prod(tensor.dims) > LARGEST_SHAPE
    ]
    outline = helper.make_graph(graph.node, graph.name, [*graph.input, *large], graph.output, small)
    copy = helper.make_model(outline, opset_imports=model.opset_import, ir_version=model.ir_version)
    inferred = onnx.shape_inference.infer_shapes(copy, data_prop=True).graph
    described = (*inferred.value_info, *inferred.input, *inferred.output)
    return {x.name: [side.dim_value for side in x.type.tensor_type.shape.dim] for x in described}
