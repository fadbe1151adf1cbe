"""Leaving the process, by exit or by fork, while devices are at work."""

import atexit
import ctypes
import os
import time

from clcommons.errors import Error
from clcommons.raw import lib, loader
from clcommons.runtime import dispatcher, hardware, workers
from clcommons.runtime.lane import Lane
from clcommons.runtime.leaks import LIVE
from clcommons.runtime.resource import KNOWN
from clcommons.runtime.site import sites

# A driver that is compiling when exit() destroys its compiler takes the process down with it.
_GRACE_SECONDS = 2.0


def _settle_at_exit() -> None:
    # The interpreter would free these, and with them memory that a device may yet touch.
    for table in (dispatcher.IN_USE, dispatcher.watches, KNOWN, LIVE):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    if loader.forked:  # a driver's clean-up would wait for threads that stayed with the parent
        lib.clc_exit_without_drivers()
        return
    deadline = time.monotonic() + _GRACE_SECONDS
    lanes = [lane for site in sites() for lane in site.lanes]
    drained = [_has_drained(lane, deadline) for lane in lanes]
    while workers.reaper.unfinished and time.monotonic() < deadline:
        time.sleep(0.001)
    if workers.reaper.unfinished or not all(drained):
        lib.clc_exit_without_drivers()


def _has_drained(lane: Lane, deadline: float) -> bool:
    if not lane.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
        return False
    try:
        try:
            if lane.closed or not lane.busy:
                return True
            mark = lane.mark()
            lane.flush_for(mark)
        finally:
            lane.lock.release()
        mark.wait_and_drop(max(deadline - time.monotonic(), 0))
    except (Error, TimeoutError):
        return False
    return True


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
