"""The registered architectures: their scales, and a switch for each of the papers' contributions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple


class Stage(NamedTuple):
    """One backbone stage of SA-DETR."""

    inner: int
    out: int
    depth: int
    light_branch: int = 0
    blocks: int = 1


@dataclass(frozen=True)
class DetrConfig:
    family: ClassVar[str] = "sa-detr"
    settings: ClassVar[tuple[str, ...]] = ("oehg", "asqs", "star", "ratio", "beta")
    default_classes: ClassVar[int] = 6
    size_multiple: ClassVar[int] = 32

    stem: tuple[int, int]
    stages: tuple[Stage, ...]
    width: int
    heads: int
    layers: int
    queries: int
    hg_stages: tuple[Stage, ...] | None = None  # the stages without O-EHGBlock, where they differ
    oehg: bool = True
    asqs: bool = True
    star: bool = True
    ratio: float = 0.75  # r: the share of channels that MS-PConv convolves
    beta: float = 0.3  # β: the weight of saliency in ASQS


@dataclass(frozen=True)
class YoloConfig:
    family: ClassVar[str] = "cel-yolo"
    settings: ClassVar[tuple[str, ...]] = ("emsc", "cgrfpn", "lsdecd", "relu", "layer_scale")
    default_classes: ClassVar[int] = 4

    widths: tuple[int, int, int, int, int]  # at strides 2 to 32
    all_c3k: bool
    emsc: bool = True
    cgrfpn: bool = True
    lsdecd: bool = True
    relu: bool = False  # in place of SiLU and GELU, which take a fifth of a small INT8 model's time on a CPU
    layer_scale: float = 1e-6  # where RCM's γ starts

    @property
    def size_multiple(self) -> int:
        return 64 if self.cgrfpn else 32


Config = DetrConfig | YoloConfig

_SA_DETR_L = DetrConfig(
    stem=(32, 48),
    stages=(Stage(48, 128, 3, 32), Stage(64, 256, 3, 144), Stage(128, 512, 5, 160, 2), Stage(128, 1024, 5, 256)),
    hg_stages=(Stage(48, 128, 6), Stage(96, 512, 6), Stage(192, 1024, 6, blocks=3), Stage(384, 2048, 6)),
    width=256,
    heads=8,
    layers=6,
    queries=300,
)
_CEL_YOLO_M = YoloConfig(widths=(64, 128, 256, 512, 512), all_c3k=True)

ARCHITECTURES: dict[str, Config] = {
    "sa-detr-n": DetrConfig(
        stem=(16, 32),
        stages=(Stage(32, 64, 2, 16), Stage(32, 128, 2, 32), Stage(64, 192, 2, 48, 2), Stage(96, 384, 2, 64)),
        width=128,
        heads=4,
        layers=3,
        queries=100,
    ),
    "sa-detr-s": DetrConfig(
        stem=(24, 32),
        stages=(Stage(32, 96, 3, 24), Stage(64, 192, 3, 64), Stage(96, 384, 3, 96, 2), Stage(128, 768, 3, 128)),
        width=192,
        heads=6,
        layers=3,
        queries=300,
    ),
    "sa-detr-l": _SA_DETR_L,
    "rt-detr-l": replace(_SA_DETR_L, oehg=False, asqs=False, star=False),
    "cel-yolo-t": YoloConfig(widths=(16, 32, 64, 64, 128), all_c3k=False),
    "cel-yolo-n": YoloConfig(widths=(16, 32, 64, 128, 256), all_c3k=False),
    "cel-yolo-s": YoloConfig(widths=(32, 64, 128, 256, 512), all_c3k=False),
    "cel-yolo-m": _CEL_YOLO_M,
    "yolo11m": replace(_CEL_YOLO_M, emsc=False, cgrfpn=False, lsdecd=False),
}
