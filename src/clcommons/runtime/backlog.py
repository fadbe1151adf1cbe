"""Commands that wait on the host, behind an event that the driver must not be shown."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from clcommons.errors import error_for
from clcommons.runtime import workers
from clcommons.runtime.completion import DEPENDENCY_FAILED, Completion, Pending
from clcommons.runtime.interrupts import uninterrupted
from clcommons.runtime.ordering import FENCES, FOLLOWS, FREE, PLAIN
from clcommons.runtime.resource import Resource

if TYPE_CHECKING:
    from clcommons.runtime.lane import Access, Label, Lane, Step


def is_issuable(wait: Completion) -> bool:
    """Whether the driver may be given `wait` as a dependency: it is a command's, and is sound."""
    if wait.exported:
        wait.poll()
    return wait.last is not None if wait.outcome is None else not wait.outcome


def gates_of(waits: Iterable[Completion]) -> set[Completion]:
    """The unset user events that are among `waits`, or that they lie behind."""
    gates = {gate for wait in waits for gate in ([wait] if wait.by_user else wait.gates)}
    return {gate for gate in gates if gate.outcome is None}


class Command(NamedTuple):
    steps: "Sequence[Step]"
    waits: list[Completion]
    order: int
    event: int
    label: "Label"
    completion: Pending | None
    held: list[Resource]
    gates: set[Completion]


class Backlog:
    """A lane's waiting commands, in program order. When one fails, so do those behind it."""

    def __init__(self, lane: "Lane") -> None:
        self.lane = lane
        self.commands: list[Command] = []
        self.lost_plain_verb = False  # it had no event, so the lane's next use must tell

    @uninterrupted
    def add(
        self,
        steps: "Sequence[Step]",
        accesses: "Sequence[Access]",
        waits: list[Completion],
        order: int,
        event: int,
        label: "Label",
        place: int | None = None,
    ) -> Pending | None:
        lane, place = self.lane, len(self.commands) if place is None else place
        earlier = self.commands[max(place - 1, 0) if lane.in_order else 0 : place]
        ahead = [c for c in earlier if lane.in_order or order & FOLLOWS or c.order & FENCES]
        gates = gates_of([*waits, *(gate for command in ahead for gate in command.gates)])
        has_failed = any(wait.outcome for wait in waits)
        if has_failed and not event:
            raise error_for(DEPENDENCY_FAILED, "clWaitForEvents", "the command")
        completion = Pending(lane.site, lane, label[0]) if event else None
        if completion is not None:
            completion.hold()
            completion.gates = gates
        held: list[Resource] = [completion or lane, *waits]
        held += [access[0] for access in accesses]
        for resource in held:
            resource.hold()
        command = Command(steps, waits, order, event, label, completion, held, gates)
        self.commands.insert(place, command)
        lane.busy = True
        lane.refresh()
        for wait in waits:
            if isinstance(wait, Pending):
                wait.gate()
        if has_failed or not lane.in_order:
            lane.site.advance()
        return completion

    def gates(self) -> set[Completion]:
        return gates_of(gate for command in self.commands for gate in command.gates)

    def before_the_gates(self) -> tuple[int, list[Completion]]:
        """How many commands precede the first gated one, and the later ones that are not gated."""
        is_gated = [bool(gates_of(command.gates)) for command in self.commands]
        place = [*is_gated, True].index(True)
        later = zip(self.commands[place:], is_gated[place:], strict=True)
        return place, [c.completion for c, gated in later if c.completion and not gated]

    def advance(self) -> bool:
        """Issue what may go, and fail what never can. Tell whether anything moved."""
        waiting: list[Command] = []
        ended: list[Command] = []
        blocked = failed = FREE  # what a later command must not have, or FENCES for any
        for command in self.commands:
            order = PLAIN if self.lane.in_order else command.order
            reach = order & FOLLOWS | FENCES
            status = 0
            is_ready = all([is_issuable(wait) for wait in command.waits])  # noqa: C419
            if failed & reach or any(wait.outcome for wait in command.waits):
                status = DEPENDENCY_FAILED
            elif blocked & reach or not is_ready:
                waiting.append(command)
                blocked |= FOLLOWS | order
                continue
            ended.append(command)
            if status := status or self._issue(command):
                failed |= FOLLOWS | order
                for resource in command.held:
                    resource.unclaim(self.lane)
                if command.completion is None:
                    self.lost_plain_verb = True
                else:
                    workers.run_or_warn(command.completion.resolve, status)
        self.commands = waiting
        self.lane.refresh()
        if ended:
            workers.run_or_warn(self.lane.flush)
        for command in ended:
            for resource in command.held:
                workers.run_or_warn(resource.drop)
        return bool(ended)

    def _issue(self, command: Command) -> int:
        try:
            issued = self.lane.issue(*command[:5])
        except Exception as error:
            return getattr(error, "code", None) or DEPENDENCY_FAILED
        if command.completion is not None and issued is not None:
            command.completion.start(issued)
        return 0
