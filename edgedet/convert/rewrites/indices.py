"""Taking rows by their numbers."""

from __future__ import annotations

import numpy as np

from edgedet.convert.graph import Graph, Node
from edgedet.convert.onnx_file import INPUT
from edgedet.convert.rewrites.steps import Steps


def fixed_batch(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """The slots' numbers as a constant, without which no shape after them is known."""
    return add.giving(add("Identity", np.arange(graph.shapes[INPUT][0]))) if node.op_type == "Range" else None


def copied_rows(graph: Graph, node: Node, add: Steps) -> Steps | None:
    """Gather takes a table's short rows value by value, and GatherND whole."""
    if node.op_type != "Gather" or node.input[0] not in graph.constants or len(graph.shapes[node.input[0]]) != 2:
        return None
    return add.giving(add("GatherND", node.input[0], add("Unsqueeze", node.input[1], [-1])))
