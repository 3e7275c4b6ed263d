"""Opens a labelled set, whatever its format and layout."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

from edgedet.data.assemble import assemble
from edgedet.data.coco import read_coco
from edgedet.data.dataset import Dataset
from edgedet.data.files import list_files
from edgedet.data.images import is_image
from edgedet.data.labels import Labels
from edgedet.data.layout import Layout, split_mentioned, split_named
from edgedet.data.voc import read_voc
from edgedet.errors import EdgedetError

# Tried in order. A reader gives None when the set has no labels of its format.
READERS: dict[str, Callable[[Layout], Labels | None]] = {"voc": read_voc, "coco": read_coco}
log = logging.getLogger(__name__)


def open_dataset(source: str | Path | None) -> Dataset:
    """Opens a set's root, one split's folder, a COCO file, or "samples", which None is too. Decodes no image."""
    if source is None or source == "samples":
        from edgedet.data.samples import sample_set

        if source and Path(source).exists():
            log.warning("Using the generated plates. For your own folder named samples, write ./samples.")
        return sample_set()
    path = Path(source).expanduser()
    if not path.exists():
        raise EdgedetError(f"{path} does not exist. Give a labelled set's folder, a COCO file, or 'samples'.")
    path = path.resolve() if ".." in path.parts else path.absolute()
    layout = _file_layout(path) if path.is_file() else _folder_layout(path)
    for label_format, read in READERS.items():
        if labels := read(layout):
            images = layout.images
            if path.is_file():  # other folders are other splits' business
                folders = {item.image.parent for item in labels.images}
                images = [image for image in images if image.parent in folders]
            dataset = assemble(layout.root, label_format, labels, images)
            for warning in dataset.warnings:
                log.warning("%s", warning)
            return dataset
    raise EdgedetError(
        f"{path} holds no labels in a supported format ({', '.join(READERS).upper()}). "
        "Give the folder that holds both images and labels, or export the labels in one of these formats."
    )


def _is_annotations(folder: Path) -> bool:
    return folder.name.lower() in ("annotations", "labels")


def _file_layout(file: Path) -> Layout:
    root = file.parent.parent if _is_annotations(file.parent) else file.parent
    return Layout(root, [file, *filter(is_image, list_files(root))])


def _folder_layout(folder: Path) -> Layout:
    """A split's folder without labels of its own has them in an `annotations` folder further up."""
    files = list_files(folder)
    split = split_named(folder.name)
    if split and not any(file.suffix.lower() in (".json", ".xml") for file in files):
        for root in folder.parents[: 2 if folder.parent.name.lower() == "images" else 1]:
            labels = [
                file
                for annotations in filter(_is_annotations, root.glob("*"))
                if annotations.is_dir()
                for file in list_files(annotations)
                if split_mentioned(file.relative_to(annotations).parts[0]) == split
            ]
            if labels:
                return Layout(root, files + labels)
    return Layout(folder, files)
