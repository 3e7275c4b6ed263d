"""The transformer's parts: self-attention, deformable attention and the feed-forward step."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgedet.models.grid import Shapes
from edgedet.models.layers import Activation, GraphFunction, Precise, Siblings, scale_outputs

POINTS = 4  # sampled by each head on each level


def linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def mlp(*widths: int, act: Activation = nn.ReLU) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (linear(*pair), act())]
    return nn.Sequential(*layers[:-1])


class SelfAttention(nn.Module):
    """Multi-head attention in which queries and keys, but not values, see the position."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.query_key = Siblings([linear(width, width), linear(width, width)])
        self.value, self.out = linear(width, width), linear(width, width)
        self.heads, self.scale = heads, (width // heads) ** -0.5

    def forward(self, x: Tensor, position: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` (N, N) is added to the scores."""
        projected = (*self.query_key(x + position), self.value(x))
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in projected)
        scores = (query if self.scale == 1 else query * self.scale) @ key.transpose(2, 3)
        weights = (scores if mask is None else scores + mask).softmax(-1)
        return self.out((weights @ value).transpose(1, 2).flatten(2))

    def fold(self) -> SelfAttention:
        scale_outputs(self.query_key[0], self.scale)
        self.scale = 1
        return self


class DeformableSampling(GraphFunction):
    op_type = "DeformableSampling"

    def __init__(self, shapes: Shapes, heads: int) -> None:
        super().__init__()
        self.shapes, self.heads = shapes, heads

    def attributes(self) -> dict[str, Any]:
        heights, widths = zip(*self.shapes, strict=True)
        return {"heights": list(heights), "widths": list(widths), "heads": self.heads, "points": POINTS}

    def forward(self, values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        """Weighted bilinear samples (B, Q, C) of values (B, N, C), zero outside the map.

        `points` (B, Q, heads, levels × POINTS, 2) are x, y in 0..1, and `weights` has one for each.
        """
        planes = values.transpose(1, 2).unflatten(1, (self.heads, -1)).flatten(0, 1).to(points.dtype)
        levels = planes.split([height * width for height, width in self.shapes], -1)
        grids = (2 * points - 1).permute(0, 2, 3, 1, 4).flatten(0, 1).split(POINTS, 1)
        shares = weights.permute(0, 2, 3, 1).flatten(0, 1).unsqueeze(1).to(points.dtype).split(POINTS, 2)
        # Queries lie along the last axis, so that the products run over long contiguous rows.
        summed: Any = sum(
            (F.grid_sample(level.unflatten(-1, shape), grid, align_corners=False) * share.contiguous()).sum(2)
            for level, shape, grid, share in zip(levels, self.shapes, grids, shares, strict=True)
        )
        return summed.unflatten(0, (-1, self.heads)).flatten(1, 2).transpose(1, 2).to(values.dtype)


class DeformableAttention(nn.Module):
    def __init__(self, width: int, heads: int, shapes: Shapes) -> None:
        super().__init__()
        count = heads * len(shapes) * POINTS
        offsets, weights = linear(width, 2 * count), linear(width, count)
        nn.init.zeros_(offsets.weight)
        nn.init.zeros_(weights.weight)
        # Each head starts looking along its own direction, each point one step further out.
        angle = torch.arange(heads) * (2 * math.pi / heads)
        direction = F.normalize(torch.stack([angle.cos(), angle.sin()], -1), p=math.inf)
        reach = torch.arange(1, POINTS + 1).repeat(len(shapes))
        offsets.bias = nn.Parameter((direction[:, None] * reach[:, None]).flatten())

        self.offsets_weights = Siblings([offsets, weights])
        self.value, self.out = linear(width, width), linear(width, width)
        self.precise, self.sample = Precise(), DeformableSampling(shapes, heads)
        self.heads, self.scale = heads, 0.5 / POINTS

    def forward(self, query: Tensor, boxes: Tensor, memory: Tensor) -> Tensor:
        """`boxes` (B, Q, 4) are centre and size in 0..1."""
        offsets, weights = self.offsets_weights(query)
        offsets = self.precise(offsets).unflatten(-1, (self.heads, -1, 2))
        centre, size = boxes[:, :, None, None].split(2, -1)
        points = centre + offsets * (size if self.scale == 1 else size * self.scale)
        weights = weights.unflatten(-1, (self.heads, -1)).softmax(-1)
        return self.out(self.sample(self.value(memory), points, weights))

    def fold(self) -> DeformableAttention:
        scale_outputs(self.offsets_weights[0], self.scale)
        self.scale = 1
        return self
