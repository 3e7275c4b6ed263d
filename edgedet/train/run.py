"""Setting up a training run: its folder, its images and its starting weights."""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgedet.data.dataset import Dataset, Sample
from edgedet.data.discover import open_dataset
from edgedet.data.samples import TRAIN_SEED, generate_plates, sample_set
from edgedet.errors import EdgedetError
from edgedet.models.checkpoint import Model, build_model, load_checkpoint
from edgedet.models.names import MIN_SIDE, checked_size, config_of, untrained_spec
from edgedet.sources import find_model
from edgedet.spec import ModelSpec
from edgedet.train.batches import Frames
from edgedet.train.loop import BEST, LAST, OnStep, fit
from edgedet.train.recipe import Recipe, read_recipe

RUNS = Path("runs")
DEFAULT_HOLDOUT = 0.1
CLASS_SPECIFIC = {"classify", "label_embedding"}  # modules whose weights depend on the classes
log = logging.getLogger(__name__)


def train(
    model: str | Path,
    out: str | Path | None = None,
    resume: bool = False,
    on_step: OnStep | None = None,
    **settings: Any,
) -> Path:
    """Train MODEL or a recipe file, with `settings` in place of the recipe's. Returns the best checkpoint."""
    is_recipe = Path(model).suffix.lower() == ".toml"
    recipe = read_recipe(Path(model)) if is_recipe else Recipe(str(model))
    recipe = replace(recipe, **{key: value for key, value in settings.items() if value is not None})
    if not recipe.data:
        raise EdgedetError("Training needs labelled images. Give --data PATH, or --data samples to try it out.")
    folder = _run_folder(Path(model).stem.partition(":")[0], out, resume)
    dataset = open_dataset(recipe.data)
    if dataset.generated:
        log.info("These are generated plates: the model and its figures will say nothing about real steel.")
    training, held_out, chosen_on = _divide(dataset, recipe)

    # Checkpoints are passed around, so they keep names but not this machine's paths.
    record = {
        "recipe": asdict(replace(recipe, model=Path(recipe.model).name, data=Path(recipe.data).resolve().name)),
        "images": len(training),
        "chosen_on": f"generated {chosen_on}" if dataset.generated else chosen_on,
    }
    resumed = load_checkpoint(folder / LAST) if resume else None
    if resumed:
        _check_same_run(resumed.spec, record, dataset.classes, folder)
        spec, network = resumed.spec, build_model(resumed.spec)
    else:
        spec, network = _starting_point(recipe, dataset.classes)
        spec = replace(spec, training=record)
    if min(recipe.batch, len(training)) == 1 and max(spec.imgsz) == MIN_SIDE:
        raise EdgedetError("One image of this size is too little for batch norm. Raise --batch or --imgsz.")
    log.info("%d images to learn from; the best epoch is chosen on %s (%d).", len(training), chosen_on, len(held_out))
    frames = Frames(training, spec.pixel_range), Frames(held_out, spec.pixel_range)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        fit(network, spec, recipe, *frames, folder, resumed, on_step)
    except torch.OutOfMemoryError as error:
        raise EdgedetError(
            f"A batch of {recipe.batch} does not fit the GPU's memory. Lower --batch or --imgsz."
        ) from error
    return folder / BEST


def _run_folder(name: str, out: str | Path | None, resume: bool) -> Path:
    if out is None:
        latest = RUNS / name
        for number in count(1):
            folder = RUNS / (f"{name}-{number}" if number > 1 else name)
            if not folder.exists():
                break
            latest = folder
        out = latest if resume else folder
    folder = Path(out)
    if resume and not (folder / LAST).is_file():
        raise EdgedetError(f"{folder} has no {LAST} to resume from. Name the run with --out, or leave out --resume.")
    if not resume and any((folder / file).exists() for file in (BEST, LAST)):
        raise EdgedetError(f"{folder} already holds a run. Continue it with --resume, or choose another --out.")
    return folder


def _divide(dataset: Dataset, recipe: Recipe) -> tuple[list[Sample], list[Sample], str]:
    """The images to learn from, those on which the best epoch is chosen, and what to call the latter."""
    name, training = dataset.split("train" if len(dataset.splits) > 1 else None)
    if name != "val" and dataset.splits.get("val") and not recipe.holdout:
        held_out, chosen_on = dataset.splits["val"], "val"
    else:
        training, held_out = _hold_out(training, recipe.holdout or DEFAULT_HOLDOUT, recipe.seed)
        chosen_on = f"a held-out part of {name}"
    if not all(any(len(sample.class_id) for sample in part) for part in (training, held_out)):
        raise EdgedetError(
            f"{dataset.name} has too few labelled defects: both the training images and {chosen_on} need some. "
            "Label more images."
        )
    if recipe.generated_plates:
        plates = replace(sample_set(), splits={"train": generate_plates(recipe.generated_plates, TRAIN_SEED)})
        training = training + plates.with_classes(dataset.classes).splits["train"]
    return training, held_out, chosen_on


def _hold_out(samples: list[Sample], share: float, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Takes evenly from the images in order of their first class, so each class gives its share."""
    shuffled = np.random.default_rng(seed).permutation(len(samples)).tolist()
    ordered = sorted(shuffled, key=lambda index: samples[index].class_id[:1].tolist(), reverse=True)
    taken = set(np.take(ordered, np.arange(0, len(samples), 1 / share).astype(int)).tolist())
    kept = [sample for index, sample in enumerate(samples) if index not in taken]
    return kept, [samples[index] for index in sorted(taken)]


def _starting_point(recipe: Recipe, classes: tuple[str, ...]) -> tuple[ModelSpec, Model]:
    source = find_model(recipe.model)
    weights: dict[str, Any] = {}
    if source.kind == "architecture":
        spec = untrained_spec(source.name, recipe.imgsz, classes)
    elif source.checkpoint:
        spec, weights, _ = load_checkpoint(source.checkpoint)
        if spec.classes != classes:
            weights = {key: value for key, value in weights.items() if CLASS_SPECIFIC.isdisjoint(key.split("."))}
        imgsz = checked_size(recipe.imgsz or spec.imgsz, config_of(spec))
        spec = replace(spec, classes=classes, imgsz=imgsz)
    else:
        raise EdgedetError(f"{source.name} is folded for inference and cannot be trained. Give its checkpoint.")
    nms_iou = None if spec.nms_iou is None else recipe.nms_iou
    spec = replace(spec, nms_iou=nms_iou, pixel_range=recipe.pixel_range or spec.pixel_range)
    model = build_model(spec, seed=recipe.seed)
    model.load_state_dict(model.state_dict() | weights)
    return spec, model


def _check_same_run(spec: ModelSpec, record: dict[str, Any], classes: tuple[str, ...], folder: Path) -> None:
    assert spec.training is not None
    before = asdict(Recipe(**spec.training["recipe"])) | {"images": spec.training["images"], "classes": spec.classes}
    now = record["recipe"] | {"images": record["images"], "classes": classes}
    if changed := [f"{key} was {before[key]!r}, not {now[key]!r}" for key in now if before[key] != now[key]]:
        raise EdgedetError(
            f"The run in {folder} differs: {'; '.join(changed)}. Repeat its command with --resume, "
            f"or start a new run from {folder / BEST}."
        )
