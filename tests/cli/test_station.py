"""The commands in a process of their own, as on a station: no torch, no cache and no network."""

import json
import os
import subprocess
import sys
from pathlib import Path

from edgedet.sources import SHIPPED

STATION = """
import atexit, runpy, sys

sys.modules.update(dict.fromkeys(["torch", "safetensors", "scipy", "onnxsim", "onnxscript"]))
seen = []

def forbid_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        seen.append(event)
        raise OSError("no network")

sys.addaudithook(forbid_network)
atexit.register(lambda: print("seen:", seen + [name for name in sys.modules if "telemetry" in name], file=sys.stderr))
runpy.run_module("edgedet", run_name="__main__")
"""


def on_a_station(home, *arguments):
    # The libraries keep quiet where they see CI, which a station does not set.
    environment = {key: os.environ[key] for key in ("PATH", "SYSTEMROOT") if key in os.environ}
    environment |= {"HOME": str(home), "EDGEDET_CACHE": str(home / "engines")}
    command = [sys.executable, "-c", STATION, *arguments]
    return subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_bench_with_no_arguments_measures_both_shipped_models_and_reports_to_no_one(tmp_path):
    result = on_a_station(tmp_path, "bench", "--json")
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)
    assert [(row["model"], row["generated"], row["verified"]) for row in rows] == [(x, True, True) for x in SHIPPED]
    assert all(row["map50"] > 60 and row["fps"] > 0 for row in rows)
    assert "seen: []" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["engines"], "telemetry keeps an identifier in the home"


def test_what_needs_torch_names_the_extra(tmp_path):
    for arguments in (["info", "sa-detr-l"], ["train", "sa-detr-n", "--data", "samples"]):
        result = on_a_station(tmp_path, *arguments)
        assert result.returncode == 1 and "Traceback" not in result.stderr
        assert 'pip install ".[train]"' in result.stderr
