"""What this machine has."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from functools import cache
from pathlib import Path

CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # in the driver's CUdevice_attribute


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def processor() -> str:
    """Its name, with the family and model numbers that a virtual machine's vague name leaves out."""
    if sys.platform != "linux":
        return platform.processor() or platform.machine()
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    numbers = ", ".join(f"{key} {facts[key]}" for key in ("cpu family", "model", "CPU part") if key in facts)
    return f"{facts.get('model name', platform.machine())} ({numbers.removeprefix('cpu ')})"


def has_nvidia_gpu() -> bool:
    return gpu_capability() is not None


@cache
def gpu_capability() -> int | None:
    """The first NVIDIA GPU's, such as 87 for Orin. Asks the driver itself, so that it needs no optional package."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, device)
    )
    return None if failed else 10 * major.value + minor.value
