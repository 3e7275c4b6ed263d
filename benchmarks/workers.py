"""What both sides of peers.py share. Each contender is a process that times calls when it is told to."""

import json
import os
import sys
import time
from itertools import cycle

import numpy as np

CANDIDATES = 40  # above the threshold in a frame, for an untrained model: about ten for each of a few defects
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # libraries print what they like


def frames(settings: dict) -> list[np.ndarray]:
    return list(np.load(settings["frames"]))


def spread_batch_norms(network, batch) -> None:
    """Without real statistics an untrained network's signal dies, and every cell has the same score."""
    import torch

    with torch.no_grad():
        for module in network.eval().modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.train().momentum = 1
        network(batch)
    network.eval()


def threshold(scores: list[np.ndarray]) -> float:
    """What lets CANDIDATES of each frame's scores through on average, or the nearest number that ties allow."""
    levels, counts = np.unique(np.concatenate(scores), return_counts=True)
    above = counts.sum() - counts.cumsum()
    level = np.abs(above[:-1] - CANDIDATES * len(scores)).argmin()
    return float(levels[level : level + 2].astype(float).mean())


def serve(call, pictures: list[np.ndarray], facts: dict) -> None:
    """Answers each line, a number of seconds, with the milliseconds of the calls made in that time."""
    upcoming = cycle(pictures)
    print(json.dumps(facts), file=answers, flush=True)
    for line in sys.stdin:
        call(next(upcoming))  # the caches hold another contender's weights
        times, end = [], time.perf_counter() + float(line)
        while len(times) < 2 or time.perf_counter() < end:
            frame, start = next(upcoming), time.perf_counter()
            call(frame)
            times.append(1000 * (time.perf_counter() - start))
        print(json.dumps(times), file=answers, flush=True)
