"""SA-DETR's objective: Hungarian matching and denoising, then varifocal, L1 and GIoU losses.

Boxes here are centre and size in 0..1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from edgedet.models.detr.model import NoisyQueries, Prediction, SaDetr, to_corners
from edgedet.train.batches import Batch
from edgedet.train.overlap import iou_and_giou

QUERIES_PER_NOISY_PAIR = 3  # RT-DETR's 100 pairs for 300 queries
RELABEL_CHANCE = 0.25


class Labels(NamedTuple):
    boxes: Tensor  # (B, G, 4)
    class_id: Tensor  # (B, G)
    real: Tensor  # (B, G)


class Pairs(NamedTuple):
    """Which query answers for which label, as three index vectors."""

    image: Tensor
    query: Tensor
    label: Tensor


def to_centres(corners: Tensor) -> Tensor:
    low, high = corners.split(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def _box_cost(boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The box terms, which matching and the loss share, and the IoU."""
    iou, giou = iou_and_giou(to_corners(boxes), to_corners(labels))
    return 5 * (boxes - labels).abs().sum(-1) + 2 * (1 - giou), iou


@torch.no_grad()
def hungarian(prediction: Prediction, labels: Labels) -> Pairs:
    logits = prediction.class_logits.float()
    logits = logits.gather(2, labels.class_id[:, None].expand(-1, logits.shape[1], -1))
    chance = logits.sigmoid()
    focal = 0.25 * (1 - chance) ** 2 * F.softplus(-logits) - 0.75 * chance**2 * F.softplus(logits)
    cost = 2 * focal + _box_cost(prediction.boxes[:, :, None], labels.boxes[:, None])[0]
    costs = cost.nan_to_num(0, 0, 0).cpu().numpy()  # a diverged run is reported from its loss instead
    pairs = []
    for image, count in enumerate(labels.real.sum(1).tolist()):
        query, label = linear_sum_assignment(costs[image, :, :count])
        pairs.append([np.full_like(query, image), query, label])
    return Pairs(*torch.from_numpy(np.concatenate(pairs, 1)).to(logits.device))


def set_loss(prediction: Prediction, labels: Labels, pairs: Pairs) -> Tensor:
    logits, matched = prediction.class_logits.float(), (pairs.image, pairs.label)
    box_term, iou = _box_cost(prediction.boxes[pairs.image, pairs.query], labels.boxes[matched])
    positive = (pairs.image, pairs.query, labels.class_id[matched])
    wanted = torch.zeros_like(logits).index_put_(positive, iou.detach())
    weight = (0.75 * logits.detach().sigmoid() ** 2).index_put_(positive, iou.detach())
    varifocal = F.binary_cross_entropy_with_logits(logits, wanted, weight, reduction="sum")
    return (varifocal + box_term.sum()) / max(len(iou), 1)


def add_noise(labels: Labels, classes: int, queries: int) -> tuple[NoisyQueries, Pairs, Tensor]:
    """Groups of a near and a far copy of each label, the near copies' pairs, and which copies are real."""
    images, most = labels.class_id.shape
    groups, device = max(1, queries // QUERIES_PER_NOISY_PAIR // most), labels.boxes.device
    shape = (images, groups, 2, most)
    class_id = labels.class_id[:, None, None].expand(shape)
    class_id = class_id.where(torch.rand(shape, device=device) >= RELABEL_CHANCE, torch.randint_like(class_id, classes))

    boxes = labels.boxes[:, None, None]
    amount = torch.rand(*shape, 4, device=device) + torch.arange(2, device=device)[:, None, None]
    sign = torch.randint_like(amount, 2) * 2 - 1
    moved = (to_corners(boxes) + sign * amount * boxes[..., 2:].tile(2) / 2).clamp(0, 1)
    box_logits = to_centres(moved).abs().logit(1e-5)

    # A query sees its own group and the model's own queries, which form the last group.
    group = (torch.arange(2 * groups * most + queries, device=device) // (2 * most)).clamp(max=groups)
    mask = torch.where((group[:, None] == group) | (group == groups), 0, -torch.inf)
    real = labels.real[:, None, None].expand(shape)
    image, number, label = real[:, :, 0].nonzero(as_tuple=True)
    noisy = NoisyQueries(class_id.flatten(1), box_logits.flatten(1, 3), mask)
    return noisy, Pairs(image, 2 * most * number + label, label), real.flatten(1)


def detr_loss(model: SaDetr, batch: Batch) -> Tensor:
    labels = Labels(to_centres(batch.xyxy / model.extent), batch.class_id, batch.real)
    noisy, known_pairs, real = add_noise(labels, model.label_embedding.num_embeddings, model.select.count)
    proposals, layers = model.predictions(batch.pixels, noisy)
    loss = set_loss(proposals, labels, hungarian(proposals, labels))
    sizes = [real.shape[1], model.select.count]
    for layer in layers:
        (noisy_logits, logits), (noisy_boxes, boxes) = (part.split(sizes, 1) for part in layer)
        answers = Prediction(logits, boxes)
        loss = loss + set_loss(answers, labels, hungarian(answers, labels))
        denoised = Prediction(noisy_logits.where(real[..., None], -100), noisy_boxes)  # padding costs nothing
        loss = loss + set_loss(denoised, labels, known_pairs)
    return loss
