"""COCO labels: one JSON file for each split."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from edgedet.data.files import read_bytes
from edgedet.data.labels import Box, LabelledImage, Labels, number, stated_size
from edgedet.data.layout import Layout, split_mentioned
from edgedet.errors import EdgedetError

# The official download keeps these beside its boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


def read_coco(layout: Layout) -> Labels | None:
    files = layout.with_suffix(".json")
    if any(file.name.startswith("instances_") for file in files):
        files = [file for file in files if not file.name.startswith(_OTHER_TASKS)]
    parts = []
    for file in files:
        try:
            document = json.loads(read_bytes(file))
            if isinstance(document, dict) and "annotations" in document:
                parts.append(_read_document(layout, file, document))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"an entry {error} is missing" if isinstance(error, KeyError) else error
            raise EdgedetError(
                f"{file} is not a valid COCO file: {cause}. Correct it, or export it again as UTF-8."
            ) from error
    if not parts:
        return None
    return Labels(
        list(dict.fromkeys(name for part in parts for name in part.classes)),
        [image for part in parts for image in part.images],
        [warning for part in parts for warning in part.warnings],
    )


def _read_document(layout: Layout, file: Path, document: dict[str, Any]) -> Labels:
    categories = _by_id(document, "categories")
    names = {key: str(category["name"]).strip() for key, category in categories.items()}
    split = split_mentioned(file.stem) or layout.split_of(file)
    images = {}
    for key, entry in _by_id(document, "images").items():
        image = layout.find_image(file, entry["file_name"], split)
        size = stated_size(entry.get("width"), entry.get("height"))
        images[key] = LabelledImage(image, file, split or layout.split_of(image), size, [])

    crowds, used = 0, set()
    for position, annotation in enumerate(document["annotations"], 1):
        where = f"annotation {annotation.get('id', position)}"
        image_id, category_id = _id(annotation["image_id"]), _id(annotation["category_id"])
        if image_id not in images:
            raise ValueError(f"{where} has image_id {image_id}, which is not among the images")
        if category_id not in names:
            raise ValueError(f"{where} has category_id {category_id}, which is not among the categories")
        used.add(category_id)
        if number(annotation.get("iscrowd") or 0, f"iscrowd of {where}"):
            crowds += 1
        else:
            images[image_id].boxes.append(Box(names[category_id], _xyxy(annotation.get("bbox"), where)))

    # Roboflow adds a category 0 that is only the parent of the others.
    if 0 in names.keys() - used and any(
        category.get("supercategory") == categories[0]["name"] for key, category in categories.items() if key
    ):
        del names[0]
    return Labels(
        [names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))],
        list(images.values()),
        [f"{file}: iscrowd regions are not boxes, and are left out: {crowds}."] if crowds else [],
    )


def _id(value: Any) -> Any:
    """Converters mix 7 and "7"."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _by_id(document: dict[str, Any], section: str) -> dict[Any, dict[str, Any]]:
    entries = {}
    for entry in document[section]:
        if (key := _id(entry["id"])) in entries:
            raise ValueError(f"two {section} have the id {key}")
        entries[key] = entry
    return entries


def _xyxy(bbox: Any, where: str) -> tuple[float, float, float, float]:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"the bbox of {where} is {json.dumps(bbox)}, not [x, y, width, height]")
    x, y, width, height = (number(value, f"a bbox value of {where}") for value in bbox)
    if width < 0 or height < 0:
        raise ValueError(f"the bbox of {where}, {bbox}, has a negative width or height")
    return x, y, x + width, y + height
