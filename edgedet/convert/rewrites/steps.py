"""Writing the nodes that take one node's place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.helper import get_attribute_value, make_node

from edgedet.convert.graph import Graph, Node


class Steps(list[Node]):
    """Each call adds a node and gives its result. An input that is not a tensor's name becomes a constant."""

    def __init__(self, graph: Graph, replaced: Node, rule: str) -> None:
        super().__init__()
        self.graph, self.replaced, self.rule = graph, replaced, rule

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{self.replaced.output[0]}.{self.rule}.{len(self)}"
        named = [x if isinstance(x, str) else self._constant(f"{name}.{place}", x) for place, x in enumerate(inputs)]
        self.append(make_node(kind, named, [name], name, **attributes))
        return name

    def like(self, origin: Node, *inputs: Any, **changes: Any) -> str:
        """A node of the kind and settings of `origin`."""
        settings = {x.name: get_attribute_value(x) for x in origin.attribute if x.name != "kernel_shape"}
        return self.standing_for(origin, self(origin.op_type, *inputs, **settings | changes))

    def standing_for(self, origin: Node, result: str) -> str:
        """The last node is INT8 if `origin` is, with the same range: see `quantize.origin`."""
        self[-1].name = f"{origin.name}/{result}"
        return result

    def top_k(self, *inputs: Any, **attributes: Any) -> tuple[str, str]:
        values = self("TopK", *inputs, **attributes)
        self[-1].output.append(places := f"{values}.places")
        return values, places

    def giving(self, *results: str) -> Steps:
        """With these in the place of the replaced node's results."""
        names = dict(zip(results, self.replaced.output, strict=True))
        for node in self:
            node.input[:], node.output[:] = ([names.get(x, x) for x in ends] for ends in (node.input, node.output))
        return self

    def _constant(self, name: str, value: Any) -> str:
        array = np.asarray(value)
        return self.graph.constant(name, array.astype(np.float32) if array.dtype == np.float64 else array)


Rule = Callable[[Graph, Node, Steps], Steps | None]


def apply(model: onnx.ModelProto, rule: Rule) -> None:
    """Each node that the rule suits gives way to what it writes."""
    graph = Graph(model)
    changed = (rule(graph, node, Steps(graph, node, rule.__name__)) or [node] for node in graph.nodes)
    graph.replace_nodes([node for nodes in changed for node in nodes])
