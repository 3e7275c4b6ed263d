"""Reading an iterable on another thread, a few items ahead of its consumer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from queue import Empty, Queue
from threading import Event, Thread
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")


class _End(NamedTuple):
    error: BaseException | None


def read_ahead(items: Iterable[Item], most: int) -> Iterator[list[Item]]:
    """The items in order, in groups of up to `most`: as many as are ready, so that none waits for the next.

    An error in the source is raised once the items before it have been given.
    """
    ready: Queue[Any] = Queue(2 * most)
    abandoned = Event()

    def read() -> None:
        error = None
        try:
            for item in items:
                ready.put(item)
                if abandoned.is_set():
                    return
        except BaseException as raised:
            error = raised
        ready.put(_End(error))

    # A daemon, because a camera may block in a read for ever.
    Thread(target=read, name="edgedet-reader", daemon=True).start()
    try:
        while True:
            group = [ready.get()]
            while len(group) < most and not ready.empty():
                group.append(ready.get())
            end = group.pop() if isinstance(group[-1], _End) else None
            if group:
                yield group
            if end is not None:
                if end.error:
                    raise end.error
                return
    finally:
        abandoned.set()
        try:
            while True:
                ready.get_nowait()  # makes room, in case the reader is waiting for some
        except Empty:
            pass
