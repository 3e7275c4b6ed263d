import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgedet import Detector, EdgedetError
from edgedet.backends.onnxruntime import OnnxRuntime
from edgedet.engine import load
from edgedet.engine.build import build_engine
from edgedet.sources import SHIPPED


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    build_engine("cel-yolo-neu", folder, "onnxruntime")
    return folder


@pytest.fixture
def engine(built, tmp_path):
    return shutil.copytree(built, tmp_path / "line3")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def spoil(monkeypatch, fault, precisions=("fp32", "fp16")):
    """Passes the engine's candidates through `fault`. The reference has an instance of its own, left alone."""

    class Faulty(OnnxRuntime):
        def default_precision(self):
            return "fp16"

        def load(self, compiled, precision):
            network = super().load(compiled, precision)
            if precision in precisions:
                run = network.run
                network.run = lambda: fault(run())
            return network

    monkeypatch.setattr("edgedet.engine.build.choose_backend", lambda name: Faulty())


def shifted(rows):
    rows[..., [0, 2]] += 0.02 * (rows[..., 2:3] - rows[..., :1])
    return rows


FAULTS = {
    "shifted boxes": shifted,
    "lower confidence": lambda rows: rows - [0, 0, 0, 0, 0.1, 0],
    "permuted classes": lambda rows: np.concatenate([rows[..., :5], (rows[..., 5:] + 1) % 6], -1),
    "one slot repeats another": lambda rows: rows[[0, 0]],
    "NaN": lambda rows: rows * np.nan,
    "no output": np.zeros_like,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", SHIPPED)
def test_a_wrong_engine_is_not_written(name, fault, engine, monkeypatch):
    before = contents(engine)
    spoil(monkeypatch, FAULTS[fault])
    with pytest.raises(EdgedetError, match="FP16 engine was not written"):
        build_engine(name, engine, precision="fp16", batch=2)
    assert contents(engine) == before


def test_one_wrong_slot_among_many_is_caught(tmp_path, monkeypatch):
    spoil(monkeypatch, lambda rows: rows[[*range(15), 0]])
    with pytest.raises(EdgedetError, match="of one slot's best candidates"):
        build_engine("cel-yolo-neu", tmp_path, precision="fp16", batch=16)


def test_auto_falls_back_to_fp32(tmp_path, monkeypatch, caplog):
    spoil(monkeypatch, shifted, precisions=["fp16"])
    manifest = build_engine("cel-yolo-neu", tmp_path)
    assert (manifest.precision, manifest.verified) == ("fp32", True)
    assert "FP16 engine is set aside" in caplog.text


@pytest.mark.parametrize("name", SHIPPED)
def test_the_default_build_verifies_every_slot_without_falling_back(name, tmp_path, caplog):
    manifest = build_engine(name, tmp_path, batch=3)
    assert manifest.verified and manifest.verification["frames"] % 3 == 0
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("file", ["notes.txt", "manifest.json", "model.onnx"])
def test_a_folder_that_is_not_an_engine_is_left_alone(file, tmp_path):
    (tmp_path / file).write_text("{}")
    with pytest.raises(EdgedetError, match=r"not an (engine|edgedet manifest)"):
        build_engine("cel-yolo-neu", tmp_path)
    assert contents(tmp_path) == {file: b"{}"}


def test_an_engine_rebuilds_in_place_and_keeps_other_files(engine, plates):
    (engine / "notes.txt").write_text("line 3")
    manifest = build_engine(engine, engine, batch=2)
    assert set(contents(engine)) == {"manifest.json", "model.onnx", manifest.file, "notes.txt"}
    assert len(Detector(engine)(plates[2]))


def test_a_full_disk_leaves_the_previous_engine(engine, monkeypatch):
    before, synced = contents(engine), []

    def sync(descriptor):
        synced.append(descriptor)
        if len(synced) == 3:
            raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", sync)
    with pytest.raises(OSError, match="No space"):
        build_engine("sa-detr-neu", engine, "onnxruntime")
    assert contents(engine) == before


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:-9]), Path.unlink])
def test_a_damaged_engine_names_the_command_that_mends_it(damage, engine):
    damage(engine / OnnxRuntime.file)
    with pytest.raises(EdgedetError, match=r"is (damaged|missing).*edgedet build-engine.*--precision fp32"):
        Detector(engine)
    assert build_engine(engine, engine).verified


def test_an_engine_from_another_version_is_named_and_rebuilt(engine, caplog):
    edit_manifest(engine, platform=OnnxRuntime().platform() | {"onnxruntime": "0.9"})
    manifest = Detector(engine).manifest
    assert manifest.verified and manifest.platform == OnnxRuntime().platform()
    assert f"onnxruntime 0.9, not {manifest.platform['onnxruntime']}" in caplog.text


def test_a_later_format_asks_for_an_upgrade(engine):
    edit_manifest(engine, format_version=99)
    with pytest.raises(EdgedetError, match=r"format version 99.*Upgrade"):
        Detector(engine)


def test_the_cache_is_reused_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEDET_CACHE", str(tmp_path))
    builds, compile_engine = [], load.compile_engine
    monkeypatch.setattr(load, "compile_engine", lambda *options: builds.append(1) or compile_engine(*options))
    for _ in range(2):
        manifest = Detector("cel-yolo-neu").manifest
    assert len(builds) == 1
    next(tmp_path.rglob(manifest.file)).write_bytes(b"")
    Detector("cel-yolo-neu")
    assert len(builds) == 2


def test_an_fp32_engine_stays_fp32_at_another_batch(tmp_path):
    build_engine("cel-yolo-neu", tmp_path, precision="fp32")
    manifest = Detector(tmp_path, batch=2).manifest
    assert (manifest.precision, manifest.batch) == ("fp32", 2)


def test_a_pixel_range_given_to_the_build_survives_a_rebuild(tmp_path, plates):
    build_engine("cel-yolo-neu", tmp_path, pixel_range=(0, 4080))
    detect = Detector(tmp_path, backend="onnxruntime")
    assert detect(plates[2].astype(np.uint16) * 16).to_dicts() == detect(plates[2]).to_dicts() != []
