"""What this machine has."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from functools import cache
from pathlib import Path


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


@cache
def has_nvidia_gpu() -> bool:
    """Asks the driver itself, so that the answer does not depend on optional packages."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0
