"""Reading an iterator on another thread, a few items ahead of its consumer."""

from __future__ import annotations

import atexit
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from threading import Condition, Thread, current_thread
from typing import Any, Generic, TypeVar
from weakref import WeakSet

Item = TypeVar("Item")
JOIN_SECONDS, EXIT_SECONDS = 0.5, 5  # not longer, since a camera may block in a read for ever
_started: WeakSet[ReadAhead[Any]] = WeakSet()


class ReadAhead(Generic[Item]):
    """With `depth` items waiting the thread waits too, unless `make_room` is there to remove some or raise."""

    def __init__(
        self, items: Generator[Item], depth: int, make_room: Callable[[deque[Item]], object] | None = None
    ) -> None:
        self._ready: deque[Item] = deque()
        self._changed = Condition()
        self._ended = self._abandoned = False
        self._error: BaseException | None = None
        self._thread = Thread(target=self._read, args=(items, depth, make_room), name="edgedet-stream", daemon=True)
        self._thread.start()
        _started.add(self)

    def groups(self, most: int) -> Iterator[list[Item]]:
        """The items in order, in groups of up to `most`: as many as are ready, so that none waits for the next.

        An error in the source is raised once the items before it have been given.
        """
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._ready or self._ended or self._abandoned)
                group = [self._ready.popleft() for _ in range(min(most, len(self._ready)))]
                self._changed.notify_all()
            if not group:
                break
            yield group
        if self._error:
            raise self._error

    def abandon(self) -> None:
        with self._changed:
            self._abandoned = True
            self._ready.clear()
            self._changed.notify_all()

    def join(self, seconds: float = JOIN_SECONDS) -> None:
        if not sys.is_finalizing() and current_thread() is not self._thread:
            self._thread.join(seconds)

    def _read(self, items: Generator[Item], depth: int, make_room: Callable[[deque[Item]], object] | None) -> None:
        try:
            with closing(items):
                for item in items:
                    with self._changed:
                        if make_room:
                            make_room(self._ready)
                        self._changed.wait_for(lambda: make_room or len(self._ready) < depth or self._abandoned)
                        if self._abandoned:
                            return
                        self._ready.append(item)
                        self._changed.notify_all()
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()


@atexit.register
def _stop_all() -> None:
    """A thread that comes back from a library while the interpreter is ending aborts the process."""
    for reader in (readers := list(_started)):
        reader.abandon()
    for reader in readers:
        reader.join(EXIT_SECONDS)
