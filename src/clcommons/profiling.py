"""A timeline of commands: `with cl.profile() as report`."""

__lazy_modules__ = ["json"]

import collections
import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from clcommons.enums import CommandType
from clcommons.errors import Error
from clcommons.execution.commands import timer_queues
from clcommons.execution.context_state import all_contexts
from clcommons.execution.event_profile import profile_of
from clcommons.execution.event_state import EventState
from clcommons.execution.queue_state import QueueState, observers
from clcommons.raw import lib

_TIDY_EVERY = 1024


class Command(NamedTuple):
    """One command. Its times are in nanoseconds of its device's clock."""

    name: str
    type: CommandType
    nbytes: int
    device: str
    queue: int
    start: int
    end: int


class Report:
    """The commands of a `profile()` scope. It fills when the scope ends; print it for a summary."""

    def __init__(self) -> None:
        self.commands: list[Command] = []

    def __str__(self) -> str:
        groups = collections.defaultdict(list)
        for command in self.commands:
            groups[command.name, command.type].append(command)
        totals = {key: sum(c.end - c.start for c in group) for key, group in groups.items()}
        width = max(map(len, ["command", *(name for name, _ in groups)]))
        lines = [
            f"{'command':{width}}  {'calls':>7}  {'total ms':>10}  {'mean us':>10}  {'GB/s':>8}"
        ]
        for key, total in sorted(totals.items(), key=lambda item: -item[1]):
            calls, nbytes = len(groups[key]), sum(command.nbytes for command in groups[key])
            rate = f"{nbytes / total:8.1f}" if nbytes and total else ""
            times = f"{total / 1e6:10.3f}  {total / calls / 1e3:10.1f}"
            lines.append(f"{key[0]:{width}}  {calls:7}  {times}  {rate}".rstrip())
        return "\n".join(lines)

    __repr__ = __str__

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace in Chrome's JSON format, which Perfetto opens. Each device starts at 0.

        Args:
            path: The file to write.
        """
        events: list[dict[str, object]] = []
        for process, (device, group) in enumerate(
            itertools.groupby(self.commands, lambda c: c.device), 1
        ):
            commands = list(group)
            events.append(
                {"ph": "M", "name": "process_name", "pid": process, "args": {"name": device}}
            )
            tracks: dict[tuple[int, int], int] = {}
            ends: dict[int, int] = {}
            for command in commands:
                # Slices on one track may not overlap, and an out-of-order queue's commands do.
                for row in itertools.count():
                    track = tracks.setdefault((command.queue, row), len(tracks) + 1)
                    if ends.get(track, 0) <= command.start:
                        break
                ends[track] = command.end
                events.append({
                    "ph": "X", "name": command.name, "cat": command.type.name.lower(),
                    "pid": process, "tid": track, "args": {"bytes": command.nbytes},
                    "ts": (command.start - commands[0].start) / 1e3,
                    "dur": (command.end - command.start) / 1e3,
                })  # fmt: skip
            events += [
                {
                    "ph": "M",
                    "name": "thread_name",
                    "pid": process,
                    "tid": track,
                    "args": {"name": f"queue {queue}"},
                }
                for (queue, _), track in tracks.items()
            ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)


class _Recorder:
    """Holds the events of running commands, and adds each to a report when it has ended."""

    def __init__(self, commands: list[Command]) -> None:
        self._commands = commands
        self._running: collections.deque[tuple[EventState, QueueState, CommandType, str | int]] = (
            collections.deque()
        )
        self._queues: dict[QueueState, int] = {}
        self._count = itertools.count(1)

    def __call__(self, event: EventState, queue: QueueState, label: str | int) -> None:
        event.hold()
        self._running.append((event, queue, event.kind, label))
        if not next(self._count) % _TIDY_EVERY:  # or a long run would hold every event
            for _ in range(len(self._running)):
                entry = self._running.popleft()
                if entry[0].lock is event.lock and entry[0].poll() <= 0:
                    self._record(*entry)
                else:
                    self._running.append(entry)

    def _record(
        self, event: EventState, queue: QueueState, kind: CommandType, label: str | int
    ) -> None:
        with event.lock:
            try:
                if event.outcome == lib.CL_COMPLETE:
                    times = profile_of(event)
                    name, nbytes = (
                        (label, 0) if isinstance(label, str) else (kind.name.lower(), label)
                    )
                    device = event.context.devices[queue.device].name.strip()
                    number = self._queues.setdefault(queue, len(self._queues))
                    self._commands.append(
                        Command(name, kind, nbytes, device, number, times.start, times.end)
                    )
            finally:
                event.drop()

    def collect(self, waits: bool) -> None:
        while self._running:
            entry = self._running.popleft()
            try:
                if waits:
                    with entry[0].lock:
                        entry[0].hold()
                    entry[0].wait_and_drop()
            except Error:
                pass  # a command that failed has no times, and is reported where it is waited for
            except BaseException:
                self.collect(False)
                raise
            finally:
                self._record(*entry)
        self._commands.sort(key=lambda command: (command.device, command.start))


def _refresh_queues() -> None:
    for context in all_contexts():
        with context.lock:
            for queue in context.queues:
                queue.refresh()
            for queue in [] if observers else list(timer_queues):
                if queue.context is context:
                    timer_queues.pop(queue).drop()


@contextlib.contextmanager
def profile() -> Iterator[Report]:
    """Time every command that any thread sends to any queue in this scope, and wait for them.

    Queues need not have `profiling=True`. Transfers take the driver's own route, since only that
    has timers, so a large one can be slower than it is outside.

    Examples:
        >>> with cl.profile() as report, cl.Buffer(1 << 20) as buffer:
        ...     buffer.fill(0)
        >>> [(command.name, command.nbytes) for command in report.commands]
        [('fill_buffer', 1048576)]
    """
    report, waits = Report(), True
    recorder = _Recorder(report.commands)
    observers.append(recorder)
    try:
        _refresh_queues()
        yield report
        for context in all_contexts():
            context.submit_expressions(None)
    except KeyboardInterrupt:
        waits = False
        raise
    finally:
        observers.remove(recorder)
        _refresh_queues()
        recorder.collect(waits)
