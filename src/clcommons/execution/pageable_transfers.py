"""Keeping a discrete GPU's transfers of memory that is not pinned apart from what deadlocks them.

In such a read, and in such a write of more than 64 KiB, the device waits for a thread of NVIDIA's
driver, which needs the driver's lock. The driver holds that lock while it waits for the device in a
build, and in the first launch of a kernel that needs much private memory. Those cannot be put off
as a release is (see pending_releases.py), so whichever comes second waits.
"""

import contextlib
from _thread import RLock
from collections.abc import Callable, Iterator
from typing import Any

from clcommons.objects.resource import KNOWN
from clcommons.raw import core, lib
from clcommons.raw.calls import CData, CFunction


class PageableTransfers:
    """Those of one context. Only a discrete GPU's are `guarded`, so nothing waits elsewhere."""

    def __init__(self, lock: core.Lock, queues_at_work: Callable[[], list[Any]]) -> None:
        self._lock, self._queues_at_work = lock, queues_at_work
        self._builds: set[RLock] = set()  # each is held for as long as its build lasts

    def guarded(self, transfer: CFunction) -> CFunction:
        """`transfer` as a step that waits for the builds under way, and is noted in its queue."""

        def step(handle: CData, *arguments: object) -> Any:
            for build in self._builds.copy():
                with build:
                    pass
            queue: Any = KNOWN[handle]
            queue.last_pageable = queue.submitted
            return transfer(handle, *arguments)

        step.__name__ = transfer.__name__
        return step

    @contextlib.contextmanager
    def excluded(self) -> Iterator[None]:
        """None is under way during this scope, which must not take the context's lock."""
        build = RLock()
        with build:
            try:
                for queue in self._queues():  # first without the lock, so that other threads go on
                    queue.drain()
                with self._lock:
                    for queue in self._queues():
                        queue.drain()
                    self._builds.add(build)
                yield
            finally:
                self._builds.discard(build)

    def finish(self) -> None:
        """Wait for them from within a command's step, where no marker may be issued."""
        for queue in self._queues():
            lib.clFinish(queue.handle)

    def _queues(self) -> list[Any]:
        with self._lock:
            return [q for q in self._queues_at_work() if q.last_pageable > q.completed]
