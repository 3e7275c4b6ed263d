"""What folder names say: the split that a file is in, and the image that a label belongs to."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from edgedet.data.images import IMAGE_SUFFIXES, is_image
from edgedet.errors import EdgedetError

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "valset"], "val"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
}
# Words that say what kind of files a folder holds, not which ones.
_KIND_WORDS = {
    *("image", "images", "img", "imgs", "jpegimages", "data", "set"),
    *("annotation", "annotations", "ann", "anns", "label", "labels", "xml", "xmls"),
}
_VOC_MASKS = ("SegmentationClass", "SegmentationObject")


def fold(name: str) -> str:
    """Equal for names that differ only in case, or in how macOS composes letters."""
    return unicodedata.normalize("NFC", name).casefold()


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def split_named(name: str) -> str | None:
    """The split that a whole name stands for: `valid`, `val2017`, `train_images`, but not `test_rig`."""
    words = [word for word in _words(name) if word not in _KIND_WORDS]
    return _SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def split_mentioned(name: str) -> str | None:
    """The last split that a name mentions: `instances_train2017`, `pcb_val_coco`."""
    return next((_SPLIT_WORDS[word] for word in reversed(_words(name)) if word in _SPLIT_WORDS), None)


def _split_folders(names: set[str]) -> dict[str, str]:
    """The folder names that stand for splits. `pcb_train` does only in company, as of `pcb_val`."""
    named = {name: split for name in names if (split := split_named(name))}
    mentioned = {name: split for name in names if (split := split_mentioned(name))}
    return mentioned if not named and len(set(mentioned.values())) > 1 else named


class Layout:
    """The files of a set, all below `root`."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self.root = root
        self.files = list(files)
        self.images = [file for file in self.files if is_image(file) and file.parent.name not in _VOC_MASKS]
        self._splits = _split_folders({name for file in self.files for name in self._folders(file)})
        self._by_path = {(*self._folders(image), image.name): image for image in self.images}
        # Indexed by mark too, so that a look-up stays short when every folder has a `1.jpg`.
        self._namesakes: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for image in self.images:
            for mark in ("", *self._marks(self._folders(image))):
                self._namesakes[fold(image.stem), mark].append(image)
                self._namesakes[fold(image.name), mark].append(image)
        self._image_marks = {mark for _, mark in self._namesakes if mark}

    def with_suffix(self, suffix: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() == suffix]

    def split_of(self, file: Path) -> str | None:
        """The split that the innermost folder around a file names."""
        return next(filter(None, map(self._splits.get, reversed(self._folders(file)))), None)

    def find_image(self, label: Path, name: str, hints: Iterable[str] = ()) -> Path:
        """The image that `label` calls `name`: a stem or a file name, perhaps with folders before it.

        Of the images so named, it is the nearest one that lies in every folder (split, class) that the
        label lies in, names or `hints` at, as far as the set has images in such folders.
        """
        *folders, last = name.replace("\\", "/").split("/")
        if folders and (image := self._by_path.get((*folders, last))):
            return image
        beside = (*self._folders(label), *folders)
        marks = self._marks((*beside, *hints)) & self._image_marks
        namesakes = min((self._namesakes.get((fold(last), mark), []) for mark in ("", *marks)), key=len)
        ranked = sorted(
            ((place != beside, len(self._marks(place)), last not in (image.stem, image.name)), image)
            for image in namesakes
            if marks <= self._marks(place := self._folders(image))
        )
        if not ranked:
            where = f" for {', '.join(sorted(marks))}" if marks else ""
            raise EdgedetError(
                f"{label}: its image '{name}' is not among the images{where} below {self.root}. "
                f"Add it (as {', '.join(IMAGE_SUFFIXES)}), remove its label, or give a folder with both."
            )
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise EdgedetError(
                f"{label}: its image '{name}' could be {ranked[0][1]} or {ranked[1][1]}. Rename or remove one of them."
            )
        return ranked[0][1]

    def _folders(self, file: Path) -> tuple[str, ...]:
        return file.parts[len(self.root.parts) : -1]

    def _marks(self, folders: tuple[str, ...]) -> set[str]:
        """The folder names that tell namesakes apart, such as splits and classes."""
        return {self._splits.get(name) or fold(name) for name in folders} - _KIND_WORDS
