"""The state behind a memory object: its block, who has used it, and its way back to the pool."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from clcommons.conversion import Array
from clcommons.enums import MemFlags, MemObjectType
from clcommons.memory import commands
from clcommons.memory.flags import ACCESS
from clcommons.memory.layout import Layout
from clcommons.memory.usage import Usage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, create
from clcommons.runtime import dispatcher
from clcommons.runtime.lane import Lane, Step
from clcommons.runtime.query import known
from clcommons.runtime.resource import Resource, each
from clcommons.runtime.site import Resident, Site
from clcommons.runtime.tickets import Ticket

if TYPE_CHECKING:
    from clcommons.memory.mapping import Mapping

_WINDOWS_KEPT = 8  # NVIDIA's launches crawl when a buffer has hundreds of sub-buffers


def handle_bytes(handle: CData) -> bytes:
    """A handle as a kernel argument."""
    return bytes(ffi.buffer(ffi.new("void **", handle)))


class Loan:
    """Lives as long as any NumPy array over a storage's host memory, and keeps that memory."""

    def __init__(self, memory: object) -> None:
        self.memory = memory


class Storage(Resident):
    """A linear block. `host` is the block itself, where the device works in our memory.

    `layout` is what its present owner made it for. `life` counts its owners, in a pool.
    """

    __slots__ = (
        "_is_destroyed", "_loan", "age", "argument", "capacity", "flags", "frozen", "guests",
        "host", "keeper", "key", "layout", "life", "maps", "mirror", "must_outlast_work",
        "named_flags", "root", "tickets", "usage", "windows",
    )  # fmt: skip
    retain_call = lib.clRetainMemObject
    release_call = lib.clReleaseMemObject
    kind = MemObjectType.BUFFER
    is_image = False

    def __init__(
        self, handle: CData, site: Site, layout: Layout, flags: int, parent: Resource | None = None
    ) -> None:
        super().__init__(handle, site, parent)
        self.layout = layout
        self.flags = flags
        self.named_flags = known(MemFlags, flags)
        self.capacity = layout.nbytes
        self.argument = handle_bytes(handle)
        self.root = (handle, 0)  # a sub-buffer cannot be cut from a sub-buffer
        self.usage = Usage()
        self.maps: list[Mapping] = []
        self.windows: dict[tuple[int, int], tuple[CData, bytes]] = {}
        self.tickets: list[Ticket] = []
        self.host: Array | None = None
        self.mirror: Any = None
        self.keeper: object = None
        self.guests: list[Lane] = []
        self.frozen = self.must_outlast_work = self._is_destroyed = False
        self.key = self.age = self.life = 0
        self._loan: weakref.ref[Loan] | None = None

    def back_with(self, host: Array) -> None:
        """`host` holds the contents, and must outlive the driver's object."""
        try:
            dispatcher.keep_until_destroyed(self.handle, host)
        except BaseException:
            self.destroy()
            raise
        self.host = host
        self.must_outlast_work = not self.site.coherent or self.mirror is not None

    def depend_on(self, keeper: object) -> None:
        """Keep a foreign object, whose end would free the memory, until all work on it ends."""
        self.keeper = keeper
        self.must_outlast_work = True

    def add_guest(self, lane: Lane) -> None:
        """From now on, keep our commands on this memory in order with all that `lane` is given."""
        if lane not in self.guests:
            lane.hold()
            self.guests.append(lane)
            self.usage.revoke()

    def claim(self, lane: Lane, start: int, stop: int, writes: bool, plain: bool) -> Sequence[Lane]:
        return self.usage.claim(lane, start, stop, writes, plain)

    def unclaim(self, lane: Lane) -> None:
        self.usage.unclaim(lane)

    def is_quiet(self) -> bool:
        return self.usage.is_quiet()

    def may_hold(self, array: Array) -> bool:
        """Whether `array` may lie in the block itself, as a shared or a once mapped one can."""
        is_exposed = self.host is not None and (not self.key or self._loan is not None)
        return is_exposed and np.may_share_memory(array, self.host)

    def close_failed_maps(self) -> None:
        for mapping in [mapping for mapping in self.maps if mapping.has_failed]:
            mapping.close()

    def lend(self) -> Loan:
        """What an array over `host` must hold. While it lives, the block goes to nobody else."""
        loan = self._loan() if self._loan else None
        if loan is None:
            loan = Loan(self.host)
            self._loan = weakref.ref(loan)
        return loan

    def transfer_steps(
        self, layout: Layout, host: CData, upward: bool, blocking: bool = False
    ) -> list[Step]:
        return commands.transfer(self, layout, host, upward, blocking)

    def as_operand(self, layout: Layout) -> "tuple[Storage, Layout]":
        """What a fill or a copy of `layout` is to act on."""
        return self, layout

    def fill_steps(self, layout: Layout, item: bytes) -> list[Step] | None:
        """The steps of a fill, or `None` if it must go through a packed block."""
        return commands.fill(self.handle, layout, item) if layout.contiguous else None

    def copy_steps(self, layout: Layout, source: Any, origin: Layout) -> list[Step] | None:
        """The steps of a copy to here, or `None` if it must go through a packed block."""
        if source.is_image:
            if not layout.contiguous:
                return None
            steps: list[Step] = source.linear_copy_steps(origin, self, layout.offset, False)
            return steps
        if source.root[0] == self.root[0]:
            is_apart = source is self and not layout.overlaps(origin)
            if not (is_apart and layout.contiguous and origin.contiguous):
                return None
        is_alike = (layout.shape, layout.dtype) == (origin.shape, origin.dtype)
        if not (is_alike or layout.contiguous or origin.contiguous):
            return None
        return commands.copy(source, origin, self, layout)

    def map_step(self, layout: Layout, flags: int, address: int) -> Step:
        span = (self.handle, False, flags, layout.offset, layout.stop - layout.offset)
        return commands.mapping(lib.clEnqueueMapBuffer, span, address)

    def window(self, layout: Layout, what: str) -> tuple[CData, bytes]:
        """The handle for exactly `layout`, and the same as a kernel argument."""
        if layout.nbytes in (0, self.layout.nbytes):
            return self.handle, self.argument
        root, start = self.root[0], self.root[1] + layout.offset
        if not layout.contiguous:
            raise ValueError(f"{what} must be contiguous, and this slice is not; use a copy")
        if start % self.site.alignment:
            raise ValueError(
                f"{what} is a slice that starts {start} bytes into its buffer, and the device "
                f"needs an alignment of {self.site.alignment} bytes; start it at a multiple of "
                "that, or pass the whole buffer and an offset"
            )
        region = (start, layout.nbytes)
        if region in self.windows:
            self.windows[region] = self.windows.pop(region)  # the newest last
        else:
            kind, bounds = lib.CL_BUFFER_CREATE_TYPE_REGION, ffi.new("cl_buffer_region *", region)
            handle = create(lib.clCreateSubBuffer, root, self.flags & ACCESS, kind, bounds)
            self.windows[region] = handle, handle_bytes(handle)
        return self.windows[region]

    def prune_windows(self) -> None:
        """Bound the sub-buffers, unless a user or a waiting command may have one's handle."""
        if (
            len(self.windows) >= 2 * _WINDOWS_KEPT
            and not self.exported
            and self.holds == self.owners
        ):
            self._close_windows(_WINDOWS_KEPT)

    def _close_windows(self, kept: int = 0) -> None:
        self.usage.revoke()
        handles = [self.windows.pop(region)[0] for region in list(self.windows)[: -kept or None]]
        each(lambda handle: self.give_back(self.release_call, handle), handles)

    def retire(self) -> None:
        if not self.key or self.exported or (self._loan is not None and self._loan() is not None):
            self._destroy_when_unused()
            return
        self.life += 1
        self.usage.owe()
        try:
            if self.windows:
                self._close_windows()
        finally:
            self.site.pool.put(self)

    def _destroy_when_unused(self) -> None:
        # NVIDIA's driver reports the destruction before commands have done with the host's memory.
        if self.must_outlast_work:
            self.must_outlast_work = False
            self.site.outlast(self)
        if not self.holds and not self._is_destroyed:
            self.destroy()

    def destroy(self) -> None:
        self._is_destroyed = True
        if self.mirror is not None:
            self.mirror.close()
        self.host = self.mirror = self.keeper = None
        try:
            self._close_windows()
        finally:
            try:
                super().destroy()
            finally:
                each(Lane.drop, self.guests)
