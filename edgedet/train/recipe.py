"""Every setting of a training run, and reading them from a TOML file."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import tomli

from edgedet.errors import EdgedetError
from edgedet.runtime.resize import checked_pixel_range

OPTIMIZERS = ("adamw", "muon", "sgd")
_SHARES = (
    *("holdout", "final_lr", "warmup", "nms_iou", "escape_rate"),
    *("mosaic", "close_mosaic", "zoom", "flip", "brightness", "saturation", "noise"),
)
_POSITIVE = ("epochs", "batch", "lr", "class_weight")
_EXAMPLES = {"imgsz": "640 or [480, 640]", "tile": "640 or [480, 640], or true or false", "pixel_range": "[0, 4095]"}


@dataclass(frozen=True)
class Recipe:
    """docs/recipes.md explains each setting."""

    model: str
    teacher: str = ""
    data: str = ""
    clean: str = ""
    imgsz: int | tuple[int, int] | None = None
    tile: bool | int | tuple[int, int] | None = None
    pixel_range: tuple[int, int] | None = None
    epochs: int = 100
    patience: int = 50
    batch: int = 16
    seed: int = 0
    holdout: float = 0.0
    generated_plates: int = 0
    optimizer: str | None = None
    lr: float | None = None
    final_lr: float = 0.01
    warmup: float = 0.03
    weight_decay: float | None = None
    mixed_precision: bool = True
    freeze_norm: bool = False
    class_weight: float | None = None
    matchability: bool = False
    mosaic: float = 0.5
    close_mosaic: float = 0.2
    zoom: float = 0.25
    flip: float = 0.5
    brightness: float = 0.3
    saturation: float = 0.0
    noise: float = 0.0
    nms_iou: float | None = None
    escape_rate: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, list | Path):
                object.__setattr__(self, field.name, value := tuple(value) if isinstance(value, list) else str(value))
            if wanted := _complaint(field.name, str(field.type).split(" | "), value):
                raise EdgedetError(f"{field.name} = {value!r} is not valid. Give {wanted}.")
        checked_pixel_range(self.pixel_range)

    def without_paths(self) -> Recipe:
        """Checkpoints are passed around, so they keep names but not this machine's paths."""
        data, clean = (path and Path(path).resolve().name for path in (self.data, self.clean))
        return replace(self, model=Path(self.model).name, teacher=Path(self.teacher).name, data=data, clean=clean)


def _complaint(name: str, kinds: list[str], value: Any) -> str | None:
    """What the setting should have been, if it is wrong."""
    kind = type(value).__name__
    if value is None and "None" in kinds:
        return None
    if name in _EXAMPLES:
        is_pair = isinstance(value, tuple) and [type(x) for x in value] == [int, int]
        return None if is_pair or kind in kinds else f"whole numbers, such as {_EXAMPLES[name]}"
    if name == "optimizer":
        return None if value in OPTIMIZERS else f"one of {', '.join(OPTIMIZERS)}"
    if kind not in kinds and not (kind == "int" and "float" in kinds):
        return {"str": "text in quotes", "bool": "true or false", "int": "a whole number"}.get(kinds[0], "a number")
    if kind in ("str", "bool"):
        return None
    if name in _SHARES:
        return None if 0 <= value <= 1 else "a number from 0 to 1"
    if name in _POSITIVE:
        return None if 0 < value < math.inf else "a number above 0"
    return None if 0 <= value < math.inf else "0 or more"


def given_settings(model: str | Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a recipe file, or just MODEL, with the `settings` that are not None on top."""
    given = read_recipe(Path(model)) if Path(model).suffix.lower() == ".toml" else {"model": str(model)}
    _check_names(settings, "")
    return given | {key: value for key, value in settings.items() if value is not None}


def read_recipe(path: Path) -> dict[str, Any]:
    """The file's settings, on top of those of the recipe that it names as its `base`."""
    settings = _read_file(path)
    if base := settings.pop("base", None):
        inherited = _read_file(Path(base))
        if "base" in inherited:
            raise EdgedetError(f"{path}: its base, {base}, has a base too. Name a recipe that has none.")
        settings = inherited | settings
    if "model" not in settings:
        raise EdgedetError(f'{path} names no model. Add a line such as model = "cel-yolo-n".')
    return settings


def _read_file(path: Path) -> dict[str, Any]:
    """Paths in the file are relative to it."""
    try:
        settings = tomli.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise EdgedetError(f"{path} does not exist. Give the path of a recipe, or a model's name.") from None
    except ValueError as error:
        raise EdgedetError(f"{path} is not valid TOML in UTF-8: {error}. Correct it and save it again.") from error
    own = {key: value for key, value in settings.items() if key != "base"}
    _check_names(own, f"{path}: ")
    try:
        replace(Recipe(""), **own)
    except EdgedetError as error:
        raise EdgedetError(f"{path}: {error}") from None
    paths = ["base", "clean", "data"] + [
        key for key in ("model", "teacher") if settings.get(key, "").endswith(".safetensors")
    ]
    for key in paths:
        if (value := str(settings.get(key, ""))) and (key, value) != ("data", "samples"):
            settings[key] = str(path.absolute().parent / Path(value).expanduser())
    return settings


def _check_names(settings: dict[str, Any], place: str) -> None:
    known = [field.name for field in fields(Recipe)]
    if unknown := [key for key in settings if key not in known]:
        raise EdgedetError(f"{place}'{unknown[0]}' is not a setting. The settings are {', '.join(known)}.")
