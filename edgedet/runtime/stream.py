"""Many frames in order. One thread reads and prepares, another runs the network, and the caller has the results."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import Any

from edgedet.errors import EdgedetError
from edgedet.runtime.ahead import ReadAhead
from edgedet.runtime.detections import Decoder, Detections
from edgedet.runtime.feeds import Feed, Source, open_feed
from edgedet.runtime.inspector import Inspector, Job
from edgedet.runtime.intake import Intake

LIVE_BACKLOG, LIVE_PIXELS = 32, 100_000_000  # the most that may wait while a camera outruns the detector


def stream_results(
    inspector: Inspector, source: Source, decode: Decoder, drop: bool, keep_frames: bool, owner: object
) -> Iterator[Detections]:
    """A camera is read from this moment, so that it misses no trigger. The stream keeps `owner` alive."""
    feed = open_feed(source)
    results = _stream(inspector, source, feed, decode, drop, keep_frames, owner)
    if feed.live:
        next(results)
    return results


def _stream(
    inspector: Inspector, source: Source, feed: Feed, decode: Decoder, drop: bool, keep_frames: bool, owner: object
) -> Iterator[Any]:
    with ExitStack() as leaving:
        intake = leaving.enter_context(Intake(inspector, source, feed, drop, keep_frames))
        del source  # or the caller would seem to hold it still
        if not feed.live:
            intake.await_first()
        if intake.on_gpu:
            # They are used in place, and their libraries keep a stream and a context for each thread.
            if drop:
                raise EdgedetError(
                    "Frames on the GPU are asked for one at a time, so none can be dropped. Leave out drop."
                )
            jobs = leaving.enter_context(closing(intake.jobs()))
            yield from intake.answered(found for job in jobs for found in inspector.inspect([job], decode))
            return

        width = 1 if inspector.tile else inspector.width
        group_size = width if drop else inspector.group_size
        make_room = partial(_keep_newest, width) if drop else _refuse_to_fall_behind if feed.live else None
        reader = ReadAhead(intake.jobs(), 1 if inspector.tile else 2 * group_size, make_room)
        leaving.callback(reader.join)
        results = (found for group in reader.groups(group_size) for found in inspector.inspect(group, decode))
        outgoing: Iterator[Detections] = results
        if not drop:  # with it, running ahead would only make the results older
            runner = ReadAhead(results, 2 * group_size)
            outgoing = chain.from_iterable(runner.groups(1))
            leaving.callback(runner.join)
            leaving.callback(runner.abandon)
        leaving.callback(reader.abandon)
        if feed.live:
            yield None  # the threads are running
        yield from intake.answered(outgoing)


def _keep_newest(width: int, waiting: deque[Job]) -> None:
    if len(waiting) >= width:
        waiting.popleft()


def _refuse_to_fall_behind(waiting: deque[Job]) -> None:
    if len(waiting) >= LIVE_BACKLOG or sum(job.taken.pixels_held for job in waiting) > LIVE_PIXELS:
        raise EdgedetError(
            f"The camera is {len(waiting)} frames ahead of the results, and would now lose frames. "
            "Lower its rate, or pass drop=True to inspect only the newest."
        )
