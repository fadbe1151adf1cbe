"""Seeing device memory as a NumPy array.

A driver's mapping ends at the unmap, and an array can outlive that. So arrays only ever lie in
memory of ours: the block itself where the device works in it, and otherwise a copy, which is
written back at the unmap.
"""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from clcommons.conversion import Array
from clcommons.enums import CommandType, MapFlags, member
from clcommons.errors import Error, ReleasedError
from clcommons.memory import commands, transfer
from clcommons.memory.anchor import Anchor
from clcommons.memory.layout import Layout
from clcommons.memory.pinning import pinned_array
from clcommons.raw import ffi, lib
from clcommons.raw.calls import address_of
from clcommons.runtime.completion import Completion
from clcommons.runtime.lane import EVENT, MARKER, Access, Label, Lane
from clcommons.runtime.leaks import LIVE, Origin, trackers
from clcommons.runtime.ordering import FREE
from clcommons.runtime.releasing import exclusively, finalise
from clcommons.runtime.resource import each

if TYPE_CHECKING:
    from clcommons.memory.array import DeviceArray

_PIN_ABOVE = commands.NON_BLOCKING_LIMIT
_WRITES = {"r": False, "w": True, "rw": True}
_UNMAP_LABEL: Label = (CommandType.UNMAP_MEM_OBJECT, 0)


def is_for_writing(flags: str | MapFlags) -> bool:
    if isinstance(flags, str) and flags in _WRITES:
        return _WRITES[flags]
    try:
        return member(MapFlags, flags, "flags") != MapFlags.READ
    except ValueError:
        raise ValueError(f'flags must be "r", "w" or "rw", not {flags!r}') from None


class Mapping:
    """An open mapping, as its storage lists it. It is made and closed under the lock."""

    def __init__(self, memory: "DeviceArray", writes: bool, lane: Lane) -> None:
        self.storage, self.layout = memory._live(), memory._layout
        self.owner: int | None = id(memory if memory._owner is None else memory._owner)
        self.writes, self.lane = writes, lane
        self.is_open = False
        self.copy: Array | None = None
        self._unmap: Any = None
        self._ready: Completion | None = None
        self.storage.close_failed_maps()
        for other in self.storage.maps:
            is_apart = other.storage is self.storage and not other.layout.overlaps(self.layout)
            if (writes or other.writes) and not is_apart:
                raise other.in_the_way()

    @property
    def has_failed(self) -> bool:
        return self._ready is not None and bool(self._ready.outcome)

    def in_the_way(self) -> Error:
        return Error(
            f"this memory is still mapped for {'writing' if self.writes else 'reading'}: release "
            "the mapping, or leave its `with` block, first",
            lib.CL_INVALID_OPERATION,
        )

    def _access(self, writes: bool) -> Access:
        return self.storage, self.layout.offset, self.layout.stop, writes

    def open(self, waits: list[Completion], order: int) -> tuple[Array, Completion | None]:
        """The array, and the held event after which it is valid. A plain map may need none."""
        storage, layout, lane = self.storage, self.layout, self.lane
        kind = CommandType.MAP_IMAGE if storage.is_image else CommandType.MAP_BUFFER
        label = (kind, layout.nbytes)
        keep: object
        if storage.host is not None and layout.nbytes:
            address = address_of(ffi.from_buffer(storage.host)) + layout.offset
            keep = storage.lend()
            if order == FREE or waits or not transfer.is_settled(storage, lane):
                self._ready = self._map_in_place(address, waits, order, label)
        else:
            layout, site = layout.dense(), lane.site
            is_pinnable = site.discrete and _PIN_ABOVE < layout.nbytes <= site.pinned_pool.limit
            copy = (
                pinned_array(site, layout) if is_pinnable else np.empty(layout.shape, layout.dtype)
            )
            is_due = order != FREE and not waits
            if not (is_due and transfer.at_once(storage, self.layout, copy, False, lane)):
                access = self._access(False)
                self._ready = transfer.start(lane, access, self.layout, copy, waits, order, label)
            address, keep, self.copy = address_of(ffi.from_buffer(copy)), copy, copy
        anchor = MappedAnchor(address, layout, self, keep)
        array = anchor.array(layout)
        self._array = weakref.ref(array)
        self._held: list[Any] = [storage, lane, *filter(None, [self._ready])]
        for resource in self._held:
            resource.hold()
        storage.usage.revoke()
        storage.maps.append(self)
        LIVE[id(self)] = (Mapped, self, Origin() if trackers else None)
        self.is_open = True
        return array, self._ready

    def _map_in_place(
        self, address: int, waits: list[Completion], order: int, label: Label
    ) -> Completion:
        storage, steps = self.storage, MARKER
        if storage.mirror is None:
            flags = lib.CL_MAP_READ | (lib.CL_MAP_WRITE if self.writes else 0)
            steps = [storage.map_step(self.layout, flags, address)]
            self._unmap = (
                lib.clEnqueueUnmapMemObject,
                (storage.handle, ffi.cast("void *", address)),
            )
        access = self._access(self.writes)
        ready: Completion = self.lane.submit(steps, [access], waits, order, EVENT, label)
        return ready

    def close(self, lane: Lane | None = None, waits: list[Completion] | None = None) -> Any:
        """End the mapping without waiting. With a `lane` to do it on, give the held event."""
        if not self.is_open:
            return None
        self.is_open = False
        del LIVE[id(self)]
        self.storage.maps.remove(self)
        if (array := self._array()) is not None:
            array.flags.writeable = array.base.flags.writeable = False  # type: ignore[union-attr]
        try:
            done = self._give_back(lane or self._own_lane(), waits or [], lane is not None)
            if lane is None and done is not None:
                done.drop()
                self.storage.usage.owe()
            return done
        finally:
            self.copy = None
            each(lambda resource: resource.drop(), self._held)

    def _own_lane(self) -> Lane:
        # Behind a user event that fails, what the host wrote would be lost.
        lane = self.lane
        return lane.site.own_lane("uploads", lane.device) if lane.backlog.commands else lane

    def _give_back(self, lane: Lane, waits: list[Completion], wants_event: bool) -> Any:
        ready, access = self._ready, self._access(self.writes)
        if ready is not None and ready.outcome is None:
            waits = [*waits, ready]
        if ready is None or not ready.outcome:
            if self._unmap is not None:
                return lane.submit([self._unmap], [access], waits, FREE, EVENT, _UNMAP_LABEL)
            if self.copy is not None and self.writes:
                self.storage.usage.owe()  # the map only read, so others may still be reading
                is_due = not (waits or wants_event) and self.layout.nbytes <= _PIN_ABOVE
                if is_due and transfer.at_once(self.storage, self.layout, self.copy, True, lane):
                    return None
                label = (CommandType.UNMAP_MEM_OBJECT, self.layout.nbytes)
                return transfer.start(lane, access, self.layout, self.copy, waits, FREE, label)
        return lane.submit(MARKER, (), waits, FREE, EVENT, _UNMAP_LABEL) if wants_event else None


class MappedAnchor(Anchor):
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
    """A mapped region. Releasing it unmaps, and as a context manager it yields its `array`."""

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
