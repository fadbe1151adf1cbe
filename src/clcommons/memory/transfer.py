"""Moving data between the host and a device, by the quickest route that is safe."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from clcommons.conversion import Array
from clcommons.enums import CommandType
from clcommons.errors import Error
from clcommons.memory import shares, staging
from clcommons.memory.commands import NON_BLOCKING_LIMIT
from clcommons.memory.layout import Layout
from clcommons.memory.pinning import is_pinned, pinned_block
from clcommons.memory.shuttle import Shuttle
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.runtime import dispatcher, workers
from clcommons.runtime.completion import Completion, Pending
from clcommons.runtime.lane import EVENT, HOST_EVENT, MARKER, MARKER_LABEL, Access, Label, Lane
from clcommons.runtime.ordering import FREE, PLAIN

if TYPE_CHECKING:
    from clcommons.memory.array import DeviceArray

# Of a read and of a write. Between the two sizes, the driver's own copy is the quickest.
BOUNCE_LIMIT = (1 << 20, 1 << 16)
STAGING_FROM = (2 << 20, 3 << 20)
_AT_ONCE_LIMIT = 16 << 20  # under the lock, and without a look for Ctrl-C

_KINDS = {
    (False, True): (CommandType.READ_BUFFER, CommandType.WRITE_BUFFER),
    (False, False): (CommandType.READ_BUFFER_RECT, CommandType.WRITE_BUFFER_RECT),
    (True, True): (CommandType.READ_IMAGE, CommandType.WRITE_IMAGE),
    (True, False): (CommandType.READ_IMAGE, CommandType.WRITE_IMAGE),
}


def label_of(storage: Storage, layout: Layout, upward: bool) -> Label:
    return _KINDS[storage.is_image, layout.contiguous][upward], layout.nbytes


def _submit(
    lane: Lane,
    access: Access,
    layout: Layout,
    host: Any,
    waits: list[Completion],
    order: int,
    label: Label,
) -> Completion:
    storage: Any = access[0]
    steps = storage.transfer_steps(layout, host, access[3]) if layout.nbytes else MARKER
    completion: Completion = lane.submit(steps, (access,), waits, order, HOST_EVENT, label)
    return completion


def _is_alone(storage: Storage, lane: Lane) -> bool:
    """Whether a transfer has only the work of `lane` to follow, and nobody wants to time it."""
    return (
        lane.direct is not None
        and not (lane.exported or lane.has_timers or storage.exported)
        and storage.mirror is None
        and storage.usage.is_quiet(lane)
    )


def is_settled(storage: Storage, lane: Lane) -> bool:
    """Whether the host may go straight to the memory of `storage`, with no command at all."""
    is_shared = storage.site.coherent and storage.host is not None
    return is_shared and not lane.busy and _is_alone(storage, lane)


def _in_reach(storage: Storage, layout: Layout) -> Array | None:
    """The bytes of `layout`, if the host can simply copy them."""
    if storage.site.coherent and layout.contiguous and storage.mirror is None:
        return None if storage.host is None else storage.host[layout.offset : layout.stop]
    return None


def at_once(storage: Storage, layout: Layout, host: Array, upward: bool, lane: Lane) -> bool:
    """Try to make a short transfer under the lock, which spares it all bookkeeping."""
    site, nbytes = storage.site, layout.nbytes
    if not 0 < nbytes <= _AT_ONCE_LIMIT or not _is_alone(storage, lane):
        return False
    if not site.discrete:
        if lane.busy or (there := _in_reach(storage, layout)) is None:
            return False
        ffi.memmove(*((there, host) if upward else (host, there)), nbytes)
        return True
    if nbytes <= BOUNCE_LIMIT[upward] and (
        nbytes <= NON_BLOCKING_LIMIT or not is_pinned(host, site)
    ):
        shuttle: Shuttle = site.kept_objects.get(Shuttle) or site.keep(
            Shuttle, functools.partial(Shuttle, site, max(BOUNCE_LIMIT))
        )
        return shuttle.carry(storage, layout, host, upward, lane)
    if lane.busy or _can_stage(storage, layout, upward, lane):
        return False
    lane.run_now(storage.transfer_steps(layout, ffi.from_buffer(host), upward, True))
    return True


def run(memory: "DeviceArray", host: Array, upward: bool, lane: Lane, events: Any) -> None:
    """A plain transfer, between `memory` and a packed array of its size."""
    storage, layout = memory._resource, memory._layout
    with lane.lock:
        memory._access(upward)
        if not events and at_once(storage, layout, host, upward, lane):
            return
    label = label_of(storage, layout, upward)
    if layout.nbytes > _AT_ONCE_LIMIT and not lane.is_timed:
        with memory._held():
            if (there := _in_reach(storage, layout)) is not None:
                _await_turn(memory, upward, lane, events)
                shares.copy(*((there, host) if upward else (host, there)))
                return
    if storage.site.discrete and not is_pinned(host, storage.site):
        if layout.contiguous and layout.nbytes <= BOUNCE_LIMIT[upward]:
            _bounce(memory, host, upward, lane, events, label)
            return
        if layout.nbytes > NON_BLOCKING_LIMIT:
            with memory._held():
                _await_turn(memory, upward, lane, events)
                if _can_stage(storage, layout, upward, lane):
                    staging.stage(lane, storage.handle, layout.offset, host, upward)
                    return
            events = ()
    with lane.lock:
        access, waits = memory._access(upward), lane.admit(events)
        done = _submit(lane, access, layout, ffi.from_buffer(host), waits, PLAIN, label)
        lane.flush_for(done)
    lane.wait_for(done)


def _await_turn(memory: "DeviceArray", upward: bool, lane: Lane, events: Any) -> None:
    """Wait here, where Ctrl-C works, for all that a transfer must follow."""
    with lane.lock:
        access, waits = memory._access(upward), lane.admit(events)
        storage = memory._resource
        if not (waits or lane.busy or lane.exported or storage.guests) and storage.is_quiet():
            return
        turn = lane.submit(MARKER, (access,), waits, PLAIN, EVENT, MARKER_LABEL)
        lane.flush_for(turn)
    lane.wait_for(turn)


def _can_stage(storage: Storage, layout: Layout, upward: bool, lane: Lane) -> bool:
    return (
        layout.nbytes >= STAGING_FROM[upward]
        and storage.site.discrete
        and layout.contiguous
        and not (storage.is_image or storage.mirror or lane.is_timed)
    )


def _bounce(
    memory: "DeviceArray", host: Array, upward: bool, lane: Lane, events: Any, label: Label
) -> None:
    layout = memory._layout
    with lane.lock:
        access, waits = memory._access(upward), lane.admit(events)
        block = pinned_block(lane.site, layout.nbytes)
        block.hold()
        try:
            if upward:
                ffi.memmove(block.pointer, host, layout.nbytes)
            done = _submit(lane, access, layout, block.pointer, waits, PLAIN, label)
        except BaseException:
            block.drop()
            raise
        done.hold()
    try:
        with lane.lock:
            lane.flush_for(done)
        lane.wait_for(done)
        if not upward:
            ffi.memmove(host, block.pointer, layout.nbytes)
    finally:
        with lane.lock:
            if done.outcome is None:
                dispatcher.watch(done, block.drop)
            else:
                block.drop()
            done.drop()


def start(
    lane: Lane,
    access: Access,
    layout: Layout,
    host: Array,
    waits: list[Completion],
    order: int,
    label: Label,
    then: Callable[[], object] | None = None,
) -> Completion:
    """Begin a transfer, under the lock. The host must do `then` before it counts as complete."""
    site = lane.site
    may_block = site.discrete and layout.nbytes > NON_BLOCKING_LIMIT and not is_pinned(host, site)
    if then is None and (not may_block or lane.is_timed or lane.exported or site.is_shared):
        return _submit(lane, access, layout, ffi.from_buffer(host), waits, order, label)
    # The host has a part to play. A thread takes its turn, and later commands wait for that.
    job = _Job(lane, access, layout, host, then, label)
    try:
        turn = lane.submit(MARKER, (access,), waits, order, EVENT, MARKER_LABEL)
    except BaseException:
        job.end(lib.CL_COMPLETE)
        raise
    dispatcher.watch(turn, functools.partial(job.begin, turn))
    turn.drop()
    done: Completion = lane.submit(MARKER, (), [job.gate], order, EVENT, (label[0], 0))
    return done


class _Job:
    def __init__(
        self,
        lane: Lane,
        access: Access,
        layout: Layout,
        host: Array,
        then: Callable[[], object] | None,
        label: Label,
    ) -> None:
        self.lane = lane.site.own_lane("transfers", lane.device)
        self.storage: Any = access[0]
        self.upward = access[3]
        self.layout, self.host, self.then, self.label = layout, host, then, label
        self.gate = Pending(lane.site, None, label[0])
        self.gate.hold()
        self.storage.hold()

    def begin(self, turn: Completion) -> None:
        if turn.outcome:
            self.end(turn.outcome)
        else:
            workers.transfers.post(self._work)

    def _work(self) -> None:
        status: int = lib.CL_OUT_OF_HOST_MEMORY
        try:
            self._move()
            if self.then is not None:
                self.then()
            status = lib.CL_COMPLETE
        except Error as error:
            status = error.code or status
        finally:
            with self.lane.lock:
                self.end(status)

    def _move(self) -> None:
        lane, storage, layout = self.lane, self.storage, self.layout
        if _can_stage(storage, layout, self.upward, lane) and not is_pinned(self.host, lane.site):
            staging.stage(lane, storage.handle, layout.offset, self.host, self.upward)
            return
        with lane.lock:
            steps = storage.transfer_steps(layout, ffi.from_buffer(self.host), self.upward)
            if storage.mirror is not None:
                steps = storage.mirrored(steps, layout.offset, layout.stop, self.upward)
            done = lane.submit(steps, (), [], FREE, HOST_EVENT, self.label)
            lane.flush_for(done)
        done.wait_and_drop()

    def end(self, status: int) -> None:
        workers.run_or_warn(self.gate.resolve, status)
        workers.run_or_warn(self.gate.drop)
        workers.run_or_warn(self.storage.drop)
