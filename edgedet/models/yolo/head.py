"""LSDECD, and YOLO11's own head. Each turns every level into box logits, then class logits."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgedet.models.grid import STRIDES
from edgedet.models.layers import Conv

BINS = 16  # of each side's distance from the cell's centre, in strides
CLOCKWISE = [3, 0, 1, 6, 4, 2, 7, 8, 5]  # the tap that each tap of a 3×3 kernel is paired with


def _output(inputs: int, outputs: int, bias: float) -> Conv:
    layer = Conv(inputs, outputs, act=nn.Identity, norm=False)
    nn.init.constant_(layer.conv.bias, bias)
    return layer


def _class_prior(classes: int, stride: int) -> float:
    """The logit for five objects in a 640-pixel image."""
    return math.log(5 / classes / (640 / stride) ** 2)


class DEConv(nn.Module):
    """Detail-enhanced convolution: a plain 3×3 and four difference kernels, summed before they are applied."""

    def __init__(self, width: int) -> None:
        super().__init__()
        bound = (9 * width) ** -0.5

        def taps(count: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(width, width, count).uniform_(-bound, bound))

        self.vanilla, self.centre, self.angular = taps(9), taps(9), taps(9)
        self.horizontal, self.vertical = taps(3), taps(3)
        self.bias = nn.Parameter(torch.zeros(5, width))

    def kernel(self) -> Tensor:
        centre = self.centre - F.pad(self.centre.sum(-1, keepdim=True), (4, 4))
        square = (self.vanilla + centre + self.angular - self.angular[..., CLOCKWISE]).unflatten(-1, (3, 3))
        sign = square.new_tensor([1, 0, -1])
        return square + self.horizontal[..., None] * sign + sign[:, None] * self.vertical[..., None, :]

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel(), self.bias.sum(0), padding=1)

    def fold(self) -> Conv:
        return Conv.of(self.kernel(), self.bias.sum(0))


class SharedOutputs(nn.Module):
    """One box layer and one class layer for all levels, with a scale for each level's box logits."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.box, self.classify = (_output(width, 4 * BINS, 1), _output(width, classes, _class_prior(classes, 16)))
        self.scales = nn.Parameter(torch.ones(len(STRIDES)))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [torch.cat([self.box(x) * self.scales[level], self.classify(x)], 1) for level, x in enumerate(maps)]

    def fold(self) -> nn.Module:
        (box, box_bias), (classify, class_bias) = self.box.weights(), self.classify.weights()
        return PerLevel(
            Conv.of(torch.cat([box * scale, classify]), torch.cat([box_bias * scale, class_bias]))
            for scale in self.scales
        )


class PerLevel(nn.ModuleList):
    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [layer(x) for layer, x in zip(self, maps, strict=True)]


class LSDECD(nn.Module):
    def __init__(self, inputs: list[int], width: int, classes: int) -> None:
        super().__init__()

        def normed(layer: nn.Module) -> nn.Sequential:
            return nn.Sequential(layer, nn.GroupNorm(16, width), nn.SiLU())

        self.align = PerLevel(normed(nn.Conv2d(level, width, 1, bias=False)) for level in inputs)
        self.shared = nn.Sequential(normed(DEConv(width)), normed(DEConv(width)))
        self.outputs = SharedOutputs(width, classes)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return self.outputs([self.shared(x) for x in self.align(maps)])


class DecoupledLevel(nn.Module):
    """One level of YOLO11's head."""

    def __init__(self, inputs: int, finest: int, classes: int, stride: int) -> None:
        super().__init__()
        box = max(4 * BINS, finest // 4)
        self.box = nn.Sequential(Conv(inputs, box, 3), Conv(box, box, 3), _output(box, 4 * BINS, 1))
        separable: list[Any] = []
        for width in (inputs, finest):
            separable += [Conv(width, width, 3, groups=width), Conv(width, finest)]
        self.classify = nn.Sequential(*separable, _output(finest, classes, _class_prior(classes, stride)))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.box(x), self.classify(x)], 1)


def decoupled_head(inputs: list[int], classes: int) -> PerLevel:
    levels = zip(inputs, STRIDES, strict=True)
    return PerLevel(DecoupledLevel(width, inputs[0], classes, stride) for width, stride in levels)
