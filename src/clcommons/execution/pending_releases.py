"""Releases that wait until a discrete GPU has nothing to do.

NVIDIA's driver waits for the device in a release, and holds its own lock meanwhile. That stops
every other thread, beyond Ctrl-C. It also stops the driver's thread that completes a transfer of
ordinary memory, and since the device waits for that thread, the release never returns.
"""

import math
from collections.abc import Callable
from typing import Any

from clcommons.objects import workers
from clcommons.objects.interrupts import uninterrupted
from clcommons.raw import core
from clcommons.raw.calls import CFunction, call

# How long new commands may be held up so that a context which is never idle becomes so. It grows
# with the number of releases, or they could gather without bound.
_PAUSE_SECONDS = 0.01
_PAUSE_SECONDS_EACH = 100e-6


class PendingReleases:
    """Those of one context, in order. They change under its lock.

    Attributes:
        nbytes: The memory that they will free.
    """

    def __init__(self, lock: core.Lock, queues_at_work: Callable[[], list[Any]]) -> None:
        self._lock, self._queues_at_work = lock, queues_at_work
        self.calls: list[tuple[CFunction, tuple[object, ...]]] = []
        self.nbytes = 0
        self._is_posted = False

    @uninterrupted
    def add(self, function: CFunction, arguments: tuple[object, ...]) -> None:
        self.calls.append((function, arguments))
        self._post()

    def _post(self) -> None:
        if self.calls and not self._is_posted:
            self._is_posted = True
            workers.slow_releases.post(self._try_when_idle)

    def run(self, timeout: float | None = None) -> None:
        """Make them, if each queue's work ends in time. The lock keeps new work out meanwhile."""
        with self._lock:
            if self.calls and all(queue.drain(timeout) for queue in self._queues_at_work()):
                self._run_now()

    @uninterrupted
    def _run_now(self) -> None:
        calls, self.calls, self.nbytes = self.calls, [], 0
        for function, arguments in calls:
            workers.run_or_warn(call, function, *arguments)

    def _try_when_idle(self) -> None:
        """One attempt. The next goes to the back of the worker's line, behind other contexts'."""
        with self._lock:
            queues = self._queues_at_work() if self.calls else []
        try:
            for queue in queues:
                queue.drain(math.inf)
            self.run(_PAUSE_SECONDS + _PAUSE_SECONDS_EACH * len(self.calls))
        finally:
            with self._lock:
                self._is_posted = False
                self._post()
