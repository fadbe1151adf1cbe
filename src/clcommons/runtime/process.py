"""Leaving the process, by exit or by fork, while devices are at work."""

import atexit
import contextlib
import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Iterator

from clcommons.errors import Error
from clcommons.raw import lib, loader
from clcommons.runtime import dispatcher, hardware, workers
from clcommons.runtime.completion import DEPENDENCY_FAILED
from clcommons.runtime.leaks import LIVE
from clcommons.runtime.resource import KNOWN
from clcommons.runtime.site import Site, sites

# How long exit waits after an error or Ctrl-C, and how long it waits for users' callbacks.
_GRACE_SECONDS = 2.0
_INTERRUPTED = 130  # the status that shells give a program ended by Ctrl-C


def _settle_at_exit() -> None:
    # The interpreter would free these, and with them memory that a device may yet touch.
    for table in (dispatcher.IN_USE, dispatcher.watches, KNOWN, LIVE):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    if loader.forked:  # a driver's clean-up would wait for threads that stayed with the parent
        lib.clc_exit_without_drivers(0)
        return
    # In an interactive session, `last_exc` is only the last mistake that was typed.
    has_failed = hasattr(sys, "last_exc") and not hasattr(sys, "ps1")
    deadline = time.monotonic() + (_GRACE_SECONDS if has_failed else math.inf)
    try:
        _finish_all(deadline)
        with contextlib.suppress(TimeoutError):  # a callback may still set a user event
            _until_idle(workers.callbacks, min(deadline, time.monotonic() + _GRACE_SECONDS))
        workers.callbacks.post(threading.Event().wait)  # later callbacks would race the shutdown
        for site in sites():
            with _locked(site, deadline):
                for gate in {gate for lane in site.lanes for gate in lane.backlog.gates()}:
                    gate.resolve(DEPENDENCY_FAILED)  # type: ignore[attr-defined]
        _finish_all(deadline)
        _until_idle(workers.reaper, deadline)
    except TimeoutError:
        lib.clc_exit_without_drivers(0)
    except KeyboardInterrupt:
        print("clcommons: interrupted before the device had finished its work", file=sys.stderr)
        lib.clc_exit_without_drivers(_INTERRUPTED)


def _until_idle(worker: workers.Worker, deadline: float) -> None:
    while worker.unfinished:
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.001)


@contextlib.contextmanager
def _locked(site: Site, deadline: float) -> Iterator[None]:
    if not site.lock.acquire(timeout=min(max(deadline - time.monotonic(), 0), 1e6)):
        raise TimeoutError
    try:
        yield
    finally:
        site.lock.release()


def _finish_all(deadline: float) -> None:
    """Wait for every command that does not lie behind an unset user event."""
    for lane in [lane for site in sites() for lane in site.lanes]:
        with contextlib.suppress(Error):  # a command that has failed has ended too
            with _locked(lane.site, deadline):
                if lane.closed or not lane.busy:
                    continue
                mark = lane.mark()
                lane.flush_for(mark)
            mark.wait_and_drop(max(deadline - time.monotonic(), 0))


def _disown_in_child() -> None:
    """Free the locks of threads that are gone, and make every verb reach the dead table."""
    hardware.lock._at_fork_reinit()  # type: ignore[attr-defined]
    for site in sites():
        site.lock._at_fork_reinit()
        site.pool.idle, site.pinned_pool.idle = {}, {}
        for lane in site.lanes:
            lane.refresh()


atexit.register(_settle_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_in_child)
