"""Any MODEL as an engine that runs on this machine, built into the cache if need be."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

from edgedet.backends.base import Backend
from edgedet.backends.choose import choose_backend
from edgedet.data.samples import sample_set
from edgedet.engine.build import check_options, compile_engine
from edgedet.engine.cache import cache_entry, digest
from edgedet.engine.folder import Engine, read_engine, write_engine
from edgedet.engine.stages import describe, onnx_file
from edgedet.errors import EdgedetError
from edgedet.models.names import Size
from edgedet.sources import find_model

log = logging.getLogger(__name__)


def runnable_engine(
    model: str | Path, backend: str, precision: str, batch: int | None, imgsz: Size | None
) -> tuple[Backend, Engine]:
    """An engine folder keeps its backend and batch unless others are asked for, and never drops from FP32 unasked."""
    source = find_model(model)
    stored = read_engine(Path(source.name)) if source.kind == "engine" else None
    if stored:
        built = stored.manifest
        backend = built.backend if backend == "auto" else backend
        batch = built.batch if batch is None else batch
    chosen = choose_backend(backend)
    if not chosen.can_run():
        raise EdgedetError(
            f"Running a {chosen.name} engine needs an NVIDIA GPU, and none was found. Check the driver with "
            "nvidia-smi, or run on the CPU with --backend openvino or --backend onnxruntime."
        )
    platform, batch = chosen.platform(), 1 if batch is None else batch
    if stored and backend == built.backend and batch == built.batch and precision in ("auto", built.precision):
        if built.platform == platform:
            describe(model, imgsz)  # refuses another size
            return chosen, stored
        changes = [
            f"{key} {built.platform.get(key)}, not {now}"
            for key, now in platform.items()
            if built.platform.get(key) != now
        ]
        log.warning("%s was built for %s. A copy rebuilt for this machine is used.", source.name, "; ".join(changes))
    if stored and precision == "auto" and built.precision == "fp32":
        precision = "fp32"  # it may have been chosen to avoid a fault; a lower one is this machine's to choose

    check_options(chosen, precision, batch)
    path = onnx_file(source, imgsz)
    exported = path.read_bytes()
    folder = cache_entry("engines", digest(exported), chosen.name, platform, precision, batch)
    with suppress(FileNotFoundError, EdgedetError):  # not built yet, or damaged
        return chosen, read_engine(folder)
    engine = compile_engine(path, chosen, precision, batch, sample_set())
    try:
        write_engine(folder, engine, exported)
    except OSError as error:
        log.warning("The engine was not cached (%s). Set EDGEDET_CACHE to a writable folder.", error)
    return chosen, engine
