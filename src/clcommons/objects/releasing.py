"""Getting a release under its context's lock, from any thread and from a finaliser."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from clcommons.objects import workers
from clcommons.objects.resource import Resource
from clcommons.raw import core, lib

_postponed: dict[object, tuple[core.Lock, Callable[[], object]]] = {}


def exclusively(lock: core.Lock, action: Callable[[], object], wait: bool) -> None:
    """Run a release under `lock`: now if possible, or else on another thread.

    The garbage collector can run in the middle of this thread's own use of the lock, and a
    finaliser must not `wait` for another thread's. A forked child releases nothing.
    """
    if lib.clc_forked:
        return
    if not lock.depth():
        try:  # Ctrl-C can come just after the lock is taken, so that is inside the `try`
            if lock.acquire(wait):
                action()
                return
        finally:
            lock.release()
    postpone(lock, action)


def postpone(lock: core.Lock, action: Callable[[], object]) -> None:
    _postponed[object()] = (lock, action)
    workers.postponed_releases.post(functools.partial(run_postponed, lock))


def run_postponed(lock: core.Lock) -> None:
    with lock:
        for key, (needed, action) in _postponed.copy().items():
            if needed is lock and _postponed.pop(key, None) is not None:
                workers.run_or_warn(action)


def finalise(
    lock: core.Lock,
    action: Callable[[], object],
    is_exiting: Callable[[], bool] = sys.is_finalizing,
) -> None:
    """A finaliser's release. At exit the device may still be working, so nothing is released."""
    if not is_exiting():  # bound early, since a module's globals go before its objects do
        workers.run_or_warn(exclusively, lock, action, False)


class Hold:
    """Holds a resource for as long as this object lives. Make it under the resource's lock."""

    __slots__ = ("resource",)

    def __init__(self, resource: Resource) -> None:
        resource.hold()
        self.resource = resource

    def __del__(self, finalise: Any = finalise) -> None:
        finalise(self.resource.lock, self.resource.drop)
