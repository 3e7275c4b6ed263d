"""Ultralytics' side of peers.py, which runs this with the Python of Ultralytics' own environment."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from workers import CANDIDATES, frames, serve, spread_batch_norms, threshold

# It would otherwise report to its makers, and install what a format lacks.
os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false", "PIP_NO_INDEX": "1"}
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "CI": "true", "NNCF_CI": "1"}
settings = json.loads(sys.argv[1])
folder = Path(settings["cache"]) / f"{settings['model']}-{settings['imgsz']}"
(folder / "config/Ultralytics").mkdir(parents=True, exist_ok=True)
(folder / "config/Ultralytics/Arial.ttf").touch()
os.environ["YOLO_CONFIG_DIR"] = str(folder / "config")

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
import ultralytics  # noqa: E402
import yaml  # noqa: E402

CLASSES, FLOOR = 6, 1e-9
kind = ultralytics.RTDETR if "rtdetr" in settings["model"] else ultralytics.YOLO
size, device, pictures = settings["imgsz"], settings["device"], frames(settings)


def checkpoint() -> Path:
    if not (path := folder / f"{settings['model']}.pt").exists():
        stock = ultralytics.nn.tasks.yaml_model_load(f"{settings['model']}.yaml")
        build = ultralytics.nn.tasks.RTDETRDetectionModel if kind is ultralytics.RTDETR else None
        torch.manual_seed(0)
        network = (build or ultralytics.nn.tasks.DetectionModel)(stock, nc=CLASSES, verbose=False)
        batch = torch.stack([torch.from_numpy(cv2.resize(x, (size, size))) for x in pictures[:4]])
        spread_batch_norms(network, batch.permute(0, 3, 1, 2) / 255)
        torch.save({"model": network, "train_args": {"task": "detect"}}, path)
    return path


def exported() -> Path:
    done = folder / f"{settings['format']}-{settings['bits']}"
    if not done.exists():
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            options = {"format": settings["format"], "imgsz": size, "device": device}
            if settings["bits"] != 32:
                options["quantize"] = settings["bits"]
            if settings["bits"] == 8 and settings["format"] != "mnn":  # which rounds only weights, and refuses data
                (images := Path(draft, "images")).mkdir()
                for number, picture in enumerate(pictures[:8]):
                    cv2.imwrite(str(images / f"{number}.jpg"), picture)
                names = dict(enumerate(map(str, range(CLASSES))))
                Path(draft, "data.yaml").write_text(yaml.dump({"train": "images", "val": "images", "names": names}))
                options["data"] = str(Path(draft, "data.yaml"))
            result = kind(shutil.copy(checkpoint(), draft)).export(**options)
            done.mkdir()
            shutil.move(result, done)
    return next(done.iterdir())


def main() -> None:
    plain = settings["format"] == "pytorch"
    cores = len(os.sched_getaffinity(0))
    if settings["format"] == "litert":  # its default leaves a core idle
        ultralytics.nn.backends.litert.NUM_THREADS = cores
    model = kind(str(checkpoint() if plain else exported()))
    options = {"imgsz": size, "device": device, "verbose": False}
    if plain and settings["bits"] == 16:
        options["quantize"] = 16
    # With NMS at an overlap of 1 suppressing nothing, this sees the candidates themselves.
    ranked = [model.predict(x, conf=FLOOR, iou=1.0, max_det=1000, **options)[0].boxes.conf for x in pictures[:4]]
    # An INT8 output may round so many scores to zero that too few are left.
    confidence = threshold([np.append(x.cpu().numpy(), [FLOOR] * CANDIDATES) for x in ranked])
    if settings["format"] in ("pytorch", "torchscript"):  # its default leaves a core idle, which suits the others
        torch.set_num_threads(cores)
    serve(
        lambda frame: model.predict(frame, conf=confidence, **options)[0].boxes.data.cpu().numpy(),
        pictures,
        {
            "version": ultralytics.__version__,
            "candidates": sum(int((x >= confidence).sum()) for x in ranked) / len(ranked),
        },
    )


main()
