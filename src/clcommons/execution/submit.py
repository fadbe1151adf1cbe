"""The one way to submit a command.

`submit(kind, what, writes, reads, queue, wait_for, mode)` is in raw/submit.c. It takes the
context's lock, tests that the command has nothing to wait for on the host, and enqueues it. In any
other case it calls `_submit_general` here.

- `writes` and `reads` are tuples of wrappers: the memory, and any other object that must be held.
- `what` is a list of steps, or `None` for a marker, which with `FENCES` is a barrier. For a
  contiguous buffer it may instead be the pattern of a fill, `True` for a copy, or the host memory
  of a transfer, and C makes the call. A launch's steps may be `Verified`.
- `queue` and `wait_for` are what the user gave, or the states of those.
- `mode` is made of the bits in modes.py, and decides what is returned.
"""

from typing import Any

from clcommons.checks import kind_of
from clcommons.enums import CommandType
from clcommons.errors import Error
from clcommons.execution.commands import Command, issue
from clcommons.execution.deferred import defer, predecessors_of
from clcommons.execution.event_state import EventState, PendingEvent
from clcommons.execution.modes import FOLLOWS, WAITS
from clcommons.execution.queue_state import QueueState
from clcommons.objects.handle import Handle, state_in, state_of
from clcommons.raw import core
from clcommons.raw.core import submit

__all__ = ["event_list", "finish", "finish_verb", "submit"]


def event_list(wait_for: Any) -> list[Any]:
    """What `wait_for=` means. Call it outside the lock, as it may run a user's generator."""
    if wait_for is None:
        return []
    events = list(wait_for) if hasattr(wait_for, "__iter__") else [wait_for]
    for event in events:
        if not isinstance(state_of(event) if isinstance(event, Handle) else event, EventState):
            raise TypeError(f"wait_for takes events, not {kind_of(event)}")
    return events


def _submit_general(
    kind: CommandType,
    what: object,
    writes: tuple[Any, ...],
    reads: tuple[Any, ...],
    queue: QueueState,
    wait_for: object,
    mode: int,
) -> EventState | None:
    events, context = event_list(wait_for), queue.context
    for operand in writes:
        state_of(operand).hazards.announce_write()
    with queue.lock:
        operands = [state_in(context, operand, "memory") for operand in writes + reads]
        accesses = [operand._access(True) for operand in writes]
        accesses += filter(None, [operand._access(False) for operand in reads])
        waits = [state_in(context, e, "wait_for") if isinstance(e, Handle) else e for e in events]
        # This can find that a user event was set through its handle, and so issue other commands.
        is_issuable = all([wait.is_issuable() for wait in waits])  # noqa: C419
        queue.check()
        label = _label(kind, writes, reads)
        command = Command(queue, kind, what, tuple(accesses), tuple(waits), mode, operands, label)
        if command.is_plain:
            for access in accesses:
                access.storage.hazards.raise_failure()
        predecessors = predecessors_of(command)
        return defer(command, predecessors) if predecessors or not is_issuable else issue(command)


def _label(kind: CommandType, writes: tuple[Any, ...], reads: tuple[Any, ...]) -> str | int:
    if kind is CommandType.NDRANGE_KERNEL:
        return str(reads[0].name)
    return sum(memory.nbytes for memory in (writes + reads)[:1] if kind is not CommandType.MARKER)


def finish_verb(event: EventState) -> None:
    """Wait for a plain verb's own event and drop it. Its error also tells of earlier failures."""
    try:
        event.wait_and_drop()
    except Error:
        if isinstance(event, PendingEvent) and event.failure is not None:
            event.failure.is_raised = True
        raise


def finish(queue: QueueState) -> None:
    """Wait for all of a queue's commands, and raise if a plain verb among them failed."""
    queue.context.submit_expressions(queue)
    wait_for_submitted(queue)


def wait_for_submitted(queue: QueueState) -> None:
    """`finish`, but for the arrays' expressions that have not been computed."""
    submit(CommandType.MARKER, None, (), (), queue, (), FOLLOWS | WAITS)


core.register(submit_general=_submit_general, finish_verb=finish_verb)
