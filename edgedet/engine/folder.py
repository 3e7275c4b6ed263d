"""An engine on disk: a manifest, the backend's plain file, and the ONNX file to rebuild it from."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edgedet.engine.cache import digest
from edgedet.errors import EdgedetError
from edgedet.files import DRAFT_SUFFIX, write_atomically
from edgedet.sources import ENGINE_ONNX, MANIFEST
from edgedet.spec import ModelSpec, check_format


@dataclass(frozen=True)
class Manifest:
    """docs/engines.md explains each field."""

    format_version: int
    edgedet: str
    backend: str
    precision: str
    arithmetic: str
    batch: int
    platform: dict[str, str]
    file: str
    sha256: dict[str, str]
    verified: bool
    verification: dict[str, Any]
    model: ModelSpec

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)


class Engine(NamedTuple):
    manifest: Manifest
    compiled: bytes


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
        check_format(fields["format_version"], path)
        return Manifest(**fields | {"model": ModelSpec.from_dict(fields["model"])})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise EdgedetError(
            f"{path} is damaged, or is not an edgedet manifest ({error!r}). Build the engine again, in a new folder."
        ) from error


def checked_file(path: Path, manifest: Manifest) -> bytes:
    """A backend may crash on a damaged file, so none is shown one."""
    if path.is_file() and digest(content := path.read_bytes()) == manifest.sha256.get(path.name):
        return content
    source = "MODEL" if path.name == ENGINE_ONNX else path.parent
    raise EdgedetError(
        f"{path} is {'damaged' if path.is_file() else 'missing'}. Copy the engine again, or rebuild it with "
        f"`edgedet build-engine {source} -o {path.parent} --backend {manifest.backend} "
        f"--precision {manifest.precision} --batch {manifest.batch}`."
    )


def read_engine(folder: Path) -> Engine:
    manifest = read_manifest(folder)
    return Engine(manifest, checked_file(folder / manifest.file, manifest))


def replaceable_engine(folder: Path) -> Manifest | None:
    """The manifest of the engine in `folder`, or None if it is free. Anything else there is an error."""
    if (folder / MANIFEST).is_file():
        return read_manifest(folder)
    if folder.is_file() or (folder.is_dir() and any(path.suffix != DRAFT_SUFFIX for path in folder.iterdir())):
        raise EdgedetError(f"{folder} exists and is not an engine, so it is left alone. Give -o a new or empty folder.")
    return None


def write_engine(folder: Path, engine: Engine, exported: bytes, previous: Manifest | None = None) -> None:
    """Other files in the folder stay, except the previous engine's."""
    manifest = engine.manifest
    files = {ENGINE_ONNX: exported, manifest.file: engine.compiled, MANIFEST: manifest.to_json().encode()}
    write_atomically({folder / name: content for name, content in files.items()})
    if previous and previous.file not in files:
        (folder / Path(previous.file).name).unlink(missing_ok=True)
