"""Transfers that do not wait. Where the host has a part to play, a thread plays it."""

import functools
from collections.abc import Callable

from clcommons.enums import CommandType
from clcommons.errors import Error
from clcommons.execution.event_state import EventState, PendingEvent
from clcommons.execution.modes import HELD, KEEPS, WAITS
from clcommons.execution.queue_state import choose_queue, own_queue
from clcommons.memory.base import InternalView
from clcommons.memory.transfer.routes import Transfer
from clcommons.objects import workers
from clcommons.objects.interrupts import uninterrupted
from clcommons.raw import lib

# More than for a plain verb, since handing a transfer to a thread and back takes about 0.4 ms.
STAGING_FROM = 12 << 20


def start(transfer: Transfer, mode: int, then: Callable[[], object] | None = None) -> EventState:
    """Begin a transfer, and give its held event. The host must do `then` before that completes."""
    context = transfer.storage.context
    queue = transfer.queue = choose_queue(context, transfer.queue)
    # Timers see only the driver's part, and others' commands would overtake the host's.
    is_left_to_driver = queue.has_timers or queue.exported or context.is_shared
    if then is None and (is_left_to_driver or not transfer.can_stage(STAGING_FROM)):
        done: EventState = transfer.by_driver(mode | HELD | KEEPS)
        return done
    if transfer.to_device:
        transfer.storage.hazards.announce_write()
    with context.lock:
        return _start_with_host_step(transfer, mode, then)


@uninterrupted  # a step that never began would hold up its queue for good
def _start_with_host_step(
    transfer: Transfer, mode: int, then: Callable[[], object] | None
) -> EventState:
    turn = transfer.submit(CommandType.MARKER, None, mode | HELD)
    try:
        step = HostStep(transfer, then, turn)
    finally:
        turn.drop()
    transfer.wait_for = [step.event]
    done: EventState = transfer.submit(CommandType.MARKER, None, mode | HELD)
    done.kind = transfer.kind
    return done


class HostStep:
    """The host's part in a transfer. It begins when `turn` ends, and then ends its own `event`."""

    def __init__(
        self, transfer: Transfer, then: Callable[[], object] | None, turn: EventState
    ) -> None:
        context, view = transfer.storage.context, InternalView(transfer.memory)
        queue = own_queue(context, "transfers", transfer.queue.device)
        self._transfer = Transfer(view, transfer.host, transfer.to_device, queue)
        self._then = then
        self.event = PendingEvent(context, None, transfer.kind)
        self.event.hold()
        transfer.storage.hold()
        context.host_steps[self.event] = turn
        turn.watch(functools.partial(self._begin, turn))

    def _begin(self, turn: EventState) -> None:
        if turn.outcome:
            self._end(turn.outcome)
        else:
            workers.transfers.post(self._work)

    def _work(self) -> None:
        status: int = lib.CL_OUT_OF_HOST_MEMORY
        try:
            self._transfer.run(WAITS | KEEPS)  # not as a plain verb: its turn has already come
            if self._then is not None:
                self._then()
            status = lib.CL_COMPLETE
        except Error as error:
            status = error.code or status
        finally:
            with self.event.lock:
                self._end(status)

    def _end(self, status: int) -> None:
        del self.event.context.host_steps[self.event]
        workers.run_or_warn(self.event.resolve, status)
        workers.run_or_warn(self.event.drop)
        workers.run_or_warn(self._transfer.storage.drop)
