"""How long the commands take from an empty cache, against their targets. Exits non-zero on a miss.

python benchmarks/commands.py
"""

import os
import subprocess
import sys
import tempfile
import time

TARGET_SECONDS = {
    "bench": 60,
    "build-engine sa-detr-l -o {folder}/engine --backend tensorrt-rtx": 60,
    "build-engine cel-yolo-m -o {folder}/engine --backend tensorrt-rtx": 60,
}


def seconds(command: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        arguments = [sys.executable, "-m", "edgedet", *(word.format(folder=folder) for word in command.split())]
        start = time.perf_counter()
        subprocess.run(arguments, env=os.environ | {"EDGEDET_CACHE": folder}, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


if __name__ == "__main__":
    taken = {command: seconds(command) for command in TARGET_SECONDS}
    for command, target in TARGET_SECONDS.items():
        print(f"{taken[command]:5.1f} s (target {target})  edgedet {command}")
    sys.exit(any(taken[command] >= target for command, target in TARGET_SECONDS.items()))
