import json
from pathlib import Path

import numpy as np
import pytest
import torch
from data.label_files import put, voc

from edgedet import Detector, EdgedetError
from edgedet.data.images import write_image
from edgedet.metrics.matching import box_iou
from edgedet.models.checkpoint import load_checkpoint
from edgedet.models.names import untrained_spec
from edgedet.sources import SHIPPED, ZOO
from edgedet.train import loop
from edgedet.train.recipe import read_recipe
from edgedet.train.run import train

BOXES = [("dark", 8, 10, 48, 40), ("light", 50, 30, 110, 80), ("dark", 70, 50, 100, 90), ("light", 15, 45, 50, 88)]
CLASSES = ("dark", "light")
AS_THEY_ARE = {"mosaic": 0, "zoom": 0, "flip": 0, "brightness": 0}


def picture(number):
    name, x1, y1, x2, y2 = BOXES[number]
    image = np.random.default_rng(number).integers(110, 140, (96, 128), dtype=np.uint8)
    image[y1:y2, x1:x2] = 30 if name == "dark" else 230
    return image


def write_set(root, label_format, repeats=1):
    """The same four images as val and, repeated, as train."""
    for split, count in (("train", 4 * repeats), ("val", 4)):
        folder, document = root / split, {"images": [], "annotations": []}
        for number in range(count):
            name, x1, y1, x2, y2 = BOXES[number % 4]
            write_image(folder / f"{split}{number}.png", picture(number % 4))
            if label_format == "voc":
                put(folder / f"{split}{number}.xml", voc((name, x1 + 1, y1 + 1, x2, y2), size=(128, 96)))
            document["images"].append({"id": number, "file_name": f"{split}{number}.png"})
            box = {"category_id": CLASSES.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            document["annotations"].append({"id": number, "image_id": number, **box})
        if label_format == "coco":
            categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
            put(folder / "labels.json", json.dumps(document | {"categories": categories}))
    return str(root)


@pytest.fixture
def data(tmp_path):
    return write_set(tmp_path / "set", "voc")


@pytest.mark.parametrize(("name", "label_format"), [("cel-yolo-n", "voc"), ("sa-detr-n", "coco")])
def test_each_family_overfits_a_few_images_all_the_way_to_an_engine(name, label_format, tmp_path):
    data = write_set(tmp_path / "set", label_format, repeats=50)
    best = train(name, tmp_path / "run", data=data, imgsz=64, epochs=5, batch=4, **AS_THEY_ARE)
    detect = Detector(best)
    assert detect.manifest.verified
    for number, (label, *xyxy) in enumerate(BOXES):
        found = detect(picture(number))
        assert found.class_name == [label]
        assert box_iou(found.xyxy, np.array([xyxy]))[0, 0] > 0.8


@pytest.mark.parametrize(("name", "optimizer"), [("sa-detr-n", "muon"), ("cel-yolo-n", "adamw"), ("cel-yolo-n", "sgd")])
def test_a_resumed_run_ends_as_an_unbroken_one(name, optimizer, data, tmp_path):
    def interrupt(done, total):
        if done == 4:
            raise KeyboardInterrupt

    settings = {"data": data, "imgsz": 64, "epochs": 3, "batch": 2, "optimizer": optimizer}
    train(name, tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(name, tmp_path / "broken", on_step=interrupt, **settings)
    with pytest.raises(EdgedetError, match="already holds a run"):
        train(name, tmp_path / "broken", **settings)
    with pytest.raises(EdgedetError, match="epochs was 3, not 5"):
        train(name, tmp_path / "broken", resume=True, **settings | {"epochs": 5})
    train(name, tmp_path / "broken", resume=True, **settings)
    whole, resumed = (load_checkpoint(tmp_path / run / "last.safetensors") for run in ("whole", "broken"))
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
    assert str(tmp_path) not in json.dumps(whole.spec.training)


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(data, tmp_path, monkeypatch):
    factors, loss = iter([1, float("nan")]), loop._loss
    monkeypatch.setattr(loop, "_loss", lambda *arguments: loss(*arguments) * next(factors))
    with pytest.raises(EdgedetError, match="NaN in epoch 2"):
        train("cel-yolo-n", tmp_path / "run", data=data, imgsz=64, epochs=3)
    assert all(x.isfinite().all() for x in load_checkpoint(tmp_path / "run/last.safetensors").weights.values())


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_is_a_start_for_other_classes(name, data, edgedet):
    for folder in (name, f"{name}-2"):
        result = edgedet("train", name, "--data", data, "--epochs", 1, "--imgsz", 64, "--json")
        assert Path(result.json()["checkpoint"]) == Path("runs", folder, "best.safetensors")
    spec, weights, _ = load_checkpoint(Path(result.json()["checkpoint"]))
    shipped = load_checkpoint(ZOO / f"{name}.safetensors").weights
    first = next(key for key, weight in weights.items() if weight.shape == (16, 3, 3, 3))
    assert spec.classes == CLASSES
    torch.testing.assert_close(weights[first], shipped[first].float(), rtol=0, atol=0.01)


def test_a_held_out_part_replaces_val(data, tmp_path):
    best = train("cel-yolo-n", tmp_path / "run", data=data, imgsz=64, epochs=1, holdout=0.5)
    record = load_checkpoint(best).spec.training
    assert (record["images"], record["chosen_on"]) == (2, "a held-out part of train")


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("export/*.toml")), ids=lambda path: path.stem)
def test_our_recipes_name_a_model_that_takes_their_size(path):
    recipe = read_recipe(path)
    assert untrained_spec(recipe.model, recipe.imgsz).imgsz == (recipe.imgsz,) * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epochs = 3", "names no model"),
        ('model = "cel-yolo-n"\nepoch = 3', "'epoch' is not a setting"),
        ('model = "cel-yolo-n"\nepochs = "3"', "Give a whole number"),
        ('model = "cel-yolo-n"\nmosaic = 50', "from 0 to 1"),
        ('model = "cel-yolo-n"\nlr = nan', "above 0"),
        ('model = "cel-yolo-n"\nimgsz = [1, 2, 3]', r"\[480, 640\]"),
        ("model = cel-yolo-n", "not valid TOML"),
    ],
)
def test_a_wrong_recipe_is_explained(text, message, tmp_path):
    with pytest.raises(EdgedetError, match=f"recipe.toml.*{message}"):
        read_recipe(put(tmp_path / "recipe.toml", text))


def test_a_recipe_saved_on_windows_finds_its_data_beside_it(data, tmp_path):
    path = put(tmp_path / "recipe.toml", '\ufeffmodel = "cel-yolo-n"\r\ndata = "set"\r\nimgsz = [64, 128]\r\n')
    assert (read_recipe(path).data, read_recipe(path).imgsz) == (data, (64, 128))
