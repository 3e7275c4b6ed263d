"""What folder names say: the split that a file is in, and the image that a label belongs to."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from edgedet.data.images import is_image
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


@lru_cache(maxsize=1024)
def _marks(folders: tuple[str, ...]) -> frozenset[str]:
    """The folder names that tell namesakes apart, such as splits and classes."""
    return frozenset(split_named(name) or fold(name) for name in folders if fold(name) not in _KIND_WORDS)


class Layout:
    """The files of a set, all below `root`."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self.root = root
        self.files = list(files)
        self.images = list(filter(is_image, self.files))
        self._root_split = split_named(root.resolve().name)
        # Indexed by mark too, so that a look-up stays short when every folder has a `1.jpg`.
        self._namesakes: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for image in self.images:
            for mark in ("", *_marks(self._folders(image))):
                self._namesakes[fold(image.stem), mark].append(image)
        self._image_marks = {mark for _, mark in self._namesakes}

    def with_suffix(self, suffix: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() == suffix]

    def split_of(self, file: Path) -> str | None:
        """The split that the innermost folder around a file names."""
        return next(filter(None, map(split_named, reversed(self._folders(file)))), self._root_split)

    def find_image(self, label: Path, name: str, split: str | None = None) -> Path:
        """The image that `label` calls `name`: a stem or a file name, perhaps with folders before it.

        Of the images so named, it is the nearest one that lies in every folder (split, class) that the
        label lies in or names, as far as the set has images in such folders.
        """
        *folders, file_name = name.replace("\\", "/").split("/")
        wanted = Path(file_name)
        stem, suffix = (wanted.stem, wanted.suffix.lower()) if is_image(wanted) else (file_name, "")
        marks = _marks((*self._folders(label), *filter(None, [*folders, split]))) & self._image_marks
        namesakes = min((self._namesakes.get((fold(stem), mark), []) for mark in ("", *marks)), key=len)
        beside = (*self._folders(label), *folders)
        ranked = sorted(
            ((place != beside, len(_marks(place)), image.stem != stem), image)
            for image in namesakes
            if marks <= _marks(place := self._folders(image)) and suffix in ("", image.suffix.lower())
        )
        if not ranked:
            where = f" in a folder for {', '.join(sorted(marks))}" if marks else ""
            raise EdgedetError(
                f"{label}: its image {name!r} is missing{where} below {self.root}. Add the image or remove "
                "its label, and give the folder that holds both images and labels."
            )
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise EdgedetError(
                f"{label}: its image {name!r} could be {ranked[0][1]} or {ranked[1][1]}. "
                "Rename or remove one of them."
            )
        return ranked[0][1]

    def _folders(self, file: Path) -> tuple[str, ...]:
        return file.parts[len(self.root.parts) : -1]
