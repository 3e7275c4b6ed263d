"""From what a user types, such as `sa-detr-l:asqs=false,ratio=0.5`, to an untrained model's description."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from edgedet.errors import EdgedetError
from edgedet.models.config import ARCHITECTURES, Config, DetrConfig, Stage, YoloConfig
from edgedet.spec import DEFAULT_CONFIDENCE, ModelSpec

DEFAULT_IMGSZ = (640, 640)
MIN_SIDE, MAX_SIDE = 64, 4096
MAX_CLASSES = 10_000
Size = int | Sequence[int]


def is_architecture(name: str) -> bool:
    return name.partition(":")[0] in ARCHITECTURES


def parse_architecture(name: str) -> Config:
    base, _, settings = name.partition(":")
    config = ARCHITECTURES[base]
    for setting in filter(None, settings.split(",")):
        key, _, text = (part.strip() for part in setting.partition("="))
        if key not in config.settings:
            raise EdgedetError(f"{base} has no setting '{key}'. Its settings are {', '.join(config.settings)}.")
        changes: dict[str, Any] = {key: _setting(key, text, is_switch=isinstance(getattr(config, key), bool))}
        config = replace(config, **changes)
    return config


def _setting(key: str, text: str, is_switch: bool) -> Any:
    try:
        value = json.loads(text.lower()) if is_switch else float(text)
    except ValueError:
        value = None
    if is_switch and not isinstance(value, bool):
        raise EdgedetError(f"'{key}={text}' is not valid. Write {key}=true or {key}=false.")
    if not is_switch and (value is None or not 0 <= value <= 1):
        raise EdgedetError(f"'{key}={text}' is not valid. Give a number from 0 to 1.")
    return value


def config_of(spec: ModelSpec) -> Config:
    fields: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in spec.config.items()}
    if spec.family == YoloConfig.family:
        return YoloConfig(**fields)
    for key in ("stages", "hg_stages"):
        fields[key] = fields[key] and tuple(Stage(*stage) for stage in fields[key])
    return DetrConfig(**fields)


def as_height_width(imgsz: Size) -> tuple[int, int]:
    height, width = (imgsz, imgsz) if isinstance(imgsz, int) else imgsz
    return height, width


def checked_size(imgsz: Size, config: Config) -> tuple[int, int]:
    height, width = as_height_width(imgsz)
    step = config.size_multiple
    for side in (height, width):
        if side % step or not MIN_SIDE <= side <= MAX_SIDE:
            nearest = min(max(round(side / step) * step, MIN_SIDE), MAX_SIDE)
            raise EdgedetError(
                f"An input side of {side} does not fit {config.family}, which takes multiples of {step} "
                f"from {MIN_SIDE} to {MAX_SIDE}. Try --imgsz {nearest}."
            )
    return height, width


def untrained_spec(name: str, imgsz: Size | None = None, classes: int | Sequence[str] | None = None) -> ModelSpec:
    """`classes` is their names or their number; by default there are as many as in the family's paper."""
    config = parse_architecture(name)
    if classes is None:
        classes = config.default_classes
    if not 1 <= (classes if isinstance(classes, int) else len(classes)) <= MAX_CLASSES:
        raise EdgedetError(f"A model needs from 1 to {MAX_CLASSES:,} classes.")
    names = tuple(f"class_{number}" for number in range(classes)) if isinstance(classes, int) else tuple(classes)
    return ModelSpec(
        architecture=name,
        family=config.family,
        config=asdict(config),
        classes=names,
        imgsz=checked_size(DEFAULT_IMGSZ if imgsz is None else imgsz, config),
        confidence=(DEFAULT_CONFIDENCE,) * len(names),
        nms_iou=0.7 if isinstance(config, YoloConfig) else None,
    )
