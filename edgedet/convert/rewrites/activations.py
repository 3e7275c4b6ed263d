"""Cheaper forms of activations."""

from __future__ import annotations

from edgedet.convert.graph import Graph, Node
from edgedet.convert.rewrites.steps import Steps

# SiLU is ReLU plus a dip, -u × sigmoid(-u) with u = |x|. These coefficients of u⁵ down to u give it within 0.0033.
DIP, DIP_ENDS = (-0.0003532272, 0.008624425, -0.07928515, 0.3282035, -0.5229867), 7.0


def silu(add: Steps, x: str) -> str:
    """In the form that `silu_input` finds."""
    return add("Mul", x, add("Sigmoid", x))


def silu_input(graph: Graph, result: str) -> str | None:
    if not (product := graph.chain(result, "Mul")):
        return None
    x, gate = product[0].input
    return x if [node.input[0] for node in graph.chain(gate, "Sigmoid")] == [x] else None


def polynomial_silu(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """A pass of its own costs less than the exponential and the division do inside a convolution."""
    if not (x := silu_input(graph, node.output[0])):
        return None
    u = add("Min", add("Abs", x), DIP_ENDS)
    dip = add("Mul", u, DIP[0])
    for coefficient in DIP[1:]:
        dip = add("Mul", add("Add", dip, coefficient), u)
    return add.giving(add("Add", dip, add("Relu", x)))


def clipped_gate(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """A convolution can end in a clip, but not in a hard sigmoid."""
    if node.op_type != "HardSigmoid":
        return None
    slope, middle = graph.attribute(node, "alpha", 0.2), graph.attribute(node, "beta", 0.5)
    return add.giving(add("Clip", add("Add", add("Mul", node.input[0], slope), middle), 0.0, 1.0))
