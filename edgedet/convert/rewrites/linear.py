"""Matrix products with weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgedet.convert.graph import Graph, Node
from edgedet.convert.rewrites.steps import Steps


class Linear(NamedTuple):
    x: str
    matrix: np.ndarray  # (inputs, outputs)
    bias: np.ndarray


def linear_giving(graph: Graph, result: str) -> Linear | None:
    chain = graph.chain(result, "Add", "MatMul") or graph.chain(result, "MatMul")
    if not chain or any(node.input[1] not in graph.constants for node in chain):
        return None
    matrix = graph.array(chain[-1].input[1])
    bias = graph.array(chain[0].input[1]) if len(chain) == 2 else np.zeros(matrix.shape[1])
    return Linear(chain[-1].input[0], matrix, bias) if bias.shape == matrix.shape[1:] else None


def unflattened(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """The simplifier's reshapes around a Gemm keep its activation and rounding out of its kernel."""
    if not (chain := graph.chain(node.output[0], "Reshape", "Gemm", "Reshape")):
        return None
    gemm, x, shape = chain[1], chain[2].input[0], graph.shapes[node.output[0]]
    matrix, bias = (graph.array(name) for name in gemm.input[1:])
    matrix = matrix.T if graph.attribute(gemm, "transB") else matrix
    x = x if len(graph.shapes[x]) == 3 else add("Reshape", x, [shape[0], -1, len(matrix)])
    y = add("Add", add.standing_for(gemm, add("MatMul", x, matrix)), bias)
    return add.giving(y if len(shape) == 3 else add("Reshape", y, shape))
