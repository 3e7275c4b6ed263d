"""Channels that are split or gathered. With channels last, each of those is a copy."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from edgedet.convert.graph import Graph, Node
from edgedet.convert.rewrites.activations import silu, silu_input
from edgedet.convert.rewrites.steps import Steps

SMALL, LARGE = 8_000, 100_000  # values in a map: a layer's fixed cost rules below, and copies above
BLOCK = 16  # channels; narrower groups have no fast kernel


def _alone(graph: Graph, add: Steps, result: str, part: slice) -> str | None:
    """These channels of `result`, if they come from layers with no mixing of channels after them."""
    node = graph.makers[result]
    if node.op_type == "Conv" and graph.attribute(node, "group", 1) == 1:
        weight, bias = graph.weights(node)
        return add.like(node, node.input[0], weight[part], bias[part])
    if inner := silu_input(graph, result):
        x = _alone(graph, add, inner, part)
        return x and silu(add, x)
    if node.op_type in ("Relu", "Resize", "Add"):
        terms = node.input[: 2 if node.op_type == "Add" else 1]
        parts = [term in graph.makers and _alone(graph, add, term, part) for term in terms]
        return add.like(node, *parts, *node.input[len(terms) :]) if all(parts) else None
    return None


def apart(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """Merged layers are computed one by one again, where their result is large."""
    if node.op_type != "Split" or graph.attribute(node, "axis") != 1:
        return None
    if np.prod(graph.shapes[x := node.input[0]]) < LARGE:
        return None
    ends = np.cumsum([0, *(graph.shapes[name][1] for name in node.output)])
    parts = [_alone(graph, add, x, slice(*pair)) or "" for pair in pairwise(ends)]
    return add.giving(*parts) if all(parts) else None


def paired(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """Each channel plus its neighbour, as a layer."""
    if node.op_type != "Add" or not (gathers := graph.chain(node.input[1], "Gather")):
        return None
    x, partners = gathers[0].input
    if x != node.input[0] or graph.attribute(gathers[0], "axis") != 1 or (width := graph.shapes[x][1]) % BLOCK:
        return None
    own = np.eye(BLOCK)
    weight = own[np.arange(width) % BLOCK] + own[graph.array(partners) % BLOCK]
    return add.giving(add("Conv", x, weight[..., None, None], group=width // BLOCK))


def grouped(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """On a small map, EMSC's four layers as one with four groups, and their kernels padded to the largest."""
    if node.op_type != "Concat" or np.prod(graph.shapes[node.output[0]][1:]) > SMALL:
        return None
    branches = [graph.chain(x, "Relu", "Conv", "Split") or graph.chain(x, "Mul", "Conv", "Split") for x in node.input]
    if not all(branches) or [conv.input[0] for _, conv, _ in branches] != list(branches[0][2].output):
        return None
    activation, largest, split = branches[-1]
    kernels, biases = zip(*(graph.weights(conv) for _, conv, _ in branches), strict=True)
    margins = [(kernels[-1].shape[-1] - kernel.shape[-1]) // 2 for kernel in kernels]
    weight = [np.pad(x, [(0, 0)] * 2 + [(margin, margin)] * 2) for x, margin in zip(kernels, margins, strict=True)]
    x = add.like(largest, split.input[0], np.concatenate(weight), np.concatenate(biases), group=len(kernels))
    return add.giving(add("Relu", x) if activation.op_type == "Relu" else silu(add, x))
