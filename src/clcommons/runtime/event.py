"""Events: waiting for commands, and making commands wait."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Self, cast

from clcommons.checks import kind_of
from clcommons.enums import CommandType, ExecutionStatus
from clcommons.errors import Error, UnsupportedError
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData
from clcommons.runtime import dispatcher, workers
from clcommons.runtime.completion import DEPENDENCY_FAILED, Completion, Pending
from clcommons.runtime.context import Context, chosen_context
from clcommons.runtime.handle import KINDS, Fact, Handle
from clcommons.runtime.inhabitant import Inhabitant
from clcommons.runtime.query import HANDLE, UINT, ULONG, Query, Snapshot, enum_of, known
from clcommons.runtime.releasing import Hold
from clcommons.runtime.site import Site

if TYPE_CHECKING:
    from clcommons.runtime.queue import Queue

type WaitFor = "Event[Any] | Iterable[Event[Any]] | None"

_COMPLETE = ExecutionStatus.COMPLETE


class EventProfile(Snapshot):
    """When a command passed each stage, in nanoseconds of the device's clock."""

    _prefix = "CL_PROFILING_COMMAND_"
    _getter = lib.clGetEventProfilingInfo

    queued = Query(ULONG)
    submit = Query(ULONG)
    start = Query(ULONG)
    end = Query(ULONG)
    complete = Query(ULONG, (2, 0))

    @property
    def duration(self) -> int:
        """Nanoseconds from `start` to `end`."""
        return self.end - self.start


def profile_of(site: Site, first: CData, last: CData) -> EventProfile:
    """The times of a verb whose commands ran from `first`, if there were several, to `last`."""
    profile = EventProfile(site.version, last)
    if first is not None:
        early = EventProfile(site.version, first)._answers
        profile._answers |= {
            key: early[key] for key in early.keys() & {"queued", "submit", "start"}
        }
    return profile


def _status_of(event: "Event[Any]") -> ExecutionStatus | int:
    if event._resource.outcome == 0:
        return _COMPLETE
    with event._resource.lock:
        completion = event._live()
        completion.flush()
        return known(ExecutionStatus, completion.poll())


def _queue_of(event: "Event[Any]") -> Any:
    lane = event._resource.lane
    return lane and KINDS["cl_command_queue"]._wrap_resource(lane)


def _call_back(
    callback: Callable[[Any], object], original: "weakref.ref[Any]", stand_in: Any, hold: list[Hold]
) -> None:
    """Pass the user's own wrapper if it is still there. To hold it would bar its collection."""
    event, completion = original(), cast(Completion, hold[0].resource)
    if event is None or event._released:
        with completion.lock:
            try:
                event = stand_in._adopt(completion)
            except Error:  # the callback must still run, and `hold` keeps the event for it
                event = stand_in._borrow(completion, completion.site.lender)
    try:
        callback(event)
    finally:
        if event is stand_in:
            workers.run_or_warn(event.release)
        hold.clear()


class Event[T](Inhabitant[Completion]):
    """The progress of one command, as an `enqueue` verb returns it. Dropping it never waits.

    Examples:
        >>> with cl.wrap([1, 2, 3]) as buffer, buffer.enqueue_read() as event:
        ...     event.result()
        array([1, 2, 3])
    """

    __slots__ = ("_result",)
    _result: Any
    _c_type = "cl_event"
    _state_type = Completion
    _prefix = "CL_EVENT_"
    _getter = lib.clGetEventInfo

    context = Inhabitant._context_query()
    command_queue: "Query[Queue | None]" = Query(_queue_of)
    command_type: Query[CommandType] = Fact("_resource.kind")
    command_execution_status = Fact(_status_of)
    reference_count = Query(UINT)

    def __init__(self) -> None:
        raise TypeError("an Event comes from an enqueue verb; make a UserEvent to set yourself")

    @classmethod
    def _of(cls, completion: Completion, result: object = None) -> "Event[Any]":
        """Take over the hold that `Lane.submit` gave."""
        event = object.__new__(cls)._adopt(completion)
        event._result = result
        completion.holds -= 1
        return event

    def _sibling(self) -> Self:
        sibling = self._blank()
        sibling._result = getattr(self, "_result", None)
        return sibling

    @classmethod
    def _wrap_resource(cls, resource: Completion) -> Handle[Any]:
        return (UserEvent if resource.by_user else Event)._blank()._adopt(resource)

    @classmethod
    def _foreign_state(cls, handle: CData, site: Site) -> Completion:
        kind = enum_of(CommandType).ask(cls._getter, handle, lib.CL_EVENT_COMMAND_TYPE)
        if kind is CommandType.USER:
            return Pending(site, None, kind, handle)
        queue = HANDLE.ask(cls._getter, handle, lib.CL_EVENT_COMMAND_QUEUE)
        if lib.clc_spin(handle, 0) > 0:  # the queue of a finished command may be gone
            lib.clFlush(ffi.cast("cl_command_queue", queue))
        completion = Completion(handle, site, None)
        completion.kind = kind
        return completion

    @property
    def status(self) -> ExecutionStatus | int:
        """How far the command has come. A negative number is the code of its failure."""
        return self.command_execution_status

    @property
    def profile(self) -> EventProfile:
        """The command's times, after waiting for it. Its queue must have `profiling=True`."""
        self.wait()
        with self._resource.lock:
            done = self._live()
            profile = profile_of(done.site, done.first, done.last or done.handle)
        if "end" not in profile.info() or (done.lane and not done.lane.is_timed):
            raise UnsupportedError(
                "this event has no times: it must be a command's, on a queue with profiling=True",
                lib.CL_PROFILING_INFO_NOT_AVAILABLE,
                "clGetEventProfilingInfo",
            )
        return profile

    def wait(self, timeout: float | None = None) -> None:
        """Wait. Raise `Error` if the command failed, or `TimeoutError` after `timeout` seconds."""
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be 0 or more seconds, not {timeout}")
        with self._resource.lock:
            completion = self._live()
            completion.flush()
            completion.hold()
        completion.wait_and_drop(math.inf if timeout is None else float(timeout))

    def result(self, timeout: float | None = None) -> T:
        """Wait, and return what the plain verb would have: a read's array, or else `None`."""
        self.wait(timeout)
        return cast(T, getattr(self, "_result", None))

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Call `callback(event)` when the command has ended, well or badly.

        All callbacks run on one thread of the library's. For an event that has already ended, it
        runs at once in the caller's.
        """
        if not callable(callback):
            raise TypeError(f"callback must be callable, not {type(callback).__name__}")
        with self._resource.lock:
            completion = self._live()
            if completion.poll() > 0:
                task = functools.partial(
                    _call_back, callback, weakref.ref(self), self._sibling(), [Hold(completion)]
                )
                dispatcher.watch(completion, functools.partial(workers.callbacks.post, task))
                return
        callback(self)

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()

        def settle() -> None:
            if not ended.cancelled():
                ended.set_result(None)

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(settle)

        with self._resource.lock:
            completion = self._live()
            if is_running := completion.poll() > 0:
                dispatcher.watch(completion, wake)
        if is_running:
            yield from ended
        return self.result()

    def _describe(self) -> str:
        status, kind = self.status, self._resource.kind
        state = status.name.lower() if isinstance(status, ExecutionStatus) else f"failed ({status})"
        return f"{getattr(kind, 'name', str(kind)).lower()}, {state}"


class UserEvent(Event[None]):
    """An event that the host sets. Commands that wait for it fail if it fails or is released unset.

    Examples:
        >>> with cl.UserEvent() as gate, cl.Buffer(2, np.int32) as buffer:
        ...     buffer.fill(7, wait_for=gate)
        ...     gate.complete()
        ...     buffer.read()
        array([7, 7], dtype=int32)
    """

    __slots__ = ()

    def __init__(self, context: Context | None = None) -> None:
        self._begin()
        context = chosen_context(context)
        with context._resource.lock:
            self._adopt(Pending(context._live(), None, CommandType.USER))

    def complete(self) -> None:
        """Let the commands that wait for this event run."""
        self._resolve(lib.CL_COMPLETE)

    def fail(self, code: int = DEPENDENCY_FAILED) -> None:
        """Fail this event with a negative `code`, and with it the commands that wait for it."""
        if not isinstance(code, int) or not -(2**31) <= code < 0:
            raise ValueError(f"code must be a negative 32-bit integer, not {code!r}")
        self._resolve(int(code))

    def _resolve(self, status: int) -> None:
        with self._resource.lock:
            pending = self._live()
            assert isinstance(pending, Pending)
            if pending.poll() <= 0:
                raise Error(
                    "this UserEvent has already been set",
                    lib.CL_INVALID_OPERATION,
                    "clSetUserEventStatus",
                )
            pending.resolve(status)


def event_list(wait_for: WaitFor) -> list[Event[Any]]:
    """What `wait_for=` means. Call it outside the lock, as it may run a user's generator."""
    if wait_for is None or (type(wait_for) is tuple and not wait_for):
        return []
    events = list(wait_for) if hasattr(wait_for, "__iter__") else [wait_for]
    for event in events:
        if not isinstance(event, Event):
            raise TypeError(f"wait_for takes events, not {kind_of(event)}")
    return events
