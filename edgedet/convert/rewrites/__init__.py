"""The same graph in forms that OpenVINO has faster kernels for. benchmarks/peers.md has what each gains."""

from __future__ import annotations

import onnx

from edgedet.convert.rewrites import activations, channels, indices, linear, pools, tokens
from edgedet.convert.rewrites.steps import Rule, apply


def rules_for(precision: str) -> list[Rule]:
    """In order, since later ones look for what earlier ones write. All are exact but the last."""
    return [
        *(indices.fixed_batch, linear.unflattened, tokens.on_maps, tokens.mean_of_maps, tokens.top_to_bottom),
        *(channels.grouped, channels.apart, channels.paired, indices.copied_rows),
        pools.shifted_maximum if precision == "int8" else pools.self_padding_pool,
        *(pools.pooled_columns, pools.norm_by_moments, activations.clipped_gate),
        *[activations.polynomial_silu] * (precision in ("bf16", "int8")),
    ]


def rewrite_for_openvino(model: onnx.ModelProto, precision: str) -> None:
    """`model` is adapted, and FP32 throughout. It is to be computed in `precision`."""
    for rule in rules_for(precision):
        apply(model, rule)
