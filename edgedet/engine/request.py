"""What a user may ask of a build."""

from __future__ import annotations

import shlex
from typing import NamedTuple

from edgedet.backends.base import Backend, Build
from edgedet.engine.manifest import Manifest
from edgedet.errors import EdgedetError

MAX_BATCH = 256


class Request(NamedTuple):
    backend: str = "auto"
    precision: str = "auto"
    batch: int | None = None
    asqs: str | None = None
    tune: str = "nothing"  # or "threads", which takes no further compilation, or "everything"
    earlier: Build | None = None  # an engine of the same model and backend, whose repair and INT8 scales are kept
    inherits_choice: bool = False  # the precision is one that an earlier build chose, and no user asked for

    def check(self, backend: Backend) -> None:
        """Refuse what cannot work before any time goes into an export."""
        if self.asqs not in (None, "native", "plugin"):
            raise EdgedetError(f"--asqs {self.asqs} is not valid. Choose native or plugin.")
        if self.asqs == "plugin":
            backend.check_plugins()
        backend.platform()
        if self.precision not in ("auto", *backend.precisions):
            raise EdgedetError(
                f"The {backend.name} backend has no precision '{self.precision}'. "
                f"Choose from auto, {', '.join(backend.precisions)}."
            )
        if self.batch is not None and (type(self.batch) is not int or not 1 <= self.batch <= MAX_BATCH):
            raise EdgedetError(f"A batch of {self.batch} is not valid. Give a whole number from 1 to {MAX_BATCH}.")

    def after(self, built: Manifest, backend: Backend, new_data: bool = False) -> Request:
        """With what it leaves open taken from an engine that is being built again.

        FP32 is kept even on another backend, since it may have been chosen to avoid a fault. A CPU build's own choice
        of precision held for its data, so with `new_data` it is made again.
        """
        same_backend, earlier = backend.name == built.backend, built.build()
        possible = built.precision != "bf16" or backend.arithmetic("bf16") == "bf16"
        choose_again = new_data and built.precision_chosen and backend.has_threads
        keep = self.precision == "auto" and not choose_again
        keep &= built.precision == "fp32" or (same_backend and possible)
        if not same_backend:
            earlier = Build(earlier.spec, int8=earlier.int8)
        elif backend.platform().get("processor") != built.platform.get("processor"):
            earlier = earlier.untuned()
        asqs = self.asqs or earlier.asqs
        return Request(
            backend.name,
            built.precision if keep else self.precision,
            self.batch or built.batch,
            asqs,
            self.tune,
            earlier,
            keep and built.precision_chosen,
        )

    def command(self, folder: str, built: Manifest) -> str:
        """The one that carries this out in place."""
        changed = [(key, getattr(self, key)) for key in ("backend", "precision", "batch")]
        options = [f"--{key} {value}" for key, value in changed if value not in (None, "auto", getattr(built, key))]
        data = ["--data SET"] * (built.verification.get("images") == "given")
        return " ".join([shlex.join(["edgedet", "build-engine", folder, "-o", folder]), *options, *data])
