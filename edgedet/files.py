"""Writing files so that a failure leaves the old ones whole."""

from __future__ import annotations

import os
import uuid
from pathlib import Path


def beside(path: Path) -> Path:
    """An unused hidden name in the same folder, so that a rename to `path` is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")


def write_atomically(path: Path, content: bytes) -> None:
    draft = beside(path)
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
