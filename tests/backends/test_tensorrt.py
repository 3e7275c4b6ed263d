"""The real TensorRT-RTX builder, which needs no GPU, and our own logic around a fake GPU."""

import ctypes
import json
import sys
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import pytest

from edgedet import Detector, EdgedetError
from edgedet.backends import host, tensorrt
from edgedet.backends.host import has_nvidia_gpu
from edgedet.convert.onnx_file import read_onnx
from edgedet.engine.build import build_engine
from edgedet.sources import SHIPPED, ZOO

trt = pytest.importorskip("tensorrt_rtx")
driver = pytest.importorskip("cuda.bindings.driver")
without_gpu = pytest.mark.skipif(has_nvidia_gpu(), reason="this machine has a GPU")


@pytest.mark.parametrize("name", SHIPPED)
def test_it_compiles_each_precision(name):
    backend, graph = tensorrt.TensorRtRtx(), read_onnx(ZOO / f"{name}.onnx").graph
    sizes = {precision: len(backend.compile(graph, 2, precision)) for precision in ("fp32", "fp16", "bf16")}
    assert 1e6 < max(sizes["fp16"], sizes["bf16"]) < sizes["fp32"] - 4e6  # two bytes less for each weight


@pytest.mark.parametrize("name", ["sa-detr-l", "cel-yolo-m"])
def test_it_builds_the_papers_models_at_640(name, tmp_path):
    build_engine(name, tmp_path, "tensorrt-rtx")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["precision"], manifest["verified"], manifest["model"]["imgsz"]) == ("fp16", False, [640, 640])
    weights = 2 * manifest["model"]["cost"]["params_folded"]
    assert weights < (tmp_path / "model.plan").stat().st_size < 1.6 * weights


@without_gpu
def test_a_plan_built_without_a_gpu_says_so_and_runs_only_by_another_backend(tmp_path, plates):
    manifest = build_engine("cel-yolo-neu", tmp_path, "tensorrt-rtx")
    assert not manifest.verified and "no GPU" in manifest.verification["skipped"]
    with pytest.raises(EdgedetError, match=r"needs an NVIDIA GPU.*--backend"):
        Detector(tmp_path)
    assert len(Detector(tmp_path, backend="onnxruntime")(plates[2]))


def test_the_drivers_attribute_numbers():
    attributes = driver.CUdevice_attribute
    assert host.CAPABILITY_MAJOR == attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    assert host.CAPABILITY_MINOR == attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR


def test_a_refused_graph_gives_the_parsers_reason():
    graph = read_onnx(ZOO / "cel-yolo-neu.onnx").graph
    next(node for node in graph.graph.node if node.op_type == "Sigmoid").op_type = "NoSuchOperator"
    with pytest.raises(EdgedetError, match="could not read the graph"):
        tensorrt.TensorRtRtx().compile(graph, 1, "fp32")


@pytest.mark.parametrize(("version", "message"), [("8.6.2", "too old"), ("10.3.0", "needs an NVIDIA GPU")])
def test_standard_tensorrt_needs_a_recent_version_and_a_gpu(version, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", type("Bindings", (), {"__version__": version, "ILogger": trt.ILogger}))
    monkeypatch.setattr(tensorrt, "has_nvidia_gpu", lambda: False)
    with pytest.raises(EdgedetError, match=message):
        tensorrt.TensorRt().platform()


class FakeGpu:
    """Host memory behind the real bindings' names. It shows the order of our calls, not that a GPU agrees."""

    def __init__(self, monkeypatch):
        self.memory, self.queued, self.addresses = {}, [], {}
        self.contexts = self.retained = 0
        self.failing = None
        calls = {
            "cuInit": lambda flags: None,
            "cuDeviceGet": lambda number: 0,
            "cuDevicePrimaryCtxRetain": lambda device: self.count("retained", 1),
            "cuDevicePrimaryCtxRelease": lambda device: self.count("retained", -1),
            "cuCtxPushCurrent": lambda context: self.count("contexts", 1),
            "cuCtxPopCurrent": lambda: self.count("contexts", -1),
            "cuStreamCreate": lambda flags: 7,
            "cuStreamDestroy": lambda stream: None,
            "cuStreamSynchronize": lambda stream: [self.queued.pop(0)() for _ in list(self.queued)],
            **dict.fromkeys(["cuMemAlloc", "cuMemAllocHost"], self.allocate),
            **dict.fromkeys(["cuMemFree", "cuMemFreeHost"], self.memory.pop),
            **dict.fromkeys(["cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"], self.copy),
        }
        for name, call in calls.items():
            monkeypatch.setattr(driver, name, self.with_status(name, call))  # fails if there is no such name

        context, engine, runtime = map(create_autospec, (trt.IExecutionContext, trt.ICudaEngine, trt.Runtime))
        context.set_tensor_address = lambda name, address: self.addresses.setdefault(name, address)
        context.execute_async_v3 = lambda stream: not self.queued.append(self.network)
        engine.create_execution_context = lambda: context
        engine.get_tensor_shape = {"pixels": (1, 2, 2, 3), "detections": (1, 2, 6)}.get
        runtime.deserialize_cuda_engine = lambda plan: engine if plan else None
        self.backend = tensorrt.TensorRtRtx()
        self.backend.trt = SimpleNamespace(Runtime=lambda logger: runtime)

    def with_status(self, name, call):
        def checked(*arguments):
            assert self.contexts or not name.startswith(("cuMem", "cuStream")), f"{name} needs a context"
            if name == self.failing:
                return (driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,)
            return driver.CUresult.CUDA_SUCCESS, call(*arguments)

        return checked

    def count(self, name, step):
        setattr(self, name, getattr(self, name) + step)

    def allocate(self, size):
        block = np.zeros(size, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def copy(self, target, source, size, stream):
        self.queued.append(lambda: ctypes.memmove(target, source, size))

    def network(self):
        self.memory[self.addresses["detections"]].view(np.float32)[:] = self.memory[self.addresses["pixels"]] / 2


def test_a_run_uploads_enqueues_downloads_and_waits_and_closing_frees_all(monkeypatch):
    gpu = FakeGpu(monkeypatch)
    with closing(gpu.backend.load(b"plan", "fp16")) as network:
        network.pixels.flat = np.arange(12)
        np.testing.assert_array_equal(network.run(), np.arange(12).reshape(1, 2, 6) / 2)
        gpu.failing = "cuStreamSynchronize"
        with pytest.raises(EdgedetError, match="cuStreamSynchronize with CUDA_ERROR_ILLEGAL_ADDRESS"):
            network.run()
    assert (gpu.memory, gpu.contexts, gpu.retained) == ({}, 0, 0)


@pytest.mark.parametrize(("plan", "failing"), [(b"", None), (b"plan", "cuMemAlloc")])
def test_a_failed_load_is_an_error_and_keeps_nothing(plan, failing, monkeypatch):
    gpu = FakeGpu(monkeypatch)
    gpu.failing = failing
    with pytest.raises(EdgedetError, match=failing or "could not load the engine"):
        gpu.backend.load(plan, "fp16")
    assert (gpu.memory, gpu.contexts, gpu.retained) == ({}, 0, 0)


@pytest.mark.skipif(not tensorrt.TensorRtRtx().supports_gpu(), reason="needs a GPU that TensorRT-RTX supports")
@pytest.mark.parametrize("name", SHIPPED)
def test_on_a_gpu_the_fp16_engine_verifies(name, tmp_path):
    assert build_engine(name, tmp_path, "tensorrt-rtx", "fp16", batch=2).verified
