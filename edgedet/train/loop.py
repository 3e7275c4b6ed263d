"""The training loop, for both families."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgedet.errors import EdgedetError
from edgedet.metrics.accuracy import MAP_CONFIDENCE, Outcomes, mean_average_precision
from edgedet.models.checkpoint import Checkpoint, Model, save_checkpoint
from edgedet.models.detr.model import SaDetr
from edgedet.runtime.detections import Decoder, Detections
from edgedet.runtime.resize import letterbox
from edgedet.spec import DEFAULT_CONFIDENCE, ModelSpec
from edgedet.train.batches import Batch, Batches, Frames
from edgedet.train.detr_loss import detr_loss
from edgedet.train.optimizer import Optimizer
from edgedet.train.recipe import Recipe
from edgedet.train.yolo_loss import yolo_loss

BEST, LAST = "best.safetensors", "last.safetensors"
OnStep = Callable[[int, int], None]  # given the steps done and the steps in all
log = logging.getLogger(__name__)


def fit(
    model: Model,
    spec: ModelSpec,
    recipe: Recipe,
    train: Frames,
    held_out: Frames,
    out: Path,
    resumed: Checkpoint | None = None,
    on_step: OnStep | None = None,
) -> None:
    """Train, writing the best and the last checkpoint into `out` after each epoch."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    batches = Batches(train, spec.imgsz, recipe)
    optimizer = Optimizer(model, recipe, steps=recipe.epochs * len(batches))
    if resumed:
        optimizer.restore(resumed.weights, resumed.resume)
    record = dict(spec.training or {})
    history: list[dict[str, float]] = list(record.get("history", []))
    mixed = _has_bf16(device)
    log.info("Training on the %s in %s.", "GPU" if device.type == "cuda" else "CPU", "BF16" if mixed else "FP32")

    for epoch in range(len(history), recipe.epochs):
        started, losses = time.perf_counter(), []
        torch.manual_seed(recipe.seed * 1_000_003 + epoch)
        for step, batch in enumerate(batches.epoch(epoch), epoch * len(batches)):
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                loss = _loss(model, batch.to(device))
            loss.backward()
            losses.append(loss.item())
            if not np.isfinite(losses[-1]):
                raise _diverged(epoch, out)
            optimizer.update(step)
            if on_step:
                on_step(step + 1, optimizer.steps)

        weights = optimizer.average.state_dict()
        if not all(value.isfinite().all() for value in weights.values()):
            raise _diverged(epoch, out)
        scores, thresholds = _validate(optimizer.average, spec, held_out, batches.size, device)
        row = {"loss": float(np.mean(losses)), **scores, "seconds": time.perf_counter() - started}
        history.append({key: round(value, 3) for key, value in row.items()})
        log.info("Epoch %d/%d: loss %.3f, mAP50 %.1f, mAP50:95 %.1f, %.0f s", epoch + 1, recipe.epochs, *row.values())
        spec = replace(spec, confidence=thresholds, training=record | {"history": history})
        # The best is written first: a kill between the two then only repeats an epoch.
        if _fitness(history[-1]) >= max(map(_fitness, history)):
            save_checkpoint(out / BEST, Checkpoint(spec, weights, {}))
        save_checkpoint(out / LAST, Checkpoint(spec, weights, optimizer.state()))


def _loss(model: Model, batch: Batch) -> Tensor:
    return detr_loss(model, batch) if isinstance(model, SaDetr) else yolo_loss(model, batch)


def _fitness(row: dict[str, float]) -> float:
    return row["map50"] + row["map50_95"]


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _diverged(epoch: int, out: Path) -> EdgedetError:
    kept = f" The checkpoints in {out} are from before that." if epoch else ""
    return EdgedetError(f"Training reached NaN in epoch {epoch + 1}.{kept} Start again with a lower lr.")


@torch.no_grad()
def _validate(
    model: nn.Module, spec: ModelSpec, frames: Frames, batch: int, device: torch.device
) -> tuple[dict[str, float], tuple[float, ...]]:
    """The mAP, through the same resize and decoding as a deployed model, and the thresholds of best F1."""
    decode = Decoder(spec.classes, MAP_CONFIDENCE, spec.nms_iou)
    found: list[Detections] = []
    for start in range(0, len(frames), batch):
        images = [frames[index] for index in range(start, min(start + batch, len(frames)))]
        pixels = np.empty((len(images), *spec.imgsz, 3), np.uint8)
        covered = [letterbox(image, canvas) for image, canvas in zip(images, pixels, strict=True)]
        candidates: Any = model(torch.from_numpy(pixels).to(device)).cpu().numpy()
        found += map(decode, candidates, covered, (image.shape for image in images))
    accuracy = mean_average_precision(frames.samples, found, spec.classes)
    assert accuracy is not None, "the held-out images have labels"
    thresholds = Outcomes(frames.samples, found).best_thresholds(len(spec.classes), DEFAULT_CONFIDENCE)
    return {"map50": accuracy.map50, "map50_95": accuracy.map50_95}, thresholds
