"""A DETR's memory: every cell of three maps as a token, which the decoder reads many times."""

from __future__ import annotations

import numpy as np

from edgedet.convert.graph import Graph, Node
from edgedet.convert.onnx_file import INPUT
from edgedet.convert.rewrites.linear import Linear, linear_giving
from edgedet.convert.rewrites.steps import Steps
from edgedet.models.grid import cells, level_shapes

MANY_TOKENS = 2000  # fewer stay in a core's own cache, and more layers would only cost time


def _projections(graph: Graph, tokens: str) -> list[Node]:
    """The 1×1 convolutions, one for each level, whose results these many tokens are."""
    joins = graph.chain(tokens, "Concat")
    levels = [graph.chain(level, "Reshape", "Transpose", "Conv") for join in joins for level in join.input]
    return [level[-1] for level in levels] if levels and all(levels) and graph.shapes[tokens][1] >= MANY_TOKENS else []


def _slice_as_linear(graph: Graph, node: Node) -> Linear | None:
    if node.op_type != "Slice" or graph.array(node.input[3]).tolist() != [2]:
        return None
    (start,), (end,) = (graph.array(name) for name in node.input[1:3])
    matrix = np.eye(graph.shapes[node.input[0]][2])[:, start:end]
    return Linear(node.input[0], matrix, np.zeros(matrix.shape[1]))


def on_maps(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """A linear map of the tokens merges with each level's projection, so the tokens themselves are never made."""
    linear = linear_giving(graph, node.output[0]) or _slice_as_linear(graph, node)
    if not linear or not (projections := _projections(graph, linear.x)):
        return None
    shape, levels = graph.shapes[node.output[0]], []
    for projection in projections:
        weight, bias = graph.weights(projection)
        merged = (linear.matrix.T @ weight[:, :, 0, 0])[..., None, None]
        x = add.like(projection, projection.input[0], merged, bias @ linear.matrix + linear.bias)
        # Two axes have only one layout, so each level is written straight into its place.
        levels.append(add("Reshape", add("Transpose", x, perm=[0, 2, 3, 1]), [shape[0], -1]))
    return add.giving(add("Reshape", add("Concat", *levels, axis=1), shape))


def mean_of_maps(graph: Graph, node: Node, add: Steps) -> Steps | None:
    if node.op_type != "ReduceMean" or not (projections := _projections(graph, node.input[0])):
        return None
    batch, tokens, _ = graph.shapes[node.input[0]]
    shares = [np.prod(graph.shapes[conv.output[0]][2:]) / tokens for conv in projections]
    weights, biases = zip(*map(graph.weights, projections), strict=True)
    means = add("Concat", *(add("ReduceMean", conv.input[0], [2, 3]) for conv in projections), axis=1)
    matrix = np.concatenate([share * weight[:, :, 0, 0].T for share, weight in zip(shares, weights, strict=True)])
    return add.giving(add("Add", add("MatMul", add("Reshape", means, [batch, 1, -1]), matrix), np.dot(shares, biases)))


def top_to_bottom(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """ASQS's queries in the order of their rows, so that a core mostly samples the values that it wrote itself."""
    if not node.output[0].startswith("best__") or node.op_type != "TopK":
        return None
    if graph.shapes[node.input[0]][1] < MANY_TOKENS:
        return None
    _, height, width, _ = graph.shapes[INPUT]
    xy, level = cells(shapes := level_shapes((height, width)))
    best, chosen = add.top_k(*node.input)
    rows = add("Gather", (xy[:, 1] + 0.5) / np.array(shapes)[level, 0], chosen)
    _, order = add.top_k(rows, node.input[1], largest=0)
    return add.giving(best, add("GatherElements", chosen, order, axis=1))
