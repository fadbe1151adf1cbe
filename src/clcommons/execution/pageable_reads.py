"""Keeping a discrete GPU's builds apart from its reads into memory that is not pinned.

NVIDIA's driver waits for the device in a build, as in a release, and can deadlock with such
a read in the same way (see pending_releases.py). Whichever of the two comes second waits.
"""

import contextlib
from _thread import RLock
from collections.abc import Callable, Iterator
from typing import Any

from clcommons.raw import core
from clcommons.raw.calls import CFunction


class PageableReads:
    """Those of one context. On other devices nothing calls `begin`, so no build waits."""

    def __init__(self, lock: core.Lock, queues_at_work: Callable[[], list[Any]]) -> None:
        self._lock, self._queues_at_work = lock, queues_at_work
        self._builds: set[RLock] = set()  # each is held for as long as its build lasts
        self._may_be_pending = False

    def begin(self) -> None:
        """Call this under the context's lock, just before the driver is given such a read."""
        for build in self._builds.copy():
            with build:
                pass
        self._may_be_pending = True

    def guarded(self, read: CFunction) -> CFunction:
        """`read` as a step that calls `begin`, since a deferred command is issued only later."""

        def step(*arguments: object) -> Any:
            self.begin()
            return read(*arguments)

        step.__name__ = read.__name__
        return step

    @contextlib.contextmanager
    def excluded(self) -> Iterator[None]:
        """No such read is under way during this scope, which must not take the context's lock."""
        build = RLock()
        with build:
            try:
                self._finish()  # first without the lock, so that other threads go on meanwhile
                with self._lock:
                    self._finish()
                    self._may_be_pending = False
                    self._builds.add(build)
                yield
            finally:
                self._builds.discard(build)

    def _finish(self) -> None:
        with self._lock:
            queues = self._queues_at_work() if self._may_be_pending else []
        for queue in queues:
            queue.drain()
