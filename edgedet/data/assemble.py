"""From a reader's labels to samples: the checks and warnings that all formats share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from edgedet.data.dataset import Dataset, Sample, loose_name
from edgedet.data.images import read_image
from edgedet.data.labels import LabelledImage, Labels
from edgedet.data.layout import SPLITS, split_named
from edgedet.errors import EdgedetError

_UNLABELLED = "Images without a label are left out (give a clean part an empty label)"
_UNSPLIT = "Labelled images that are in none of the splits are left out"
_SHARED = "Images are in more than one split, which flatters accuracy"
_CLIPPED = "Boxes that reach past their image are clipped"
_NO_AREA = "Boxes without area inside their image are left out"
_SUBPIXEL = "Boxes are smaller than a pixel (coordinates must be pixels, not fractions of the image)"

Findings = dict[str, list[Path]]  # a warning, and a file for each time that it applies


def assemble(root: Path, label_format: str, labels: Labels, images: Iterable[Path]) -> Dataset:
    """`images` are those that ought to have a label."""
    findings: Findings = defaultdict(list)
    labelled = {item.image for item in labels.images}
    findings[_UNLABELLED] = [image for image in images if image not in labelled]
    class_ids = {class_name: index for index, class_name in enumerate(labels.classes)}
    splits = {
        split: [_sample(item, class_ids, findings) for item in items]
        for split, items in _by_split(labels.images, findings).items()
    }
    warnings = [f"{what}: {len(files)}, such as {files[0]}." for what, files in findings.items() if files]
    warnings += _lookalike_warnings(labels.classes)
    name = root.name
    if "all" in splits and (split := split_named(root.name)):  # one split's folder
        name, splits = f"{root.parent.name}/{root.name}", {split: splits["all"]}
    return Dataset(name, label_format, tuple(labels.classes), splits, labels.warnings + warnings)


def _by_split(items: list[LabelledImage], findings: Findings) -> dict[str, list[LabelledImage]]:
    groups: dict[str, dict[Path, LabelledImage]] = defaultdict(dict)
    for item in items:
        first = groups[item.split or "all"].setdefault(item.image, item)
        if first is not item:
            raise EdgedetError(
                f"{item.image} is labelled twice, in {first.label} and in {item.label}. Remove one of them."
            )
    names = [name for name in SPLITS if name in groups] or ["all"]
    seen: set[Path] = set()
    for name in names:
        findings[_SHARED] += [image for image in groups[name] if image in seen]
        seen.update(groups[name])
    findings[_UNSPLIT] = [image for image in groups["all"] if image not in seen]
    return {name: list(groups[name].values()) for name in names}


def _sample(item: LabelledImage, class_ids: dict[str, int], findings: Findings) -> Sample:
    stated = np.array([box.xyxy for box in item.boxes], np.float64).reshape(-1, 4)
    class_id = np.array([class_ids[box.name] for box in item.boxes], np.int64)
    xyxy = stated.clip(0, item.size * 2 if item.size else None)
    keep = (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
    clipped = (abs(xyxy - stated) > 1).any(axis=1)  # up to a pixel is rounding
    findings[_CLIPPED] += [item.image] * int((clipped & keep).sum())
    findings[_NO_AREA] += [item.image] * int((~keep).sum())
    findings[_SUBPIXEL] += [item.image] * int((xyxy[keep, 2:] - xyxy[keep, :2] < 1).all(axis=1).sum())
    read = partial(_read_checked, item.image, item.label, item.size)
    return Sample(str(item.image), read, xyxy[keep].astype(np.float32), class_id[keep])


def _read_checked(path: Path, label: Path, size: tuple[int, int] | None) -> np.ndarray:
    image = read_image(path)
    height, width = image.shape[:2]
    if size is None or size == (width, height):
        return image
    advice = (
        "The labels were probably made without the image's EXIF rotation. Remove its orientation tag"
        if size == (height, width)
        else "The image was probably resized after labelling. Use the original"
    )
    raise EdgedetError(
        f"{path} is {width}×{height} as displayed, but {label} says {size[0]}×{size[1]}. {advice}, or label it again."
    )


def _lookalike_warnings(classes: list[str]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[loose_name(name)].append(name)
    return [
        f"The classes {' and '.join(map(repr, names))} are kept apart. If they are one, spell them alike."
        for names in spellings.values()
        if len(names) > 1
    ]
