"""The state behind an event: polling it, waiting for it, and settling it from the host."""

import _thread
import functools
import math
import sys
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from clcommons.enums import CommandType
from clcommons.errors import Error, check, error_for
from clcommons.raw import lib, loader
from clcommons.raw.calls import CData, call, create
from clcommons.runtime import dispatcher, workers
from clcommons.runtime.interrupts import uninterrupted
from clcommons.runtime.query import UINT
from clcommons.runtime.resource import Resource

if TYPE_CHECKING:
    from clcommons.runtime.lane import Lane
    from clcommons.runtime.site import Site

DEPENDENCY_FAILED: int = lib.CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST

# Python sees Ctrl-C only between calls into C.
_SLICE_SECONDS = 0.025


class Completion(Resource):
    """The end of a command. A verb may take several: `first` and `last` are their events."""

    __slots__ = ("__dict__", "lane", "last", "site")
    retain_call = lib.clRetainEvent
    release_call = lib.clReleaseEvent

    # Most events never change these, so they are not set one by one.
    outcome: int | None = None  # 0 or a negative code, once it is known
    kind = CommandType.NDRANGE_KERNEL
    first: CData = None
    by_user = False
    gates: "Iterable[Completion]" = ()  # the user events that its command lies behind

    def __init__(self, handle: CData, site: "Site", lane: "Lane | None") -> None:
        self.handle = self.last = handle
        self.parent = site if lane is None else lane
        self.site = site
        self.lane = lane
        self.lock = site.lock
        self.owners = self.holds = 0
        self.exported = self.kept = False

    def flush(self) -> None:
        if self.outcome is None and self.lane is not None:
            self.lane.flush()

    def poll(self) -> int:
        """The execution status. Call it under the lock."""
        if self.outcome is not None:
            return self.outcome
        status: int = lib.clc_spin(self.last, 0)
        if status <= 0:
            self._conclude(status)
        return status

    def _conclude(self, status: int) -> None:
        self.outcome = status
        dispatcher.IN_USE.pop(self, None)
        if self.lane is not None and self.lane.busy is self.last:
            self.lane.note_idle()

    def arm(self, token: int) -> None:
        """See that the dispatcher gets `token` at the end. If this fails, its sweep finds out."""
        if self.outcome is None and self.lane is not None:
            lib.clFlush(self.lane.handle)
        if self.poll() > 0:
            lib.clc_notify_on_completion(self.last, token)
        else:
            lib.clc_notify(token)

    def wait_and_drop(self, timeout: float = math.inf) -> None:
        """Wait outside the lock, give up one hold, and raise if the command failed."""
        status = self.outcome
        try:
            if status is None:
                status = self._wait(timeout)
        finally:
            with self.lock:
                if self.outcome is None and status is not None:
                    self._conclude(status)
                self.drop()
        if status:
            raise self.failure()

    def _wait(self, timeout: float) -> int:
        spin = self.site.spin_seconds
        status: int = lib.clc_spin(self.last, spin if spin < timeout else timeout)
        if status > 0:
            began, first_time = time.monotonic() - spin, True
            while status > 0:
                nap = dispatcher.nap(began) if self.site.discrete else math.inf
                status = lib.clc_sleep(
                    self.last, first_time, min(nap, _next_slice(began + timeout))
                )
                first_time = False
        return status

    def duplicate(self) -> "Completion":
        """Another state over the same events, with references of its own."""
        twin = Completion(self.last, self.site, self.lane)
        call(lib.clRetainEvent, self.last)
        if self.first is not None and not lib.clRetainEvent(self.first):
            twin.first = self.first
        return twin

    def failure(self) -> Error:
        name = "user event" if self.by_user else f"{self.kind.name.lower()} command"
        return error_for(self.outcome or 0, "clWaitForEvents", f"the {name}")

    def retire(self) -> None:
        if self.outcome is None and self in dispatcher.IN_USE and self.poll() > 0:
            dispatcher.watch(self)
        else:
            self.destroy()

    def destroy(self) -> None:
        if self.exported:
            self.forget()
        is_single = self.first is None and self.last is self.handle
        for event in (self.handle,) if is_single else {self.handle, self.first, self.last} - {None}:
            # Most events go in the middle of some other verb, which this must not abort.
            if status := lib.clReleaseEvent(event):
                workers.warn(error_for(status, "clReleaseEvent"))


class Pending(Completion):
    """An event that the driver has no command for yet, or ever: a user event stands in for it.

    Drivers hang, crash or run the command anyway when a dependency fails, so they are never shown
    one that might. A command behind a `Pending` waits in its lane's backlog.
    """

    _watched = False
    _unshared_count = 1  # the driver's count with one reference of ours, and nobody else's

    def __init__(
        self, site: "Site", lane: "Lane | None", kind: CommandType, foreign: CData = None
    ) -> None:
        super().__init__(foreign or create(lib.clCreateUserEvent, site.handle), site, lane)
        self.last = None
        self.kind = kind
        self.by_user = kind is CommandType.USER
        self._listeners: list[Callable[[], object]] = []

    def start(self, issued: Completion) -> None:
        """The command has reached the driver. Take over the events of `issued`."""
        self.first, self.last = issued.first, issued.last
        if (kept := dispatcher.IN_USE.pop(issued, None)) is not None:
            dispatcher.IN_USE[self] = kept
        self._announce()
        if self.exported:
            dispatcher.watch(self)

    @uninterrupted
    def resolve(self, status: int) -> None:
        """End it from the host."""
        try:
            check(self._set(status), "clSetUserEventStatus")
        finally:
            self._settled(status)

    def _set(self, status: int) -> int:
        """Try twice: NVIDIA's driver hangs in the release of a context with an unset user event."""
        attempt = functools.partial(lib.clSetUserEventStatus, self.handle, status)
        return int(attempt() and attempt())

    def _conclude(self, status: int) -> None:
        super()._conclude(status)
        self._set(status)  # only an exported stand-in is ever looked at

    def _settled(self, status: int) -> None:
        self.outcome = status
        dispatcher.IN_USE.pop(self, None)
        self._announce()
        self.site.advance()

    def _announce(self) -> None:
        listeners, self._listeners = self._listeners, []
        for listener in listeners:
            listener()

    def poll(self) -> int:
        if self.last is not None or self.outcome is not None:
            return super().poll()
        if not self.by_user:
            return int(lib.CL_QUEUED)
        if self.exported and (status := lib.clc_spin(self.handle, 0)) <= 0:
            self._settled(status)
            return int(status)
        return int(lib.CL_SUBMITTED)

    def arm(self, token: int) -> None:
        if self.last is not None or self.outcome is not None:
            super().arm(token)
            return
        self._listeners.append(lambda: self.arm(token))
        if self.exported and self.by_user:
            lib.clc_notify_on_completion(self.handle, token)

    def gate(self) -> None:
        """A command waits for this, so notice if it is set through its handle."""
        if self.by_user and not self._watched:
            self._watched = True
            dispatcher.watch(self)

    def _wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        signal = _thread.allocate_lock()
        signal.acquire()
        with self.lock:
            self._listeners.append(signal.release)
        try:
            while True:
                with self.lock:
                    if (status := self.poll()) <= 0:
                        return status
                    if self.last is not None:
                        self.flush()
                        break
                if self.lock._is_owned() or sys.is_finalizing():
                    raise Error("a finaliser cannot wait for this event, which needs other threads")
                check(lib.CLC_FORKED if loader.forked else 0, "clWaitForEvents")
                signal.acquire(timeout=_next_slice(deadline))
        finally:
            with self.lock:
                if signal.release in self._listeners:
                    self._listeners.remove(signal.release)
        return super()._wait(max(deadline - time.monotonic(), 0))

    def export(self) -> None:
        if not self.exported:
            if self.last is not None:
                dispatcher.watch(self)
            if self.owners:
                self._unshared_count = self._count() - self.owners + 1
        super().export()

    def _count(self) -> int:
        return UINT.ask(lib.clGetEventInfo, self.handle, lib.CL_EVENT_REFERENCE_COUNT)

    def _is_left_to_us(self) -> bool:
        """Whether it is unset, and no other holder of its handle could set it."""
        if self.outcome is not None:
            return False
        return not self.exported or (self._count() <= self._unshared_count and self.poll() > 0)

    def abandon(self) -> None:
        # Nobody can complete it now, and what waits for it would wait for ever.
        if self.by_user and self._is_left_to_us():
            self.resolve(DEPENDENCY_FAILED)

    def destroy(self) -> None:
        if self.outcome is None and not self.exported:
            self._set(lib.CL_COMPLETE)
        super().destroy()


def _next_slice(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError("the event did not complete in time")
    return min(left, _SLICE_SECONDS)
