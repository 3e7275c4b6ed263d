"""Listing and reading files, with errors that a user can act on."""

from __future__ import annotations

import os
from pathlib import Path

from edgedet.errors import EdgedetError


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from error


def list_files(folder: Path) -> list[Path]:
    """Every file below `folder`, sorted, without hidden ones and archive litter. Follows links."""
    return _walk(folder, frozenset())


def _walk(folder: Path, ancestors: frozenset[Path]) -> list[Path]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return []
    files = []
    try:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            path = folder / entry.name
            files += _walk(path, ancestors | {real}) if entry.is_dir() else [path]
    except OSError as error:
        raise _unreadable(folder, error) from error
    return files


def _unreadable(path: Path, error: OSError) -> EdgedetError:
    return EdgedetError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.")
