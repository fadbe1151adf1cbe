"""Commands that wait on the host, for an event that the driver must not be shown.

That is a user event, or the host's part in a transfer. A command that must follow a deferred one is
deferred too, so they form a graph. Each is issued when all before it have been, and fails if one of
them does.
"""

import collections
import contextlib
import itertools
import time
from collections import OrderedDict
from collections.abc import Iterator

from clcommons.errors import Error, OutOfBoundsError, UnsupportedError, error_for
from clcommons.execution.commands import Command, issue
from clcommons.execution.context_state import ContextState
from clcommons.execution.event_state import DEPENDENCY_FAILED, EventState, Failure, PendingEvent
from clcommons.execution.hazards import Access
from clcommons.execution.modes import EVENT, FENCES, FOLLOWS, HELD, INHERITED, WAITS
from clcommons.objects import workers
from clcommons.objects.interrupts import uninterrupted
from clcommons.objects.resource import Resource

_serials = itertools.count(1)


def overtaken_error() -> UnsupportedError:
    return UnsupportedError(
        "PyOpenCL shares a queue here, and its commands would overtake one that waits for an "
        "unset UserEvent; set the event first"
    )


class DeferredCommand:
    """A command in the graph. It holds all that it will need."""

    def __init__(self, command: Command, predecessors: set["DeferredCommand"]) -> None:
        queue, mode = command.queue, command.mode
        self.command = command
        self.serial = next(_serials)
        self.event = None
        self.held: list[Resource] = [queue, *command.waits, *command.operands]
        if mode & (EVENT | HELD | WAITS):
            self.event = PendingEvent(queue.context, queue, command.kind)
            self.held.append(self.event)
        for resource in self.held:
            resource.hold()
        self.successors: list[DeferredCommand] = []
        self.failure: Failure | None = None
        self.has_ended = False

        self.awaited = {
            wait
            for wait in command.waits
            if isinstance(wait, PendingEvent) and wait.outcome is None and not wait.address
        }
        self.blockers = len(predecessors) + len(self.awaited)
        for predecessor in predecessors:
            predecessor.successors.append(self)
        self.listeners = {wait: lambda wait=wait: self._hear(wait) for wait in self.awaited}

        queue.deferred[self] = None
        if queue.in_order or mode & FENCES:
            queue.deferred_fences[self] = None
        queue.refresh()
        for access in set(command.accesses):
            hazards = access.storage.hazards
            hazards.deferred = hazards.deferred or DeferredUses()
            hazards.deferred.add(self, access)
            hazards.refresh()

    def _hear(self, wait: EventState) -> None:
        self.blockers -= 1
        if wait.outcome or not self.blockers:
            _advance(self)

    def run(self) -> None:
        """Issue it, or fail it, and schedule the commands that this decides."""
        queue, event = self.command.queue, self.event
        issued, status = None, 0
        if self.failure or any(wait.outcome for wait in self.command.waits):
            status = DEPENDENCY_FAILED
        else:
            try:
                issued = issue(self.command)
            except Exception as error:
                status = getattr(error, "code", None) or DEPENDENCY_FAILED
                if isinstance(error, OutOfBoundsError):
                    self.failure = Failure(str(error))
            workers.run_or_warn(queue.flush)
        self._leave()
        if status:
            self._record_failure()
        for successor in self.successors:
            successor.blockers -= 1
            successor.failure = successor.failure or self.failure
            if status or not successor.blockers:
                queue.context.ready_commands.append(successor)
        if event is not None and issued is not None:
            event.start(issued)
        elif event is not None:
            workers.run_or_warn(event.resolve, status)
        elif issued is not None:
            self.held.append(issued)
        for resource in reversed(self.held):
            workers.run_or_warn(resource.drop)

    def _leave(self) -> None:
        queue = self.command.queue
        self.has_ended = True
        del queue.deferred[self]
        queue.deferred_fences.pop(self, None)
        queue.refresh()
        while self.listeners:
            wait, listener = self.listeners.popitem()
            wait.dependents.pop(listener, None)
        for access in set(self.command.accesses):
            hazards = access.storage.hazards
            if not hazards.deferred.remove(self, access):
                hazards.deferred = None
                hazards.refresh()

    def _record_failure(self) -> None:
        """A plain verb has no event, so the next use of its queue or its memory must raise."""
        queue = self.command.queue
        if queue.failure and not queue.failure.is_raised:
            self.failure = queue.failure
        self.failure = self.failure or Failure()
        if self.event is not None:
            self.event.failure = self.failure
        if self.command.is_plain:
            queue.failure = self.failure
            queue.refresh()
            for access in self.command.accesses:
                if access.writes:
                    access.storage.hazards.failure = self.failure
                    access.storage.hazards.refresh()


class DeferredUses:
    """The uses of one block of memory by deferred commands, oldest first."""

    def __init__(self) -> None:
        self._writes: OrderedDict[tuple[DeferredCommand, Access], None] = OrderedDict()
        self._reads: OrderedDict[tuple[DeferredCommand, Access], None] = OrderedDict()
        self._inherited: set[DeferredCommand] = set()
        self._queues: collections.Counter[object] = collections.Counter()

    def add(self, deferred: DeferredCommand, access: Access) -> None:
        (self._writes if access.writes else self._reads)[deferred, access] = None
        self._queues[deferred.command.queue] += 1
        if deferred.command.mode & INHERITED:
            self._inherited.add(deferred)

    def remove(self, deferred: DeferredCommand, access: Access) -> bool:
        """Tell whether any use is left."""
        del (self._writes if access.writes else self._reads)[deferred, access]
        self._inherited.discard(deferred)
        queue = deferred.command.queue
        self._queues[queue] -= 1
        if not self._queues[queue]:
            del self._queues[queue]
        return bool(self._queues)

    def conflicts(self, command: Command, access: Access) -> Iterator[DeferredCommand]:
        """Enough of the commands that `command` must follow for it to follow them all."""
        if not command.is_plain:
            yield from self._inherited
            return
        oldest = 0
        for uses in (self._writes, self._reads)[: 1 + access.writes]:
            followed = {command.queue} & self._queues.keys()  # a plain verb follows its own queue
            for earlier, use in reversed(uses):
                if earlier.serial <= oldest or len(followed) == len(self._queues):
                    break
                if earlier.command.queue not in followed and use.overlaps(access):
                    yield earlier
                    if earlier.command.queue.in_order:
                        followed.add(earlier.command.queue)
                if use.writes and earlier.command.is_plain and use.covers(access):
                    oldest = earlier.serial  # it follows all before it


def predecessors_of(command: Command) -> set[DeferredCommand]:
    """The deferred commands that a new command must follow."""
    queue = command.queue
    found = set(itertools.islice(reversed(queue.deferred_fences), 1))
    if command.mode & FOLLOWS and not queue.in_order:
        for earlier in reversed(queue.deferred):
            found.add(earlier)
            if earlier.command.mode & FOLLOWS:
                break
    for access in command.accesses:
        if uses := access.storage.hazards.deferred:
            found.update(uses.conflicts(command, access))
    return found


@uninterrupted
def defer(command: Command, predecessors: set[DeferredCommand]) -> EventState | None:
    """Add a command to the graph, under the lock. Give its held event, if its mode needs one."""
    has_failed = any(wait.outcome for wait in command.waits)
    if has_failed and not command.mode & (EVENT | HELD):
        raise error_for(DEPENDENCY_FAILED, "clWaitForEvents", "the command")
    if not has_failed and (command.queue.is_shared or command.foreign_queues()):
        raise overtaken_error()
    deferred = DeferredCommand(command, predecessors)
    if deferred.event is not None:
        deferred.event.hold()
    for wait, listener in list(deferred.listeners.items()):
        wait.add_dependent(listener)
    if has_failed:
        _advance(deferred)
    return deferred.event


def _advance(deferred: DeferredCommand) -> None:
    """Run a command and all that it decides. A loop does it, since chains can be very long."""
    context = deferred.command.queue.context
    context.ready_commands.append(deferred)
    if context.is_advancing:
        return
    context.is_advancing = True
    context.hold()
    try:
        while context.ready_commands:
            if not (ready := context.ready_commands.popleft()).has_ended:
                ready.run()
    finally:
        context.is_advancing = False
        context.drop()


def wait_for_host_steps(context: ContextState, deadline: float) -> None:
    """Wait, outside the lock, until only what lies behind a user event is still deferred."""
    while True:
        with context.lock:
            begun = [step for step, turn in context.host_steps.items() if turn.is_issuable()]
            if not begun:
                return
            begun[0].hold()
        with contextlib.suppress(Error):  # it is reported where its transfer is waited for
            begun[0].wait_and_drop(max(deadline - time.monotonic(), 0))
