"""Models in which no weight is left at a value that would hide a mistake."""

import torch
from torch import nn

from edgedet.models.checkpoint import build_model
from edgedet.models.names import untrained_spec

IMGSZ = (128, 192)  # not square, so that swapped axes show


def random_pixels(count, seed=0):
    return torch.randint(256, (count, *IMGSZ, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def randomised(name):
    spec = untrained_spec(name, IMGSZ, classes=5)
    model = build_model(spec)
    torch.manual_seed(0)
    for key, value in model.named_parameters():
        if key.endswith(("gamma", "scales")):
            value.uniform_(0.3, 1)
        elif value.dim() == 1 or key.endswith("bias"):
            value.add_(0.2 * torch.randn_like(value))
        elif not value.any():
            value.normal_(0, 0.03)

    # Statistics near the true ones keep the signal alive through every layer, as in a trained model.
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1
    model.train()(random_pixels(4, seed=1))
    for norm in norms:
        norm.running_mean.add_(0.1 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean))
        norm.running_var.mul_(torch.empty_like(norm.running_var).uniform_(1, 1.5)).add_(0.01)
    return model.eval(), spec
