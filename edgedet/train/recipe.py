"""Every setting of a training run, and reading them from a TOML file."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import tomli

from edgedet.errors import EdgedetError
from edgedet.runtime.resize import checked_pixel_range

OPTIMIZERS = ("adamw", "muon", "sgd")
_SHARES = ("final_lr", "warmup", "mosaic", "close_mosaic", "zoom", "flip", "brightness", "nms_iou", "holdout")
_POSITIVE = ("epochs", "batch", "lr")


@dataclass(frozen=True)
class Recipe:
    """docs/training.md explains each setting."""

    model: str
    data: str = ""
    imgsz: int | tuple[int, int] | None = None
    pixel_range: tuple[int, int] | None = None
    epochs: int = 100
    batch: int = 16
    seed: int = 0
    holdout: float = 0.0
    generated_plates: int = 0
    optimizer: str = "adamw"
    lr: float | None = None
    final_lr: float = 0.01
    warmup: float = 0.03
    weight_decay: float | None = None
    mosaic: float = 0.5
    close_mosaic: float = 0.2
    zoom: float = 0.25
    flip: float = 0.5
    brightness: float = 0.3
    nms_iou: float = 0.7

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, list):
                object.__setattr__(self, field.name, value := tuple(value))
            if wanted := _complaint(field.name, str(field.type), value):
                raise EdgedetError(f"{field.name} = {value!r} is not valid. Give {wanted}.")
        checked_pixel_range(self.pixel_range)


def _complaint(name: str, kind: str, value: Any) -> str | None:
    """What the setting should have been, if it is wrong."""
    if "tuple" in kind:
        is_pair = isinstance(value, tuple) and [type(x) for x in value] == [int, int]
        fits = value is None or is_pair or (kind.startswith("int") and type(value) is int)
        return None if fits else "whole numbers, such as " + ("640 or [480, 640]" if name == "imgsz" else "[0, 4095]")
    if name == "optimizer":
        return None if value in OPTIMIZERS else f"one of {', '.join(OPTIMIZERS)}"
    if value is None and "None" in kind:
        return None
    if kind == "str":
        return None if isinstance(value, str) else "text in quotes"
    if type(value) not in ((int,) if kind == "int" else (int, float)):
        return "a whole number" if kind == "int" else "a number"
    if name in _SHARES:
        return None if 0 <= value <= 1 else "a number from 0 to 1"
    if name in _POSITIVE:
        return None if value > 0 else "a number above 0"
    return None if value >= 0 else "0 or more"


def read_recipe(path: Path) -> Recipe:
    """Paths in the file are relative to it."""
    try:
        settings = tomli.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise EdgedetError(f"{path} does not exist. Give the path of a recipe, or a model's name.") from None
    except ValueError as error:
        raise EdgedetError(f"{path} is not valid TOML in UTF-8: {error}. Correct it and save it again.") from error
    known = [field.name for field in fields(Recipe)]
    if unknown := [key for key in settings if key not in known]:
        raise EdgedetError(f"{path}: '{unknown[0]}' is not a setting. The settings are {', '.join(known)}.")
    if "model" not in settings:
        raise EdgedetError(f'{path} names no model. Add a line such as model = "cel-yolo-n".')
    if str(settings["model"]).endswith(".safetensors"):
        settings["model"] = str(path.absolute().parent / settings["model"])
    if isinstance(data := settings.get("data"), str) and data not in ("", "samples"):
        settings["data"] = str(path.absolute().parent / Path(data).expanduser())
    try:
        return Recipe(**settings)
    except EdgedetError as error:
        raise EdgedetError(f"{path}: {error}") from None
