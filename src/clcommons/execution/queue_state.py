"""The state behind a queue, and the choice of a queue for a verb."""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, override

from clcommons.checks import kind_of
from clcommons.enums import CommandType, QueueProperties
from clcommons.errors import Error, ReleasedError, error_for
from clcommons.execution import dispatcher
from clcommons.execution.context_state import ContextResource, ContextState
from clcommons.execution.event_state import EventState, Failure, as_event, do_nothing
from clcommons.execution.modes import FENCES, FOLLOWS, HELD
from clcommons.objects import scopes, workers
from clcommons.objects.handle import lock_of, state_in, state_of
from clcommons.objects.resource import KNOWN
from clcommons.raw import core, lib
from clcommons.raw.calls import NULL, CData, call, create

_MAX_FOLLOWERS = 64
_FOREIGN_WAIT_SECONDS = 1.0

observers: list[Callable[..., object]] = []
"""The reports of the open `profile()` scopes. While there are any, every command is timed."""


def make_queue(
    context: ContextState, device: CData, properties: int, size: int | None = None
) -> CData:
    if context.version < (2, 0):
        return create(lib.clCreateCommandQueue, context.handle, device, properties)
    listed = [lib.CL_QUEUE_PROPERTIES, properties, *([lib.CL_QUEUE_SIZE, size] if size else ()), 0]
    return create(lib.clCreateCommandQueueWithProperties, context.handle, device, listed)


class QueueState(ContextResource):
    """A queue. Call its methods under the lock.

    Attributes:
        submitted: How many commands the driver has been given. Each one's number is its position.
        completed: The position up to which all of them are known to have ended.
        last_pageable: The position of the last transfer that `PageableTransfers` has guarded.
        followers: For other queues, the position here that all their later commands run after.
        fence: Of an out-of-order queue, the event that all later commands must wait for.
        unfenced: Of an out-of-order queue, up to 64 events since. raw/submit.c keeps both lists.
        deferred: The commands that wait on the host, in program order.
        deferred_fences: Those of them that all later commands must follow.
        is_direct: Whether raw/submit.c may issue a command here without asking Python.
        is_shared: Whether another library enqueues here too, so that nothing may be deferred.
        blank_event: What raw/submit.c copies to make the state of an event.
    """

    __slots__ = (
        "blank_event", "closed", "completed", "deferred", "deferred_fences", "device", "failure",
        "fence", "followers", "has_timers", "in_order", "is_direct", "is_on_device", "is_shared",
        "last_pageable", "properties", "submitted", "unfenced",
    )  # fmt: skip
    retain_call = lib.clRetainCommandQueue
    release_call = lib.clReleaseCommandQueue

    def __init__(
        self, handle: CData, context: ContextState, device: CData, properties: int
    ) -> None:
        super().__init__(handle, context)
        self.device = device
        self.properties = QueueProperties(properties)
        self.in_order = QueueProperties.OUT_OF_ORDER_EXEC_MODE_ENABLE not in self.properties
        self.is_on_device = QueueProperties.ON_DEVICE in self.properties
        self.has_timers = QueueProperties.PROFILING_ENABLE in self.properties
        self.submitted = self.completed = self.last_pageable = 0
        self.followers: dict[QueueState, int] = {}
        self.fence: list[int] = []
        self.unfenced: list[int] = []
        self.deferred: OrderedDict[Any, None] = OrderedDict()
        self.deferred_fences: OrderedDict[Any, None] = OrderedDict()
        self.failure: Failure | None = None
        self.closed = self.is_shared = False
        self.blank_event = EventState(NULL, context, self, CommandType.MARKER)
        self.refresh()
        context.queues.add(self)
        KNOWN[handle] = self

    def refresh(self) -> None:
        """Call this after a change to anything that `is_direct` depends on."""
        is_usable = not (self.closed or lib.clc_forked or self.is_on_device)
        self.is_direct = is_usable and not (observers or self.deferred or self.failure)

    @property
    def is_busy(self) -> bool:
        return self.submitted > self.completed

    def check(self) -> None:
        """Raise unless a user's command may go here."""
        if self.is_direct:
            return
        if lib.clc_forked:
            raise error_for(lib.CLC_FORKED, "fork", "a command")
        if self.closed:
            raise ReleasedError("the Queue has been released")
        if self.is_on_device:
            raise ValueError("an on-device queue takes commands from kernels, not the host")
        if failure := self.failure:
            self.failure = None
            self.refresh()
            failure.raise_once("an earlier command of this queue")

    def flush(self) -> None:
        call(lib.clFlush, self.handle)

    def mark(self) -> EventState:
        """A held event for the end of all that the driver has been given here."""
        # PoCL ties a marker to every pending command, whatever its wait list, which is slow when
        # they are many. So if the last command is a fence anyway, the mark is one too: a barrier.
        mode = FOLLOWS | HELD | (FENCES if self.fence and not self.unfenced else 0)
        mark: EventState = core.issue(self, (), mode, CommandType.MARKER, None, ())
        return mark

    def follow(self, leader: "QueueState") -> None:
        """Make all later commands here run after those that `leader` has issued so far."""
        mark = leader.mark()
        position = leader.submitted
        try:
            core.issue(self, (), FENCES, CommandType.BARRIER, None, (mark,))
        finally:
            mark.drop()
        if len(leader.followers) > _MAX_FOLLOWERS:  # one that is forgotten only follows again
            leader.followers.clear()
        leader.followers[self] = position

    def when_done(self, action: Callable[[], object] = do_nothing, keep: object = None) -> None:
        """Keep this queue and `keep` until the commands issued so far end, and call `action`."""
        try:
            mark = self.mark()
        except Error:
            self._finish_without_event()
            action()
            return
        dispatcher.IN_USE[mark] = keep
        mark.watch(action)
        mark.drop()

    def drain(self, timeout: float | None = None) -> bool:
        """Wait for the commands issued so far, with or without the lock. Tell if they ended."""
        if timeout is None:  # whoever else has the handle may have put an unset user event here
            timeout = _FOREIGN_WAIT_SECONDS if self.exported else math.inf
        try:
            with self.lock:
                if not self.is_busy:
                    return True
                mark = self.mark()
            mark.wait_and_drop(timeout)
        except TimeoutError:
            return False
        except Error:  # a command's failure is raised where that command is waited for
            with self.lock:
                self._finish_without_event()
        return True

    def _finish_without_event(self) -> None:
        """The only way left to know that the work has ended, when the driver refuses a marker."""
        if self.is_busy:
            lib.clFinish(self.handle)
            self.completed = self.submitted

    def forget_order(self) -> None:
        """Release the events that order an out-of-order queue. All its commands have ended."""
        for events in (self.fence, self.unfenced):
            while events:
                lib.clReleaseEvent(as_event(events.pop()))

    @override
    def retire(self) -> None:
        if self.is_busy:
            self.when_done()
        if not self.holds and not self.closed:
            self.destroy()

    @override
    def destroy(self) -> None:
        self.closed, self.completed = True, self.submitted
        self.refresh()
        self.context.queues.remove(self)
        self.context.busy_queues.discard(self)
        self.followers.clear()
        self.forget()
        self.forget_order()
        is_risky = not (self.is_on_device or self.in_order)
        if is_risky and self.context.quirks.hangs_after_early_queue_release:
            release = functools.partial(workers.run_or_warn, _finish_and_release, self.handle)
            workers.slow_releases.post(release)
        else:
            call(self.release_call, self.handle)


def _finish_and_release(queue: CData) -> None:
    """Release a queue once the driver's threads have let go of it, which no event tells.

    One of Intel's that is left with the last reference waits for itself, and never works again.
    """
    lib.clFinish(queue)
    call(lib.clReleaseCommandQueue, queue)


def own_queue(context: ContextState, purpose: object, device: CData = None) -> QueueState:
    """An in-order queue of the library's, which lasts as long as the context."""
    device = device or next(iter(context.devices))
    kept: QueueState = context.kept_objects.get((purpose, device)) or context.keep(
        (purpose, device), lambda: QueueState(make_queue(context, device, 0), context, device, 0)
    )
    return kept


def default_queue(context: ContextState, queue: QueueState | None = None) -> QueueState:
    """The context's default queue. If it has none yet, that is `queue` or a new one."""
    with context.lock:
        if context.default_queue is None:
            context.default_queue = (
                context.keep("default", lambda: queue) if queue else own_queue(context, "default")
            )
        default: QueueState = context.default_queue
        return default


def choose_queue(context: ContextState, queue: Any) -> QueueState:
    """Where a verb goes: to `queue`, or the scope's if that is in `context`, or the default."""
    if type(queue) is QueueState:
        return queue
    if queue is None:
        return _queue_for(context, scopes.current())
    if type(getattr(queue, "_resource", None)) is not QueueState:
        raise TypeError(f"queue must be a Queue, not {kind_of(queue)}")
    chosen: QueueState = state_in(context, queue, "queue")
    return chosen


def queue_of_scope(context: ContextState, scope: scopes.Scope | None) -> QueueState:
    """Where a verb went while `scope` was current, or the current queue if that one is gone."""
    if scope is None or (scope.queue is not None and scope.queue.released):
        scope = scopes.current()
    return _queue_for(context, scope)


def _queue_for(context: ContextState, scope: scopes.Scope) -> QueueState:
    if scope.queue is None or lock_of(scope.queue) is not context.lock:
        return context.default_queue or default_queue(context)
    queue: QueueState = state_of(scope.queue)
    return queue


core.register(QueueState=QueueState, choose_queue=choose_queue)
