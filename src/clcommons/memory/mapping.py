"""Seeing device memory as a NumPy array.

A driver's mapping ends at the unmap, and an array can outlive that. So arrays only ever lie in
memory of ours: the block itself where the device works in it, and otherwise a copy, which is
written back at the unmap.
"""

import weakref
from typing import Any, cast

import numpy as np

from clcommons.checks import expect
from clcommons.conversion import Array
from clcommons.enums import CommandType, MapFlags, member
from clcommons.errors import ReleasedError
from clcommons.execution.event_state import EventState, PendingEvent
from clcommons.execution.modes import HELD, IF_IDLE, INHERITED, KEEPS, PLAIN, WAITS
from clcommons.execution.queue_state import QueueState, own_queue
from clcommons.execution.submit import finish_verb, submit
from clcommons.memory.array_base import ArrayBase
from clcommons.memory.base import InternalView, Memory, layout_of, still_mapped
from clcommons.memory.layout import Layout
from clcommons.memory.pinning import pinned_array
from clcommons.memory.transfer import background
from clcommons.memory.transfer.routes import SMALL_TRANSFER, Transfer
from clcommons.objects.handle import state_of
from clcommons.objects.leaks import LIVE, Origin, trackers
from clcommons.objects.releasing import exclusively, finalise
from clcommons.objects.resource import Resource, each
from clcommons.ranges import Reservations
from clcommons.raw import ffi, lib
from clcommons.raw.calls import address_of

_PIN_ABOVE = SMALL_TRANSFER
_MARKER, _TEST_IDLE = CommandType.MARKER, PLAIN | WAITS | IF_IDLE
_WRITES = {"r": False, "w": True, "rw": True}


def is_for_writing(flags: str | MapFlags) -> bool:
    if isinstance(flags, str) and flags in _WRITES:
        return _WRITES[flags]
    try:
        return member(MapFlags, flags, "flags") != MapFlags.READ
    except ValueError:
        raise ValueError(f'flags must be "r", "w" or "rw", not {flags!r}') from None


class MappingsByOwner(dict[int, set["Mapping"]]):
    """A storage's release hook: releasing a wrapper ends its mappings. Collecting it does not."""

    def __call__(self, storage: object, owner: int, is_collected: bool) -> None:
        mappings = self.pop(owner, set())
        if not is_collected:
            each(Mapping.close, list(mappings))


class Mapping:
    """An open mapping. It is made and closed under the lock."""

    def __init__(self, memory: Memory, owner: int, writes: bool, queue: QueueState) -> None:
        self.view = InternalView(memory)
        self.storage, self.layout = state_of(memory), layout_of(memory)
        self.owner, self.writes, self.queue = owner, writes, queue
        self.is_open = self._is_filled = False
        self._copy: Array | None = None
        self._unmap: Any = None
        self._ready: EventState | None = None

    def open(self, is_due: bool) -> Array:
        """Reserve the memory, and give its array, which `fill` or `begin_to_fill` makes valid.

        If the map `is_due` and nothing is pending, a small one is filled here, which is quicker.
        """
        storage, layout, hazards = self.storage, self.layout, self.storage.hazards
        mappings = hazards.mappings or Reservations()
        for other in mappings.conflicts(layout.offset, layout.stop, self.writes):
            raise still_mapped(other.writes)
        array, copy = self._make_array(), self._copy
        is_quick = not self._needs_driver_map() if copy is None else layout.nbytes <= _PIN_ABOVE
        if is_due and is_quick:
            self._is_filled = self._submit(_MARKER, None, self.queue, (), _TEST_IDLE) is None
            if self._is_filled and copy is not None:
                Transfer(self.view, copy, False, self.queue).run()
        self._array = weakref.ref(array)
        self._held: list[Any] = [storage, self.queue]
        for resource in self._held:
            resource.hold()
        if storage.release_hook is None:
            storage.release_hook = MappingsByOwner()
        self._by_owner = cast(MappingsByOwner, storage.release_hook)
        self._by_owner.setdefault(self.owner, set()).add(self)
        mappings.of_kind(self.writes).add(self, layout.offset, layout.stop)
        hazards.mappings = mappings
        hazards.refresh()
        LIVE[id(self)] = (Mapped, self, Origin() if trackers else None)
        self.is_open = True
        return array

    def _make_array(self) -> Array:
        storage, layout, context = self.storage, self.layout, self.storage.context
        if storage.host is not None and layout.nbytes:
            address = storage.host_address + layout.offset
            return MappedBase(address, layout, self, storage.lend()).array(layout)
        layout = layout.dense()
        if context.quirks.is_discrete and _PIN_ABOVE < layout.nbytes <= context.pinned_pool.limit:
            self._copy = pinned_array(context, layout)
        else:
            self._copy = np.empty(layout.shape, layout.dtype)
        return MappedBase(address_of(ffi.from_buffer(self._copy)), layout, self, self._copy).array(
            layout
        )

    def _submit(
        self, kind: CommandType, what: Any, queue: QueueState, waits: Any, mode: int
    ) -> Any:
        writes, reads = ((self.view,), ()) if self.writes else ((), (self.view,))
        return submit(kind, what, writes, reads, queue, waits, mode)

    def _needs_driver_map(self) -> bool:
        storage = self.storage
        return storage.context.quirks.may_cache_host_memory and storage.hazards.shadow is None

    def fill(self, events: list[Any]) -> None:
        """Make the array valid, as a plain verb. Call it outside the lock."""
        if self._is_filled:
            return
        copy = self._copy
        if copy is None and self._needs_driver_map():
            finish_verb(self.begin_to_fill(events, PLAIN))
        if copy is None or (self.writes and self.storage.hazards.deferred):
            self._submit(_MARKER, None, self.queue, events, PLAIN | WAITS)
        if copy is not None:
            Transfer(self.view, copy, False, self.queue, events).run()
        self._is_filled = True

    def begin_to_fill(self, events: list[Any], mode: int) -> EventState:
        """Give the held event after which the array is valid."""
        storage = self.storage
        kind = CommandType.MAP_IMAGE if storage.is_image else CommandType.MAP_BUFFER
        with storage.lock:
            if self._copy is not None:
                ready = background.start(
                    Transfer(self.view, self._copy, False, self.queue, events), mode
                )
            elif self._needs_driver_map():
                flags = lib.CL_MAP_READ | lib.CL_MAP_WRITE * self.writes
                address = storage.host_address + self.layout.offset
                step = storage.map_step(self.layout, flags, address)
                ready = self._submit(kind, step, self.queue, events, mode | HELD)
                self._unmap = (
                    lib.clEnqueueUnmapMemObject,
                    (storage.handle, ffi.cast("void *", address)),
                )
            else:
                ready = self._submit(kind, None, self.queue, events, mode | HELD)
            ready.kind, self._ready, self._is_filled = kind, ready, True
            ready.hold()
            self._held.append(ready)
            if isinstance(ready, PendingEvent):
                ready.add_dependent(self._close_if_failed)
            self._close_if_failed()
            return ready

    def _close_if_failed(self) -> None:
        if self._ready is not None and self._ready.outcome:
            self.close()

    def close(self, queue: QueueState | None = None, events: Any = ()) -> Any:
        """End the mapping without waiting. With a `queue` to do it on, give the held event."""
        if not self.is_open:
            return None
        self.is_open = False
        del LIVE[id(self)]
        self._forget()
        if (array := self._array()) is not None:
            array.flags.writeable = array.base.flags.writeable = False  # type: ignore[union-attr]
        try:
            if queue is None and self._copy is None and self._unmap is None:
                return None
            if queue is not None:
                return self._write_back(queue, events, HELD)
            queue = self.queue
            if queue.deferred or queue.failure:  # what the host wrote must not fail with those
                queue = own_queue(queue.context, "uploads", queue.device)
            done = self._write_back(queue, (), INHERITED)
            return done and done.drop()
        finally:
            self._copy = None
            self.view.release()
            each(Resource.drop, self._held)

    def _forget(self) -> None:
        hazards, mappings = self.storage.hazards, self.storage.hazards.mappings
        assert mappings is not None
        mappings.of_kind(self.writes).remove(self, self.layout.offset)
        hazards.mappings = (
            mappings if mappings.readers.entries or mappings.writers.entries else None
        )
        hazards.refresh()
        self._by_owner.get(self.owner, set()).discard(self)

    def _write_back(self, queue: QueueState, events: Any, mode: int) -> Any:
        ready, kind = self._ready, CommandType.UNMAP_MEM_OBJECT
        if ready is not None and ready.outcome is None:
            events = [*events, ready]
        is_valid = self._is_filled and not (ready is not None and ready.outcome)
        if is_valid and self._unmap is not None:
            return self._submit(kind, self._unmap, queue, events, mode | HELD)
        if not (is_valid and self.writes and self._copy is not None):
            return submit(kind, None, (), (), queue, events, mode) if mode & HELD else None
        transfer = Transfer(self.view, self._copy, True, queue, events)
        is_alone = not (events or queue.is_busy or queue.exported or self.storage.exported)
        if (
            is_alone
            and mode & INHERITED
            and self.layout.nbytes <= _PIN_ABOVE
            and self.storage.is_quiet()
        ):
            return transfer.run(WAITS | KEEPS)  # that is quicker than to watch for its end
        self.storage.hazards.inherit()  # the map only read, so others may still be reading
        done = background.start(transfer, mode)
        done.kind = kind
        return done


class MappedBase(ArrayBase):
    """Keeps a mapping open while any array over it lives.

    It must not refer to a wrapper, since the collector cannot see a cycle through an ndarray.
    """

    def __init__(self, address: int, layout: Layout, mapping: Mapping, keep: object) -> None:
        super().__init__(address, layout.stop - layout.offset, keep, mapping.writes)
        self.mapping = mapping

    def __del__(self, finalise: Any = finalise) -> None:
        if self.mapping.is_open:
            finalise(self.mapping.storage.lock, self.mapping.close)


class Mapped:
    """A mapped region. Releasing it unmaps, and as a context manager it yields its `array`.

    Examples:
        >>> with cl.wrap([1, 2]) as buffer, cl.with_release(buffer.mmap("r")) as mapped:
        ...     mapped.array.sum()
        np.int64(3)
    """

    def __init__(self, mapping: Mapping, array: Array) -> None:
        self._mapping = mapping
        self._array: Array | None = array

    @property
    def array(self) -> Array:
        """The memory. After the unmap it stays safe to read, but is no longer the buffer's."""
        array = self._array
        if array is None or not self._mapping.is_open:
            raise ReleasedError("this mapping has been released")
        return array

    @property
    def released(self) -> bool:
        """Whether it has been unmapped, by its own release or by its buffer's."""
        return self._array is None or not self._mapping.is_open

    def release(self) -> None:
        """Unmap. Later commands, on any queue, see what was written."""
        try:
            if self._mapping.is_open:
                exclusively(self._mapping.storage.lock, self._mapping.close, True)
        finally:
            self._array = None

    def __enter__(self) -> Array:
        return self.array

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.release()

    def __reduce_ex__(self, protocol: object) -> Any:
        raise TypeError("a mapping cannot be copied or pickled; copy its array")

    def __repr__(self) -> str:
        layout, purpose = self._mapping.layout, "rw" if self._mapping.writes else "r"
        details = "released" if self.released else f"{layout.shape} {layout.dtype} {purpose}"
        return f"<Mapped {details}>"


def mapping_of(mapped: Mapped, memory: Memory) -> Mapping:
    """The state of `mapped`, which must be a mapping of `memory`."""
    mapping = expect(mapped, Mapped, "mapped")._mapping
    if mapping.storage is not state_of(memory):
        raise ValueError("mapped is a mapping of other memory")
    return mapping
