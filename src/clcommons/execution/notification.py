"""Telling users' callbacks and coroutines that an event has ended."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Generator
from typing import Any

from clcommons.errors import Error
from clcommons.execution.event_state import EventState
from clcommons.objects import workers
from clcommons.objects.handle import Handle, lock_of, state_of
from clcommons.objects.releasing import Hold, exclusively


def call_when_done(
    event: Handle[EventState], spare: Handle[EventState], callback: Callable[[Any], object]
) -> None:
    """Call `callback` with `event`, or if that is gone by then, with the blank wrapper `spare`."""
    with lock_of(event):
        state = state_of(event)
        if state.poll() > 0:
            # A reference to `event` would keep it from being collected, and so from failing.
            task = functools.partial(_call_back, callback, weakref.ref(event), spare, [Hold(state)])
            state.watch(functools.partial(workers.callbacks.post, task))
            return
    callback(event)


def _call_back(
    callback: Callable[[Any], object], original: "weakref.ref[Any]", spare: Any, hold: list[Any]
) -> None:
    event, state = original(), hold[0].resource
    if event is None or event.released:
        with state.lock:
            try:
                event = spare._adopt(state)
            except Error:  # the callback must still run, and `hold` keeps the event for it
                event = spare._borrow(state, state.context.lender)
    try:
        callback(event)
    finally:
        if event is spare:
            workers.run_or_warn(event.release)
        hold.clear()


def until_done(event: Handle[EventState]) -> Generator[Any]:
    """Suspend the running asyncio task until `event` has ended."""
    import asyncio

    loop = asyncio.get_running_loop()
    ended: asyncio.Future[None] = loop.create_future()

    def settle() -> None:
        if not ended.cancelled():
            ended.set_result(None)

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(settle)

    with lock_of(event):
        state = state_of(event)
        if state.poll() <= 0:
            return
        state.watch(wake)
    try:
        yield from ended
    except BaseException:  # cancelled, or closed by the collector
        exclusively(state.lock, functools.partial(state.unwatch, wake), False)
        raise
