"""Arguments and options that several commands share."""

import re
from typing import Annotated, Any

import typer

from edgedet.errors import EdgedetError

MODEL_HELP = "A shipped model (cel-yolo-neu, sa-detr-neu), an architecture, a checkpoint, an ONNX file or an engine."


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*(?:[xX×,\s]\s*(\d+))?\s*", text)):
        raise EdgedetError(f"--imgsz {text} is not a size. Give one side, as in 640, or height by width: 480x640.")
    return int(match[1]), int(match[2] or match[1])


Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
Imgsz = Annotated[
    Any, typer.Option(parser=_size, metavar="SIDE|HxW", help="The input size. Default: the model's, or 640.")
]
Classes = Annotated[int | None, typer.Option(help="The number of classes of an untrained architecture.")]
Backend = Annotated[str, typer.Option(help="auto, tensorrt, tensorrt-rtx, openvino or onnxruntime.")]
Precision = Annotated[str, typer.Option(help="auto, fp32, fp16 or bf16.")]
PixelRange = Annotated[
    tuple[int, int] | None, typer.Option(metavar="LOW HIGH", help="The 16-bit values that are black and white.")
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
