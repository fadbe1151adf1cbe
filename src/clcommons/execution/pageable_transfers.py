"""Keeping a discrete GPU's transfers of memory that is not pinned apart from what deadlocks them.

In such a read, and in such a write of more than 64 KiB, the device waits for a thread of NVIDIA's
driver, which needs the driver's lock. The driver holds that lock while it waits for the device in a
build, and in the first launch of a kernel that needs much private memory. Those cannot be put off
as a release is (see pending_releases.py), so whichever comes second waits.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from clcommons.objects.interrupts import Lock
from clcommons.objects.resource import KNOWN
from clcommons.raw import core, lib
from clcommons.raw.calls import CData, CFunction


class PageableTransfers:
    """Those of one context. Only a discrete GPU's are `guarded`, so nothing waits elsewhere."""

    def __init__(self, lock: core.Lock, queues_at_work: Callable[[], list[Any]]) -> None:
        self._lock, self._queues_at_work = lock, queues_at_work
        self._builds: set[core.Lock] = set()  # each is held for as long as its build lasts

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

    def build[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function` while none is under way. Other threads may take the lock meanwhile.

        A transfer has the lock while it waits for a build, so the building thread must not ask for
        it. A signal handler or a finaliser could, wherever Python code runs. So `function` should
        be the driver's own, or else the caller should hold the lock.
        """
        for queue in self._queues():  # first without the lock, so that other threads go on
            queue.drain()
        lock, depth = self._lock, self._lock.depth()
        with (build := Lock()):
            call = functools.partial(function, *arguments)
            steps: list[Any] = [lock.release, call, build.release]
            try:
                lock.acquire(True)
                for queue in self._queues():
                    queue.drain()
                self._builds.add(build)
                result: T = list(map(operator.call, steps))[1]  # no Python code runs between them
            finally:
                self._builds.discard(build)
                if lock.depth() > depth:
                    lock.release()
        return result

    def finish(self) -> None:
        """Wait for them from within a command's step, where no marker may be issued."""
        for queue in self._queues():
            lib.clFinish(queue.handle)

    def _queues(self) -> list[Any]:
        with self._lock:
            return [q for q in self._queues_at_work() if q.last_pageable > q.completed]
