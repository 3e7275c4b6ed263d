"""Bodies for the graph's named functions, made from the attributes of the nodes that call them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgedet.models.grid import SALIENCY_EPSILON, neighbours

DOMAIN, OPSET = "edgedet", 18
PRECISE, ASQS, SAMPLING = "Precise", "ASQS", "DeformableSampling"
Body = Callable[..., onnx.FunctionProto]


def _function(text: str, **constants: Any) -> onnx.FunctionProto:
    """Parse a function, and define the named constants in it: as int64 or float32, unless already an array."""
    imports = f'"" : {OPSET}' + (f', "{DOMAIN}" : 1' if f"{DOMAIN}." in text else "")
    function = onnx.parser.parse_function(f'<domain: "{DOMAIN}", opset_import: [{imports}]>\n{text}')
    for name, value in constants.items():
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        elif array.dtype.kind == "i" and not isinstance(value, np.ndarray):
            array = array.astype(np.int64)
        function.node.insert(0, helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
    return function


def precise() -> onnx.FunctionProto:
    return _function(f"{PRECISE} (x) => (y) {{ y = Identity(x) }}")


def asqs(heights: list[int], widths: list[int], k: int, beta: float) -> onnx.FunctionProto:
    """Features (B, N, C) and scores (B, N) to the chosen tokens (B, k) and their saliency (B, k)."""
    right, below = neighbours(list(zip(heights, widths, strict=True))).astype(np.int32)
    return _function(
        f"""{ASQS} (features, scores) => (chosen, chosen_saliency) {{
            here = {DOMAIN}.{PRECISE}(features)
            across = Gather <axis = 1> (here, right)
            down = Gather <axis = 1> (here, below)
            dx = Sub(across, here)
            dy = Sub(down, here)
            abs_dx = Abs(dx)
            abs_dy = Abs(dy)
            edges = Add(abs_dx, abs_dy)
            contrast = ReduceMean <keepdims = 0> (edges, channels)
            low = ReduceMin(contrast, tokens)
            raised = Sub(contrast, low)
            span = ReduceMax(raised, tokens)
            safe_span = Add(span, epsilon)
            saliency = Div(raised, safe_span)
            bonus = Mul(saliency, weight)
            fused = Add(scores, bonus)
            best, chosen = TopK(fused, count)
            chosen_saliency = GatherElements <axis = 1> (saliency, chosen)
        }}""",
        right=right,
        below=below,
        channels=[2],
        tokens=[1],
        epsilon=SALIENCY_EPSILON,
        weight=beta,
        count=[k],
    )


def sampling_by_grid(heights: list[int], widths: list[int], heads: int, points: int) -> onnx.FunctionProto:
    """Values (B, N, C), points (B, Q, heads, S, 2) and weights (B, Q, heads, S) to samples (B, Q, C)."""
    levels = range(len(heights))

    def each(pattern: str, separator: str = ", ") -> str:
        return separator.join(pattern.replace("#", str(level)) for level in levels)

    return _function(
        f"""{SAMPLING} (values, places, weights) => (samples) {{
            by_head = Reshape(values, split_heads)
            channels_first = Transpose <perm = [0, 2, 3, 1]> (by_head)
            planes = Flatten <axis = 2> (channels_first)
            depth = Shape <start = 3> (by_head)
            plane_shape = Concat <axis = 0> (any, depth, tokens)
            stacked = Reshape(planes, plane_shape)
            {each("flat#")} = Split <axis = 2> (stacked, level_tokens)
            doubled = Mul(places, two)
            centred = Sub(doubled, one)
            heads_first = Transpose <perm = [0, 2, 1, 3, 4]> (centred)
            sizes = Shape <start = 2> (heads_first)
            grid_shape = Concat <axis = 0> (any, sizes)
            grids = Reshape(heads_first, grid_shape)
            {each("grid#")} = Split <axis = 2> (grids, level_points)
            {each("map# = Reshape(flat#, shape#) sampled# = GridSample(map#, grid#)", " ")}
            sampled = Concat <axis = 3> ({each("sampled#")})
            weights_by_head = Transpose <perm = [0, 2, 1, 3]> (weights)
            counts = Shape <start = 2> (weights_by_head)
            share_shape = Concat <axis = 0> (any, single, counts)
            shares = Reshape(weights_by_head, share_shape)
            weighted = Mul(sampled, shares)
            summed = ReduceSum <keepdims = 0> (weighted, last)
            channels = Shape <start = 2> (values)
            queries = Shape <start = 1, end = 2> (weights)
            joined_shape = Concat <axis = 0> (any, channels, queries)
            joined = Reshape(summed, joined_shape)
            samples = Transpose <perm = [0, 2, 1]> (joined)
        }}""",
        split_heads=[0, 0, heads, -1],
        any=[-1],
        single=[1],
        last=[3],
        two=2.0,
        one=1.0,
        tokens=[int(np.dot(heights, widths))],
        level_tokens=np.multiply(heights, widths).tolist(),
        level_points=[points] * len(levels),
        **{f"shape{level}": [0, 0, heights[level], widths[level]] for level in levels},
    )


def sampling_by_gather(
    heights: list[int], widths: list[int], heads: int, points: int, *, batch: int
) -> onnx.FunctionProto:
    """The same samples from one Gather of each point's four nearest cells.

    A point's 2 × 2 window is pushed inside its map. A cell's weight falls to zero one cell away from the
    point, so cells that the push brought in add nothing, and outside the map is zero with no mask.
    """
    sizes = np.repeat(np.stack([widths, heights], 1), points, 0)
    tokens = np.multiply(heights, widths)
    first_token = np.repeat(np.cumsum(tokens) - tokens, points)
    # Values are read as one table, with a row for each image, token and head.
    image, head = np.arange(batch)[:, None, None, None], np.arange(heads)[:, None]
    first_row = (image * tokens.sum() + first_token) * heads + head
    row_steps = np.stack([np.ones_like(first_token), sizes[:, 0]], 1) * heads
    corner_rows = np.array([[0, 1, 0, 1], [0, 0, 1, 1]])
    return _function(
        f"""{SAMPLING} (values, places, weights) => (samples) {{
            table = Reshape(values, table_shape)
            scaled = Mul(places, sizes)
            pixel = Sub(scaled, half)
            floored = Floor(pixel)
            not_before = Max(floored, zero)
            window = Min(not_before, last_window)
            offset = Sub(pixel, window)
            window_x, window_y = Split <axis = 4, num_outputs = 2> (window)
            offset_x, offset_y = Split <axis = 4, num_outputs = 2> (offset)
            from_x = Sub(offset_x, corner_x)
            from_y = Sub(offset_y, corner_y)
            far_x = Abs(from_x)
            far_y = Abs(from_y)
            near_x = Sub(one, far_x)
            near_y = Sub(one, far_y)
            share_x = Relu(near_x)
            share_y = Relu(near_y)
            bilinear = Mul(share_x, share_y)
            point_weights = Unsqueeze(weights, last)
            corner_weights = Mul(bilinear, point_weights)
            shares = Reshape(corner_weights, share_shape)
            rows_x = Mul(window_x, step_x)
            rows_y = Mul(window_y, step_y)
            rows_within = Add(rows_x, rows_y)
            whole_rows = Cast <to = {onnx.TensorProto.INT32}> (rows_within)
            corner_rows = Add(whole_rows, first_rows)
            rows = Reshape(corner_rows, row_shape)
            corners = Gather(table, rows)
            summed = MatMul(shares, corners)
            samples = Reshape(summed, sample_shape)
        }}""",
        table_shape=[int(batch * tokens.sum() * heads), -1],
        sizes=sizes.astype(float),
        half=0.5,
        zero=0.0,
        one=1.0,
        last=[4],
        last_window=sizes - 2.0,
        corner_x=corner_rows[0].astype(float),
        corner_y=corner_rows[1].astype(float),
        step_x=float(heads),
        step_y=row_steps[:, 1:].astype(float),
        first_rows=(first_row[..., None] + row_steps @ corner_rows).astype(np.int32),
        share_shape=[0, 0, 0, 1, -1],
        row_shape=[0, 0, 0, -1],
        sample_shape=[0, 0, -1],
    )


def define_functions(model: onnx.ModelProto, sampling: Body = sampling_by_grid) -> None:
    """Give the model a body for each function that it calls, in place of those that it had."""
    bodies: dict[str, Body] = {ASQS: asqs, SAMPLING: sampling}
    del model.functions[:]
    model.functions.append(precise())
    for node in {node.op_type: node for node in model.graph.node if node.op_type in bodies}.values():
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        model.functions.append(bodies[node.op_type](**attributes))
        model.functions[-1].attribute.extend(attributes)
