"""Pools, means and norms, with channels last."""

from __future__ import annotations

from edgedet.convert.graph import Graph, Node
from edgedet.convert.rewrites.steps import Steps


def shifted_maximum(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """The stem's 2×2 pool along whole rows. The INT8 pooling kernel is called once for every pixel."""
    if not (chain := graph.chain(node.output[0], "MaxPool", "Pad")):
        return None
    batch, width, height, columns = graph.shapes[x := chain[1].input[0]]
    rows = add("Reshape", add("Transpose", x, perm=[0, 2, 3, 1]), [batch, height, -1])
    padded, corners = add("Pad", rows, [0, 0, 0, 0, 1, width]), [(y, x) for y in (0, 1) for x in (0, width)]
    largest = add("Max", *(add("Slice", padded, [y, x], [y + height, x + columns * width], [1, 2]) for y, x in corners))
    return add.giving(add("Transpose", add("Reshape", largest, [batch, height, columns, width]), perm=[0, 3, 1, 2]))


def self_padding_pool(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """After a ReLU, zeros at the edge change no maximum."""
    if not (chain := graph.chain(node.output[0], "MaxPool", "Pad", "Relu")):
        return None
    pads = graph.array(chain[1].input[1]).reshape(2, 4)[:, 2:].ravel().tolist()
    window = {key: graph.attribute(node, key) for key in ("kernel_shape", "strides")}
    return add.giving(add("MaxPool", chain[2].output[0], pads=pads, **window))


def pooled_columns(graph: Graph, node: Node, add: Steps) -> Steps | None:
    if node.op_type != "ReduceMean" or len(shape := graph.shapes[node.input[0]]) != 4:
        return None
    if graph.array(node.input[1]).tolist() != [2]:
        return None
    return add.giving(add("AveragePool", node.input[0], kernel_shape=[shape[2], 1]))


def norm_by_moments(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """Group norm as a scale and a shift for each channel. OpenVINO's own needs a change of layout on each side."""
    if not (chain := graph.chain(node.output[0], "Add", "Mul", "Reshape", "InstanceNormalization", "Reshape")):
        return None
    shift, scale, _, norm, grouped = chain
    x, groups = grouped.input[0], graph.shapes[grouped.output[0]][1]
    batch, width, height, columns = graph.shapes[x]
    x = add("Clip", x, -1e30, 1e30)  # or OpenVINO takes an INT8 layer's scale and bias out of it, to pass them on
    by_group, by_channel = [batch, groups, -1], [batch, width, 1, 1]
    gain, offset = (graph.array(step.input[1]).reshape(groups, -1) for step in (scale, shift))
    mean = add("ReduceMean", add("Reshape", add("ReduceMean", x, [2, 3]), by_group), [2])
    roots = add("Mul", add("Reshape", add("ReduceL2", x, [2, 3]), by_group), (height * columns) ** -0.5)
    variance = add("Relu", add("Sub", add("ReduceMean", add("Mul", roots, roots), [2]), add("Mul", mean, mean)))
    factor = add("Div", gain, add("Sqrt", add("Add", variance, graph.attribute(norm, "epsilon"))))
    term = add("Sub", offset, add("Mul", mean, factor))
    return add.giving(add("Add", add("Mul", x, add("Reshape", factor, by_channel)), add("Reshape", term, by_channel)))
