"""The state behind an event: polling it, waiting for it, and ending it from the host."""

import _thread
import functools
import math
import sys
import time
from collections.abc import Callable
from typing import Any, override

from clcommons.enums import CommandType
from clcommons.errors import Error, OutOfBoundsError, check, error_for
from clcommons.execution import dispatcher
from clcommons.execution.context_state import ContextResource, ContextState
from clcommons.objects import workers
from clcommons.objects.interrupts import uninterrupted
from clcommons.objects.query import UINT
from clcommons.raw import core, ffi, lib
from clcommons.raw.calls import NULL, CData, address_of, create

DEPENDENCY_FAILED: int = lib.CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST

# Python sees Ctrl-C only between calls into C.
_SLICE_SECONDS = 0.025

type Listener = Callable[[], object]


def as_event(address: int) -> CData:
    return ffi.cast("cl_event", address)


def do_nothing() -> None:
    pass


class EventState(ContextResource):
    """The end of a command. Call every method but `wait_and_drop` under the lock.

    Attributes:
        address: The driver's event, or 0 while the command has not reached the driver.
        first: The event of the first step, if there were several and they are timed, or else 0.
        outcome: 0 or a negative code, once that is known.
        ends_queue: The position up to which its queue's commands have ended when it has.
    """

    __slots__ = (
        "ends_queue", "first", "is_armed", "kind", "listeners", "outcome", "queue", "token",
    )  # fmt: skip
    retain_call = lib.clRetainEvent
    release_call = lib.clReleaseEvent

    def __init__(self, handle: CData, context: ContextState, queue: Any, kind: CommandType) -> None:
        super().__init__(handle, context, queue)
        self.queue = queue
        self.kind = kind
        self.outcome: int | None = None
        self.first = self.ends_queue = self.token = 0
        self.listeners: dict[Listener, None] | None = None  # `None` unless it is being watched
        self.is_armed = False

    @property  # most events are made in C, and never need a CFFI handle
    def handle(self) -> CData:
        return as_event(self.address)

    @handle.setter
    def handle(self, handle: CData) -> None:
        self.address = address_of(handle)

    def flush(self) -> None:
        if self.outcome is None and self.queue is not None:
            self.queue.flush()

    def poll(self) -> int:
        """The execution status."""
        if self.outcome is not None:
            return self.outcome
        status: int = lib.clc_spin(self.address, 0)
        if status <= 0:
            self.conclude(status)
        return status

    def conclude(self, status: int) -> None:
        core.conclude(self, status)
        if status and self.queue is not None and not self.queue.is_busy:
            self.queue.forget_order()  # or later commands would wait for this one, and fail too

    def is_issuable(self) -> bool:
        """Whether the driver may be given it as a dependency: it is a command's, and is sound."""
        if self.exported:
            self.poll()
        return bool(self.address) if self.outcome is None else not self.outcome

    def watch(self, listener: Listener = do_nothing) -> None:
        """Hold it until it ends, well or badly, and then call `listener` under the lock."""
        if self.listeners is None:
            self.hold()
            self.listeners, self.token = {}, self.token or next(dispatcher.tokens)
        self.listeners[listener] = None
        is_urgent = self.context.quirks.is_discrete and listener is not do_nothing
        dispatcher.watch(self.token, self._examine, is_urgent)
        self.arm()

    def unwatch(self, listener: Listener) -> None:
        if self.listeners is not None and self.listeners.pop(listener, True) is None:  # noqa: SIM102
            if not self.listeners:
                self._stop_watching()

    def arm(self) -> None:
        """See that the dispatcher hears of the end. If this fails, its polling finds out."""
        if self.poll() <= 0:
            lib.clc_notify(self.token)
        elif self.address and not self.is_armed:
            self.is_armed = True
            if self.queue is not None:
                lib.clFlush(self.queue.handle)
            lib.clc_notify_on_completion(self.address, self.token)

    def _examine(self) -> None:
        with self.lock:
            if self.listeners is None:
                return
            if self.poll() > 0:
                workers.run_or_warn(self.flush)  # in case the first flush failed
                return
            try:
                for listener in list(self.listeners):
                    workers.run_or_warn(listener)
            finally:
                self._stop_watching()

    def _stop_watching(self) -> None:
        self.listeners = None
        workers.run_or_warn(self.drop)
        if self.listeners is None:  # the last drop watches an event whose host memory is in use
            del dispatcher.watches[self.token]

    def wait_and_drop(self, timeout: float = math.inf) -> None:
        """Wait outside the lock, give up one hold, and raise if the command failed."""
        status = self.outcome
        try:
            if status is None:
                status = self._wait(timeout)
        finally:
            with self.lock:
                if self.outcome is None and status is not None:
                    self.conclude(status)
                self.drop()
        if status:
            raise self._error(self.outcome or status)

    def _error(self, status: int) -> Error:
        name = getattr(self.kind, "name", "foreign").lower()
        subject = "the user event" if self.kind is CommandType.USER else f"the {name} command"
        return error_for(status, "clWaitForEvents", subject)

    def _wait(self, timeout: float) -> int:
        with self.lock:
            self.flush()
        spin = self.context.spin_seconds
        status: int = lib.clc_spin(self.address, min(spin, timeout))
        began, is_first = time.monotonic() - spin, True
        while status > 0:
            nap = dispatcher.nap(began) if self.context.quirks.is_discrete else math.inf
            status = lib.clc_sleep(self.address, is_first, min(nap, _next_slice(began + timeout)))
            is_first = False
        return status

    @override
    def retire(self) -> None:
        if self.outcome is None and self in dispatcher.IN_USE and self.poll() > 0:
            self.watch()
        else:
            self.destroy()

    @override
    def destroy(self) -> None:
        if self.exported:
            self.forget()
        for event in filter(None, [self.handle, as_event(self.first)]):
            # Most events go in the middle of some other verb, which this must not abort.
            if status := lib.clReleaseEvent(event):
                workers.warn(error_for(status, "clReleaseEvent"))


core.register(EventState=EventState)


class Failure:
    """The failure of plain verbs, which have no event to report it. It is raised once.

    Attributes:
        overrun: What `check_bounds` found, if that was the cause.
    """

    is_raised = False

    def __init__(self, overrun: str = "") -> None:
        self.overrun = overrun

    def raise_once(self, subject: str) -> None:
        if not self.is_raised:
            self.is_raised = True
            if self.overrun:
                raise OutOfBoundsError(self.overrun)
            raise error_for(DEPENDENCY_FAILED, "clFinish", subject)


class PendingEvent(EventState):
    """An event that the driver has no command for yet, or ever. Its handle is a user event's.

    Drivers hang, crash or run the command anyway when a dependency fails, so they are never shown
    one that might. A command that waits for a `PendingEvent` is deferred.

    Attributes:
        dependents: What to call when its command reaches the driver, or when the host ends it.
        failure: Why its command was not issued.
    """

    failure: Failure | None = None
    _user_event: CData
    _issued: EventState | None = None
    _unshared_count = 1  # the driver's count with one reference of ours, and nobody else's

    def __init__(
        self, context: ContextState, queue: Any, kind: CommandType, foreign: CData = NULL
    ) -> None:
        super().__init__(foreign, context, queue, kind)
        self.address = 0
        self.is_user_event = kind is CommandType.USER
        self.dependents: dict[Listener, None] = {}
        if self.is_user_event:
            self.release_hook = PendingEvent._fail_if_abandoned

    @property
    def handle(self) -> CData:
        """Made only when asked for, since NVIDIA's driver crawls with a thousand user events."""
        if not self._user_event:
            self._user_event = create(lib.clCreateUserEvent, self.context.handle)
            if self.outcome is not None:
                self._set(self.outcome)
        return self._user_event

    @handle.setter
    def handle(self, handle: CData) -> None:
        self._user_event = handle

    def add_dependent(self, dependent: Listener) -> None:
        self.dependents[dependent] = None
        if self.is_user_event:
            self.context.awaited_user_events.add(self)
            if self.exported:  # it can be set through its handle
                self.watch()

    def start(self, issued: EventState) -> None:
        """The command has reached the driver. This takes over the hold on its event."""
        self._issued, self.address = issued, issued.address
        self._announce()
        if self.exported:
            self.watch()

    @property
    def issued(self) -> EventState:
        """The state that has the driver's events for the command, if it was issued."""
        return self._issued or self

    @uninterrupted
    def resolve(self, status: int) -> None:
        """End it from the host."""
        try:
            check(self._set(status), "clSetUserEventStatus")
        finally:
            self._settle(status)

    def _set(self, status: int) -> int:
        """Try twice: NVIDIA's driver hangs in the release of a context with an unset user event."""
        attempt = functools.partial(lib.clSetUserEventStatus, self._user_event, status)
        return int(bool(self._user_event) and attempt() and attempt())

    @override
    def _error(self, status: int) -> Error:
        overrun = self.failure and self.failure.overrun
        return OutOfBoundsError(overrun) if overrun else super()._error(status)

    @override
    def conclude(self, status: int) -> None:
        self.outcome = status
        if self._issued is not None:
            self._issued.conclude(status)
        self._set(status)

    @uninterrupted
    def _settle(self, status: int) -> None:
        self.outcome = status
        self.context.awaited_user_events.discard(self)
        self._announce()

    def _announce(self) -> None:
        dependents, self.dependents = self.dependents, {}
        if self.listeners is not None:
            self.arm()
        for dependent in dependents:
            dependent()

    @override
    def poll(self) -> int:
        if self.address or self.outcome is not None:
            return super().poll()
        if not self.is_user_event:
            return int(lib.CL_QUEUED)
        if self.exported and (status := lib.clc_spin(address_of(self.handle), 0)) <= 0:
            self._settle(status)
            return int(status)
        return int(lib.CL_SUBMITTED)

    @override
    def arm(self) -> None:
        if self.is_user_event and self.exported and not self.is_armed:
            self.is_armed = True
            lib.clc_notify_on_completion(address_of(self.handle), self.token)
        super().arm()

    @override
    def _wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        signal = _thread.allocate_lock()
        signal.acquire()
        try:
            while True:
                with self.lock:
                    if (status := self.poll()) <= 0:
                        return status
                    if self.address:
                        break
                    self.dependents[signal.release] = None
                if self.lock.depth() or sys.is_finalizing():
                    raise Error("a finaliser cannot wait for this event, which needs other threads")
                check(lib.CLC_FORKED if lib.clc_forked else 0, "clWaitForEvents")
                signal.acquire(timeout=_next_slice(deadline))
        finally:
            with self.lock:
                self.dependents.pop(signal.release, None)
        return super()._wait(max(deadline - time.monotonic(), 0))

    @override
    def export(self) -> None:
        if not self.exported and self.owners:
            self._unshared_count = self._count() - self.owners + 1
        super().export()
        if self.outcome is None and (self.address or self in self.context.awaited_user_events):
            self.watch()

    def _count(self) -> int:
        return UINT.ask(lib.clGetEventInfo, self.handle, lib.CL_EVENT_REFERENCE_COUNT)

    def _fail_if_abandoned(self, owner: int, is_collected: bool) -> None:
        """What waits for a user event that nobody can set any more would wait for ever."""
        if self.owners or self.outcome is not None:
            return
        if not self.exported or (self._count() <= self._unshared_count and self.poll() > 0):
            self.resolve(DEPENDENCY_FAILED)

    @override
    def destroy(self) -> None:
        if self.outcome is None and not self.exported:
            self._set(lib.CL_COMPLETE)
        if self._user_event:
            super().destroy()
        if self._issued is not None:
            self._issued.drop()


def _next_slice(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError("the event did not complete in time")
    return min(left, _SLICE_SECONDS)
