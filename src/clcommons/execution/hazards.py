"""The record of who has used a block of memory, by which commands on other queues keep order.

A plain verb follows every earlier use that conflicts with its own: their bytes overlap, and one of
the two writes. An `enqueue` twin follows only the inherited ones, which its caller cannot know of,
such as those of a pooled block's previous owner. raw/hazards.c adds uses and finds conflicts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from clcommons.execution.event_state import Failure
from clcommons.execution.queue_state import QueueState
from clcommons.ranges import Reservations
from clcommons.raw import core


class Access(NamedTuple):
    """The bytes of a storage that a command reads or writes."""

    storage: Any
    start: int
    stop: int
    writes: bool

    def overlaps(self, other: "Access") -> bool:
        return self.start < other.stop and other.start < self.stop

    def covers(self, other: "Access | Use") -> bool:
        return self.start <= other.start and other.stop <= self.stop


class Use:
    """The pending reads, or the pending writes, of one queue.

    Attributes:
        start: With `stop`, a range that has all their bytes.
        position: The place of the last of them in the queue.
        inherited: The place of the last of them that twins must follow too.
    """

    __slots__ = ("inherited", "position", "start", "stop")

    def __init__(self) -> None:
        self.start = self.stop = self.position = self.inherited = 0


class HazardTracker:
    """All that a command on a block of memory must respect. It changes under the lock.

    Attributes:
        deferred: The uses by deferred commands, if there are any.
        before_write: What to call, outside the lock, before anything can write here. An array
            expression that reads the block and has not been computed sets it.
        failure: That of a plain verb which was to write here.
        mappings: The open mappings, if there are any.
        foreign_queues: The queues on which another library may use the block.
        shadow: What keeps the block in step with a user's array, if anything must.
        may_read: With `may_write`, where a command needs nothing but `reads` and `writes`, so that
            C can issue it: on any queue if it is `True`, or else only on the queue that it is.
    """

    __slots__ = (
        "before_write", "deferred", "failure", "foreign_queues", "is_read_only", "mappings",
        "may_read", "may_write", "reads", "shadow", "writes",
    )  # fmt: skip

    def __init__(self) -> None:
        self.writes: dict[QueueState, Use] = {}
        self.reads: dict[QueueState, Use] = {}
        self.deferred: Any = None
        self.before_write: Callable[[HazardTracker], object] | None = None
        self.failure: Failure | None = None
        self.mappings: Reservations[Any] | None = None
        self.foreign_queues: tuple[QueueState, ...] = ()
        self.shadow: Any = None
        self.is_read_only = False
        self.may_read: QueueState | bool = True
        self.may_write: QueueState | bool = True

    def refresh(self) -> None:
        """Call this after a change to anything that `may_read` and `may_write` depend on."""
        foreign, mappings = self.foreign_queues, self.mappings
        where = not foreign or (len(foreign) == 1 and foreign[0])
        is_held_up = (
            self.deferred or self.failure or self.shadow or (mappings and mappings.writers.entries)
        )
        self.may_read = not is_held_up and where
        self.may_write = not (mappings or self.is_read_only or self.before_write) and self.may_read

    def announce_write(self) -> None:
        if before_write := self.before_write:
            before_write(self)

    def raise_failure(self) -> None:
        if failure := self.failure:
            self.failure = None
            self.refresh()
            failure.raise_once("an earlier command on this memory")

    def inherit(self) -> None:
        """Make twins follow every use so far, as plain verbs do."""
        for use in self.writes.values():
            use.inherited = use.position
        for use in self.reads.values():
            use.inherited = use.position

    def busy_queues(self) -> list[QueueState]:
        """The queues on which a use may not have ended."""
        return [
            queue
            for uses in (self.writes, self.reads)
            for queue, use in uses.items()
            if use.position > queue.completed
        ]

    def prune(self) -> None:
        """Forget the uses that have ended."""
        for uses in (self.writes, self.reads):
            for queue in [queue for queue, use in uses.items() if use.position <= queue.completed]:
                del uses[queue]

    def supersede(self, queue: QueueState, write: Access) -> None:
        """Forget other queues' uses within a plain write, since to follow it is to follow them."""
        own = self.writes[queue]
        for uses in (self.writes, self.reads):
            for other, use in list(uses.items()):
                if other is not queue and write.covers(use):
                    if use.inherited > other.completed:
                        own.inherited = own.position
                    del uses[other]


core.register(HazardTracker=HazardTracker, Use=Use, unused=Use())
