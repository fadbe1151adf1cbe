"""Getting a release under its context's lock, from any thread and from a finaliser."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from clcommons.raw import loader
from clcommons.runtime import workers
from clcommons.runtime.resource import Resource

_postponed: dict[object, tuple[Any, Callable[[], object]]] = {}


def exclusively(lock: Any, action: Callable[[], object], wait: bool) -> None:
    """Run a release under `lock`: now if possible, or else on another thread.

    The garbage collector can strike in the middle of this thread's own critical section, and a
    finaliser must not `wait` for another thread's. A forked child releases nothing.
    """
    if loader.forked:
        return
    if not lock._is_owned():
        # Ctrl-C strikes just after any call. None may lie between the lock and its `try`, or
        # between the `finally` and the release, or the lock would stay taken for good.
        try:
            if lock.acquire(wait):
                action()
                return
        finally:
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:
                pass  # it was not taken
    _postponed[object()] = (lock, action)
    workers.latecomers.post(functools.partial(run_postponed, lock))


def run_postponed(lock: Any) -> None:
    with lock:
        for ticket, (needed, action) in _postponed.copy().items():
            if needed is lock and _postponed.pop(ticket, None) is not None:
                workers.run_or_warn(action)


def finalise(
    lock: Any, action: Callable[[], object], is_exiting: Callable[[], bool] = sys.is_finalizing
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
