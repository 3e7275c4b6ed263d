"""Layers that both families use. A layer's `fold()` gives its equal for inference, and may reuse it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]


def batch_norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, eps=1e-3, momentum=0.03)


def norm_as_affine(norm: Any) -> tuple[Tensor, Tensor]:
    """The per-channel scale and shift that a batch norm applies in evaluation."""
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - norm.running_mean * scale


def scale_outputs(layer: Any, factor: Tensor | float) -> None:
    """Multiply the outputs of a `Conv2d` or `Linear` by a number, or by one per channel."""
    factor = torch.as_tensor(factor, dtype=layer.weight.dtype, device=layer.weight.device).reshape(-1)
    layer.weight.mul_(factor.reshape(-1, *[1] * (layer.weight.dim() - 1)))
    layer.bias.mul_(factor)


def constant(values: np.ndarray) -> Tensor:
    """A tensor fixed by the input size. It follows its module between devices but is never saved."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    return nn.Buffer(tensor.float() if tensor.is_floating_point() else tensor, persistent=False)


def to_tokens(maps: Sequence[Tensor]) -> Tensor:
    """(B, C, h, w) maps to (B, N, C), in the order of `grid.cells`."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], 1)


def take_rows(rows: Tensor, index: Tensor) -> Tensor:
    """Rows (B, K, C) of (B, N, C), or of one (N, C) table, by index (B, K)."""
    # One Gather of whole rows: GatherElements is slower, and OpenVINO fails on one that follows a Slice.
    if rows.dim() == 3:
        index = index + torch.arange(rows.shape[0], device=index.device).unsqueeze(1) * rows.shape[1]
    return nn.functional.embedding(index, rows.flatten(0, -2))


class Conv(nn.Module):
    """Convolution, batch norm (or else a bias) and activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        act: Activation = nn.SiLU,
        norm: bool = True,
    ) -> None:
        super().__init__()
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = ((height - 1) // 2, (width - 1) // 2)
        self.conv: Any = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=not norm)
        self.norm = batch_norm(outputs) if norm else nn.Identity()
        self.act = act()

    @staticmethod
    def of(weight: Tensor, bias: Tensor, act: Activation = nn.Identity, groups: int = 1) -> Conv:
        """A folded, stride-1 convolution with these weights."""
        outputs, inputs, height, width = weight.shape
        layer = Conv(inputs * groups, outputs, (height, width), groups=groups, act=act, norm=False)
        layer.conv.weight, layer.conv.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.clone())
        return layer

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.conv(x)))

    def weights(self) -> tuple[Tensor, Tensor]:
        """Kernel and bias, with the batch norm folded in."""
        if isinstance(self.norm, nn.Identity):
            return self.conv.weight, self.conv.bias
        scale, shift = norm_as_affine(self.norm)
        return self.conv.weight * scale[:, None, None, None], shift

    def fold(self) -> Conv:
        self.conv.weight, self.conv.bias = (nn.Parameter(x) for x in self.weights())
        self.norm = nn.Identity()
        return self


class PixelConv(nn.Module):
    """The first convolution. It takes BGR bytes (B, H, W, 3) and sees them as RGB in 0..1."""

    def __init__(self, outputs: int, act: Activation) -> None:
        super().__init__()
        self.conv = Conv(3, outputs, 3, 2, act=act)
        self.folded = False

    def forward(self, pixels: Tensor) -> Tensor:
        x = pixels.to(self.conv.conv.weight.dtype).permute(0, 3, 1, 2)
        return self.conv(x if self.folded else x.flip(1) / 255)

    def fold(self) -> PixelConv:
        weight = self.conv.fold().conv.weight
        weight.copy_(weight.flip(1) / 255)
        self.folded = True
        return self


class Siblings(nn.ModuleList):
    """Pointwise `Conv`s with one activation, or `Linear`s, that all read the same input."""

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        return [layer(x) for layer in self]

    def merged(self) -> SplitOutput:
        layers: list[Any] = list(self)
        is_conv = isinstance(layers[0], Conv)
        weights, biases = zip(*(x.weights() if is_conv else (x.weight, x.bias) for x in layers), strict=True)
        weight, bias, sizes = torch.cat(weights), torch.cat(biases), [len(x) for x in biases]
        if is_conv:
            return SplitOutput(Conv.of(weight, bias, type(layers[0].act)), sizes, dim=1)
        linear = nn.Linear(weight.shape[1], len(weight))
        linear.weight, linear.bias = nn.Parameter(weight), nn.Parameter(bias)
        return SplitOutput(linear, sizes, dim=-1)

    def fold(self) -> nn.Module:
        return self.merged()


class SplitOutput(nn.Module):
    def __init__(self, layer: nn.Module, sizes: list[int], dim: int) -> None:
        super().__init__()
        self.layer: Any = layer
        self.sizes, self.dim = sizes, dim

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        return self.layer(x).split(self.sizes, self.dim)


class GraphFunction(nn.Module):
    """A step without weights that stays one named node in the ONNX file, for the build to fill in."""

    op_type: str

    def attributes(self) -> dict[str, Any]:
        return {}


class Precise(GraphFunction):
    """From here to the next layer with weights, arithmetic stays in FP32 at any engine precision."""

    op_type = "Precise"

    def forward(self, x: Tensor) -> Tensor:
        return x.to(torch.promote_types(x.dtype, torch.float32))


class BestPairs(nn.Module):
    """The K best (row, class) pairs of logits (B, N, classes)."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.precise = Precise()

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each pair's row (B, K), and its confidence and class (B, K, 2), best first."""
        classes = logits.shape[-1]
        best, pair = self.precise(logits.flatten(1)).topk(self.count)
        row = pair // classes
        return row, torch.stack([best.sigmoid(), (pair - row * classes).to(best.dtype)], -1)
