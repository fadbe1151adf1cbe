"""The state behind a queue. Every command reaches the driver through a lane."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from clcommons.enums import CommandType, QueueProperties
from clcommons.errors import OUT_OF_MEMORY, Error, ReleasedError, UnsupportedError, error_for
from clcommons.raw import ffi, lib, loader
from clcommons.raw.calls import NULL, CData, CFunction, address_of, call, create
from clcommons.runtime import dispatcher, workers
from clcommons.runtime.backlog import Backlog, gates_of, is_issuable
from clcommons.runtime.completion import DEPENDENCY_FAILED, Completion
from clcommons.runtime.ordering import FOLLOWS, PLAIN, Ordering
from clcommons.runtime.platform import INTEL_CPU
from clcommons.runtime.resource import KNOWN, Resource, each

if TYPE_CHECKING:
    from clcommons.runtime.site import Site

type Step = tuple[CFunction, tuple[Any, ...]]
"""A clEnqueue function, and its arguments between the queue and the wait list."""

type Label = tuple[CommandType, str | int]
"""What a command is, with its kernel's name or its size in bytes."""

MARKER: list[Step] = [(lib.clEnqueueMarkerWithWaitList, ())]
BARRIER: list[Step] = [(lib.clEnqueueBarrierWithWaitList, ())]
MARKER_LABEL: Label = (CommandType.MARKER, 0)

# What `submit` returns: nothing, an event, or an event until which the steps' host memory is kept.
NO_EVENT, EVENT, HOST_EVENT = range(3)

observers: list[Callable[[Completion, Label], object]] = []
"""While there are any, each is shown the timed events of every command, and may duplicate them."""


type Access = tuple[Resource, int, int, bool]
"""What a command uses: a resource, a range of its bytes, and whether it writes them."""


def make_queue(site: "Site", device: CData, properties: int, size: int | None = None) -> CData:
    if site.version < (2, 0):
        return create(lib.clCreateCommandQueue, site.handle, device, properties)
    listed = [lib.CL_QUEUE_PROPERTIES, properties, *([lib.CL_QUEUE_SIZE, size] if size else ()), 0]
    return create(lib.clCreateCommandQueueWithProperties, site.handle, device, listed)


def refuse_gates(waits: list[Completion], *lanes: "Lane") -> None:
    if gates_of(waits) or any(lane.backlog.gates() for lane in lanes):
        raise UnsupportedError(
            "PyOpenCL shares a queue here, and its commands would overtake one that waits for an "
            "unset UserEvent; set the event first"
        )


class Lane(Resource):
    """A queue. All methods but `wait_for` and `finish` are called under the lock.

    `busy` is false when all our commands have ended. Otherwise it is true, or the event whose end
    will make it false. While it `is_clear`, commands may go straight to the queue, at `address`.
    `direct` is that address if it is also in-order, so that they need no wait list.
    One that `is_shared` takes another library's commands too, and so holds back none of ours.
    """

    __slots__ = (
        "_timed", "address", "backlog", "busy", "closed", "device", "direct", "has_timers",
        "in_order", "is_clear", "is_on_device", "is_shared", "locking", "ordering", "properties",
        "site",
    )  # fmt: skip
    retain_call = lib.clRetainCommandQueue
    release_call = lib.clReleaseCommandQueue

    def __init__(self, handle: CData, site: "Site", device: CData, properties: int) -> None:
        super().__init__(handle, site)
        self.site = site
        self.device = device
        self.address = address_of(handle)
        self.locking = self.lock.acquire, self.lock.release  # for the C launch
        self.properties = QueueProperties(properties)
        self.in_order = QueueProperties.OUT_OF_ORDER_EXEC_MODE_ENABLE not in self.properties
        self.is_on_device = QueueProperties.ON_DEVICE in self.properties
        self.has_timers = QueueProperties.PROFILING_ENABLE in self.properties
        self.busy: Any = False
        self.closed = self.is_shared = False
        self.ordering = None if self.in_order else Ordering(handle)
        self.backlog = Backlog(self)
        self._timed: CData = None
        self.refresh()
        site.lanes.append(self)
        KNOWN[handle] = self

    def refresh(self) -> None:
        backlog = self.backlog
        is_usable = not (self.closed or loader.forked or self.is_on_device)
        self.is_clear = is_usable and not (observers or backlog.commands or backlog.lost_plain_verb)
        self.direct = self.address if self.is_clear and self.in_order else None

    @property
    def is_timed(self) -> bool:
        return bool(observers) or self.has_timers

    def admit(self, events: Any) -> list[Completion]:
        """Check that a user's command may go here, and give the states of its wait list."""
        if not self.is_clear:
            if loader.forked:
                raise error_for(lib.CLC_FORKED, "fork", "a command")
            if self.closed:
                raise ReleasedError("the Queue has been released")
            if self.is_on_device:
                raise ValueError("an on-device queue takes commands from kernels, not the host")
            if self.backlog.lost_plain_verb:
                self._clear_failure()
                raise error_for(DEPENDENCY_FAILED, "clFinish", "an earlier command of this queue")
        return [event._within(self.site, "wait_for") for event in events] if events else []

    def _clear_failure(self) -> None:
        self.backlog.lost_plain_verb = False
        self.refresh()

    def submit(
        self,
        steps: Sequence[Step],
        accesses: Sequence[Access],
        waits: list[Completion],
        order: int,
        event: int,
        label: Label,
    ) -> Any:
        """Enqueue a verb's steps, now or when they may go. An event comes back with one hold."""
        marks: list[Completion] = []
        guests: list[Lane] = []
        completion: Completion | None = None
        try:
            is_plain = order == PLAIN
            for operand, start, stop, writes in accesses:
                for other in operand.claim(self, start, stop, writes, is_plain):
                    if other is self:
                        order |= FOLLOWS
                    else:
                        marks.append(other.mark())
                if operand.mirror is not None:
                    steps = operand.mirrored(steps, start, stop, writes)
                if operand.guests:
                    guests += [g for g in operand.guests if g is not self and g not in guests]
            for guest in guests:
                marks.append(guest.mark())
            waits = waits + marks if marks else waits
            if self.backlog.commands or (waits and not all(map(is_issuable, waits))):
                if guests or self.is_shared:
                    refuse_gates(waits, self)
                completion = self.backlog.add(steps, accesses, waits, order, event, label)
            elif completion := self.issue(steps, waits, order, event, label):
                completion.hold()
            if guests:
                marks.append(self.mark())
                for guest in guests:
                    guest.submit(BARRIER, (), marks[-1:], PLAIN, NO_EVENT, MARKER_LABEL)
        except BaseException:
            for access in accesses:
                access[0].unclaim(self)
            marks += [completion] if completion else []
            raise
        finally:
            if marks:
                each(Completion.drop, marks)
        return completion

    def wait_list(self, waits: list[Completion]) -> list[CData]:
        """The events that this queue would not otherwise follow, flushed."""
        events = []
        for wait in waits:
            if wait.lane is not self:
                wait.flush()
            elif self.in_order:
                continue
            if wait.outcome is None:
                events.append(wait.last)
        return events

    def issue(
        self, steps: Sequence[Step], waits: list[Completion], order: int, event: int, label: Label
    ) -> Completion | None:
        """Hand steps to the driver. The event that comes back has no hold."""
        events = self.wait_list(waits) if waits else ()
        watching = observers.copy() if observers and label[1] else ()  # threads may change them
        self.busy, ordering = True, self.ordering
        needs_event = event or ordering is not None
        if ordering is not None:
            events = [*events, *ordering.before(order, self.exported)]
        try:
            if watching:
                completion = self._issue_timed(steps, events)
            elif len(steps) == 1:
                last = self._run(self.handle, steps[0], events, needs_event)
                completion = Completion(last, self.site, self) if needs_event else None
            else:
                completion = self._issue_all(self.handle, steps, events, needs_event)
            if completion is None:
                return None
            if event == HOST_EVENT:
                dispatcher.IN_USE[completion] = steps
        except BaseException:
            if event == HOST_EVENT:
                self.linger(steps)
            raise
        completion.kind = label[0]
        if ordering is not None:
            ordering.after(order, completion.last)
        if (self.in_order or order & FOLLOWS) and not self.backlog.commands:
            self.busy = completion.last
        for observer in watching:
            observer(completion, label)
        if not event:
            completion.destroy()
            return None
        return completion

    def note_idle(self) -> None:
        """All our commands here have ended."""
        self.busy = False
        if self.ordering is not None:
            self.ordering.clear()

    def _run(self, queue: CData, step: Step, events: Sequence[CData], event: int) -> CData:
        function, arguments = step
        made = ffi.new("cl_event *") if event else NULL
        status = function(queue, *arguments, len(events), events or NULL, made)
        if status in OUT_OF_MEMORY:  # some drivers allocate at the first use
            self.site.make_room()
            status = function(queue, *arguments, len(events), events or NULL, made)
        if status:
            raise error_for(status, function.__name__.removeprefix("quick_"))
        return made[0] if event else None

    def run_now(self, steps: Sequence[Step]) -> None:
        """Run steps on a lane that is idle, and leave it idle."""
        try:
            for step in steps:
                self._run(self.handle, step, (), NO_EVENT)
        finally:  # even a blocking write may return once the driver has its own copy of the data
            if status := lib.clFinish(self.handle):
                lib.clFinish(self.handle)  # the steps must be out of the host's memory
                raise error_for(status, "clFinish")

    def run_within(self, seconds: float, steps: Sequence[Step]) -> bool:
        """Add steps to an in-order lane, and tell whether all its work ended well in `seconds`."""
        self.busy = True
        for step in steps[:-1]:
            self._run(self.handle, step, (), NO_EVENT)
        event = self._run(self.handle, steps[-1], (), EVENT)
        try:
            self.busy = bool(lib.clFlush(self.handle) or lib.clc_spin(event, seconds))
        finally:
            workers.run_or_warn(call, lib.clReleaseEvent, event)
        return not self.busy

    def _issue_all(
        self, queue: CData, steps: Sequence[Step], events: Sequence[CData], event: int
    ) -> Completion | None:
        first = self._run(queue, steps[0], events, event)
        last = None
        try:
            for number, step in enumerate(steps[1:], 2):
                if not self.in_order:
                    self._run(queue, BARRIER[0], (), NO_EVENT)
                last = self._run(queue, step, (), event and number == len(steps))
        except BaseException:
            if first:
                lib.clReleaseEvent(first)
            raise
        if not event:
            return None
        completion = Completion(last or first, self.site, self)
        completion.first = last and first
        return completion

    def _issue_timed(self, steps: Sequence[Step], events: Sequence[CData]) -> Completion | None:
        """Run steps on a queue that has timers, in their place in this one."""
        if self.has_timers:
            return self._issue_all(self.handle, steps, events, EVENT)
        if self._timed is None:
            self._timed = make_queue(self.site, self.device, lib.CL_QUEUE_PROFILING_ENABLE)
        before = self._run(self.handle, MARKER[0], events, EVENT)
        try:
            self.flush()
            completion = self._issue_all(self._timed, steps, [before], EVENT)
        finally:
            lib.clReleaseEvent(before)
        assert completion is not None
        try:
            call(lib.clFlush, self._timed)
            self._run(self.handle, BARRIER[0], [completion.last], NO_EVENT)
        except Error:
            completion.destroy()
            raise
        return completion

    def mark(self) -> Completion:
        """A held event for the work here, short of any that waits for a user event."""
        if self.backlog.commands:
            place, later = self.backlog.before_the_gates()
            if place or later:
                mark = self.backlog.add(MARKER, (), later, FOLLOWS, EVENT, MARKER_LABEL, place)
                assert mark is not None
                return mark
        return self._mark_issued()

    def _mark_issued(self) -> Completion:
        issued = self.issue(MARKER, [], FOLLOWS, EVENT, MARKER_LABEL)
        assert issued is not None
        issued.hold()
        return issued

    def linger(self, keep: object = None, then: Callable[[], object] | None = None) -> None:
        """Keep this lane and `keep` until the driver's work here has ended, and call `then`."""
        try:
            mark = self._mark_issued()
        except Error:
            lib.clFinish(self.handle)  # the only way left to know
            self.busy = bool(self.backlog.commands)
            if then is not None:
                then()
            return
        dispatcher.IN_USE[mark] = keep
        dispatcher.watch(mark, then)
        mark.drop()

    def wait_for(self, completion: Completion) -> None:
        """Wait for a plain verb's own event and drop it. Its failure speaks for earlier ones."""
        try:
            completion.wait_and_drop()
        except Error:
            with self.lock:
                self._clear_failure()
            raise

    def flush(self) -> None:
        call(lib.clFlush, self.handle)

    def flush_for(self, completion: Completion) -> None:
        """Flush before a wait, or give up the event."""
        if status := lib.clFlush(self.handle):
            completion.drop()
            raise error_for(status, "clFlush")

    def finish(self) -> None:
        with self.lock:
            self.admit(())
            if not (self.busy or self.exported):
                return
            mark = self.submit(MARKER, (), [], FOLLOWS, EVENT, MARKER_LABEL)
            self.flush_for(mark)
        self.wait_for(mark)

    def retire(self) -> None:
        if self.busy:
            self.linger()
        if not self.holds and not self.closed:
            self.destroy()

    def destroy(self) -> None:
        self.closed = True
        self.refresh()
        self.site.lanes.remove(self)
        self.forget()
        self.note_idle()
        queues = [] if self._timed is None else [self._timed]
        if self.site.platform.name == INTEL_CPU and not (self.is_on_device or self.in_order):
            workers.reaper.post(functools.partial(workers.run_or_warn, _outwait, self.handle))
        else:
            queues.append(self.handle)
        each(lambda queue: call(lib.clReleaseCommandQueue, queue), queues)


def _outwait(queue: CData) -> None:
    """Release a queue once the driver's threads have let go of it, which no event tells.

    One of Intel's that is left with the last reference waits for itself, and never works again.
    """
    lib.clFinish(queue)
    call(lib.clReleaseCommandQueue, queue)
