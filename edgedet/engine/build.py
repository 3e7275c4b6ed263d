"""Compiling an exported model, and keeping the result only if it matches the reference."""

from __future__ import annotations

import logging
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgedet import __version__
from edgedet.backends.base import Backend
from edgedet.backends.choose import choose_backend, choose_precisions
from edgedet.backends.onnxruntime import OnnxRuntime
from edgedet.convert.adapt import adapt
from edgedet.convert.onnx_file import Exported, read_onnx
from edgedet.data.dataset import Dataset
from edgedet.data.discover import open_dataset
from edgedet.engine.cache import digest
from edgedet.engine.folder import Engine, Manifest, replaceable_engine, write_engine
from edgedet.engine.stages import onnx_file, with_pixel_range
from edgedet.engine.verify import compare, failure_of, run_frames
from edgedet.errors import EdgedetError
from edgedet.models.names import Size
from edgedet.runtime.resize import letterbox, read_8_bit
from edgedet.sources import ENGINE_ONNX, find_model
from edgedet.spec import FORMAT_VERSION

MAX_BATCH = 256
FRAMES, FRAMES_PER_SLOT = 32, 4  # the least that are verified
log = logging.getLogger(__name__)


class Reference(NamedTuple):
    pixels: np.ndarray
    candidates: np.ndarray


def build_engine(
    model: str | Path,
    out: str | Path,
    backend: str = "auto",
    precision: str = "auto",
    batch: int = 1,
    data: str | Path | None = None,
    imgsz: Size | None = None,
    classes: int | None = None,
    pixel_range: tuple[int, int] | None = None,
) -> Manifest:
    """Build MODEL into the folder `out`, verifying it on images of `data` or on generated plates."""
    source, folder = find_model(model), Path(out)
    previous = replaceable_engine(folder)
    chosen = choose_backend(backend)
    check_options(chosen, precision, batch)
    dataset = open_dataset(data)
    path = with_pixel_range(onnx_file(source, imgsz, classes), pixel_range)
    engine = compile_engine(path, chosen, precision, batch, dataset)
    write_engine(folder, engine, path.read_bytes(), previous)
    return engine.manifest


def check_options(backend: Backend, precision: str, batch: int) -> None:
    """Refuse what cannot work before any time goes into an export."""
    backend.platform()
    choose_precisions(backend, precision)
    if not 1 <= batch <= MAX_BATCH:
        raise EdgedetError(f"A batch of {batch} is not valid. Give a number from 1 to {MAX_BATCH}.")


def compile_engine(path: Path, backend: Backend, precision: str, batch: int, dataset: Dataset) -> Engine:
    exported, reference = read_onnx(path), None
    verification: dict[str, Any] = {}
    if not exported.spec.trained:
        verification["skipped"] = "the model is untrained, so the engine is for timing only"
    elif not backend.can_run():
        verification["skipped"] = "there was no GPU, so it is built again and verified where it is first loaded"
    else:
        reference = _reference(exported, batch, dataset)
    attempts = choose_precisions(backend, precision)
    for attempt in attempts:
        log.info("Building %s for %s in %s.", exported.spec.architecture, backend.name, attempt.upper())
        compiled = backend.compile(exported.graph, batch, attempt)
        if reference is None:
            break
        with closing(backend.load(compiled, attempt)) as network:
            actual = run_frames(network, reference.pixels)
        verification = compare(reference.candidates, actual, batch, exported.spec.confidence, attempt)
        verification["images"] = "generated" if dataset.generated else "given"
        if not (failure := failure_of(verification)):
            break
        if attempt == attempts[-1]:
            remedy = "Try another --backend" if attempt == "fp32" else "Use --precision auto, which can fall back"
            raise EdgedetError(f"The {attempt.upper()} engine was not written: {failure}. {remedy}.")
        log.warning("The %s engine is set aside: %s.", attempt.upper(), failure)

    if (arithmetic := backend.arithmetic(attempt)) != attempt:
        log.warning("%s computes this %s graph in %s here.", backend.name, attempt.upper(), arithmetic.upper())
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        edgedet=__version__,
        backend=backend.name,
        precision=attempt,
        arithmetic=arithmetic,
        batch=batch,
        platform=backend.platform(),
        file=backend.file,
        sha256={backend.file: digest(compiled), ENGINE_ONNX: digest(path.read_bytes())},
        verified=reference is not None,
        verification=verification,
        model=exported.spec,
    )
    return Engine(manifest, compiled)


def _reference(exported: Exported, batch: int, dataset: Dataset) -> Reference:
    """Frames spread over the set, enough for every batch slot, and their FP32 candidates."""
    spec, (_, samples) = exported.spec, dataset.split()
    count = batch * max(FRAMES_PER_SLOT, -(-FRAMES // batch))
    pixels = np.empty((count, *spec.imgsz, 3), np.uint8)
    for canvas, index in zip(pixels, np.resize(np.random.default_rng(0).permutation(len(samples)), count), strict=True):
        letterbox(read_8_bit(samples[index], spec.pixel_range), canvas)
    as_exported = adapt(exported.graph, gathers=False).SerializeToString()
    return Reference(pixels, run_frames(OnnxRuntime().load(as_exported, "fp32"), pixels))
