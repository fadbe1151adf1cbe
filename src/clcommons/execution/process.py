"""Leaving the process, by exit or by fork, while devices are at work."""

import atexit
import contextlib
import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from clcommons.devices import hardware
from clcommons.errors import Error
from clcommons.execution import dispatcher
from clcommons.execution.context_state import ContextState, all_contexts
from clcommons.execution.deferred import wait_for_host_steps
from clcommons.execution.event_state import DEPENDENCY_FAILED
from clcommons.objects import workers
from clcommons.objects.leaks import LIVE
from clcommons.objects.resource import KNOWN
from clcommons.raw import core, lib

# How long exit waits after an error or Ctrl-C, and how long it waits for users' callbacks.
_GRACE_SECONDS = 2.0
_INTERRUPTED = 130  # the status that shells give a program ended by Ctrl-C


def _settle_at_exit() -> None:
    # The interpreter would free these, and with them memory that a device may yet touch.
    for table in (dispatcher.IN_USE, dispatcher.watches, KNOWN, LIVE):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    if lib.clc_forked:  # a driver's clean-up would wait for threads that stayed with the parent
        lib.clc_exit_without_drivers(0)
        return
    # In an interactive session, `last_exc` is only the last mistake that was typed.
    has_failed = hasattr(sys, "last_exc") and not hasattr(sys, "ps1")
    deadline = time.monotonic() + (_GRACE_SECONDS if has_failed else math.inf)
    try:
        _finish_all(deadline)
        with contextlib.suppress(TimeoutError):  # a callback may still set a user event
            soon = min(deadline, time.monotonic() + _GRACE_SECONDS)
            _until(lambda: not workers.callbacks.unfinished, soon)
        workers.callbacks.post(threading.Event().wait)  # later callbacks would race the shutdown
        for context in all_contexts():
            with _locked(context, deadline):
                while context.awaited_user_events:
                    context.awaited_user_events.pop().resolve(DEPENDENCY_FAILED)
        _finish_all(deadline)
        _until(lambda: not workers.slow_releases.unfinished, deadline)
    except TimeoutError:
        lib.clc_exit_without_drivers(0)
    except KeyboardInterrupt:
        print("clcommons: interrupted before the device had finished its work", file=sys.stderr)
        lib.clc_exit_without_drivers(_INTERRUPTED)
    # Python frees the state of every thread as it shuts down, which crashes one that is starting.
    with contextlib.suppress(TimeoutError):
        _until(lambda: not workers.starting, time.monotonic() + _GRACE_SECONDS)


def _until(condition: Callable[[], object], deadline: float) -> None:
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.001)


@contextlib.contextmanager
def _locked(context: ContextState, deadline: float) -> Iterator[None]:
    _until(lambda: context.lock.acquire(False), deadline)
    try:
        yield
    finally:
        context.lock.release()


def _finish_all(deadline: float) -> None:
    """Wait for every command that does not lie behind an unset user event."""
    for context in all_contexts():
        with _locked(context, deadline):  # a thread that is stuck in the driver may have the lock
            pass
        wait_for_host_steps(context, deadline)
        with _locked(context, deadline):
            queues = context.queues_at_work()
        for queue in queues:
            with contextlib.suppress(Error):  # a command that has failed has ended too
                with _locked(context, deadline):
                    if not queue.is_busy:
                        continue
                    mark = queue.mark()
                mark.wait_and_drop(max(deadline - time.monotonic(), 0))


def _disown_in_child() -> None:
    """Free the locks of threads that are gone, and make every verb raise."""
    core.Lock.__init__(hardware.lock)
    for context in all_contexts():
        core.Lock.__init__(context.lock)
        context.pool.idle, context.pinned_pool.idle = {}, {}
        for queue in context.queues:
            queue.refresh()


atexit.register(_settle_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_in_child)
