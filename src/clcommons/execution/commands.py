"""Handing a checked command to the driver, with all that must go before and after it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from clcommons.enums import CommandType
from clcommons.errors import check
from clcommons.execution import dispatcher
from clcommons.execution.event_state import EventState
from clcommons.execution.hazards import Access
from clcommons.execution.modes import FOLLOWS, HELD, INHERITED, KEEPS, PLAIN
from clcommons.execution.queue_state import QueueState, make_queue, observers
from clcommons.objects.resource import Resource, each
from clcommons.raw import core, ffi, lib
from clcommons.raw.calls import CFunction

type Step = tuple[CFunction, tuple[Any, ...]]
"""A clEnqueue function, and its arguments between the queue and the wait list."""

_EVENTS = ffi.typeof("cl_event *")

timer_queues: dict[QueueState, QueueState] = {}
"""While a profile is open, a held queue with timers for each queue that has none."""


class Verified(NamedTuple):
    """Steps, and what to call with their queue once they are issued. Its error is the command's."""

    steps: list[Step]
    verify: Callable[[QueueState], None]


class Command(NamedTuple):
    """A command whose operands have been checked. `submit.py` says what `what` may be.

    `label` is the kernel's name or the size in bytes, for a profile. It is 0 to leave it out.
    """

    queue: QueueState
    kind: CommandType
    what: Any
    accesses: tuple[Access, ...]
    waits: tuple[EventState, ...]
    mode: int
    operands: list[Resource]
    label: str | int

    @property
    def is_plain(self) -> bool:
        return self.mode & PLAIN == PLAIN

    def foreign_queues(self) -> set[QueueState]:
        """The other queues on which another library may use this command's memory."""
        return {
            queue
            for access in self.accesses
            for queue in access.storage.hazards.foreign_queues
            if queue is not self.queue
        }


def issue(command: Command) -> EventState | None:
    """Enqueue a command, under the lock. Give its held event, if its mode needs one."""
    queue, accesses, mode = command.queue, command.accesses, command.mode
    what, verify = command.what if type(command.what) is Verified else (command.what, None)
    steps = what if type(what) is list else [what]
    for access in accesses:
        hazards = access.storage.hazards
        if mode & INHERITED:
            hazards.inherit()
        if hazards.shadow is not None:
            steps = hazards.shadow.around(steps, access)
    foreign = command.foreign_queues()
    leaders = core.find_leaders(queue, accesses, mode, foreign.copy())
    for leader in leaders:
        queue.follow(leader)
    is_timed = observers and command.label
    event: EventState | None = (
        _issue_timed(command, steps) if is_timed else _issue_steps(command, steps)
    )
    try:
        for access in accesses:
            if mode & INHERITED:
                access.storage.hazards.inherit()
            elif leaders and access.writes and command.is_plain:
                access.storage.hazards.supersede(queue, access)
        for other in foreign:
            other.follow(queue)
        if verify is not None:
            verify(queue)
    except BaseException:
        if event is not None:
            event.drop()
        raise
    return event


def _issue_steps(command: Command, steps: Sequence[Any]) -> Any:
    queue, kind, _, accesses, waits, mode, _, _ = command
    run = queue.context.with_room  # some drivers allocate a buffer at its first use
    if len(steps) == 1:
        return run(core.issue, queue, accesses, mode, kind, steps[0], waits)
    first = None
    try:  # steps before the last are plain, so that even an out-of-order queue keeps their order
        first = run(core.issue, queue, accesses, PLAIN | HELD, kind, steps[0], waits)
        for step in steps[1:-1]:
            run(core.issue, queue, accesses, PLAIN, kind, step, ())
        event = run(core.issue, queue, accesses, mode, kind, steps[-1], ())
        if mode & KEEPS:
            dispatcher.IN_USE[event] = steps
        if event is not None and queue.has_timers:
            event.first, first.address = first.address, 0
        return event
    except BaseException:
        if mode & KEEPS:
            queue.when_done(keep=steps)
        raise
    finally:
        if first is not None:
            first.drop()


def _issue_timed(command: Command, steps: Sequence[Any]) -> Any:
    """Run the steps on a queue with timers, in their place in the command's own queue."""
    queue, kind, _, accesses, waits, mode, _, label = command
    held = []
    try:
        if queue.has_timers:
            timed = _issue_steps(command._replace(mode=mode | HELD), steps)
            held.append(timed)
        else:
            held.append(core.issue(queue, (), mode & FOLLOWS | HELD, kind, None, waits))
            aside = command._replace(
                queue=_timer_queue(queue), waits=tuple(held), mode=mode & KEEPS | HELD
            )
            timed = _issue_steps(aside, steps)
            held.append(timed)
            held.append(core.issue(queue, accesses, mode & PLAIN | HELD, kind, None, (timed,)))
        for observer in observers.copy():  # other threads may open and close profiles
            observer(timed, queue, label)
        return held.pop()
    finally:
        each(EventState.drop, held)


def _timer_queue(queue: QueueState) -> QueueState:
    if queue not in timer_queues:
        properties = lib.CL_QUEUE_PROFILING_ENABLE
        handle = make_queue(queue.context, queue.device, properties)
        timer_queues[queue] = QueueState(handle, queue.context, queue.device, properties)
        timer_queues[queue].hold()
    return timer_queues[queue]


def _call_step(step: Step, queue: QueueState, count: int, waits: int, event: int) -> None:
    function, arguments = step
    ending = count, ffi.cast(_EVENTS, waits), ffi.cast(_EVENTS, event)
    if status := function(queue.handle, *arguments, *ending):
        check(status, function.__name__)


core.register(call_step=_call_step)
