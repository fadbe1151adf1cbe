"""The state behind a memory object: its block, and its way back to the pool."""

import weakref
from typing import Any, override

import numpy as np

from clcommons.conversion import Array
from clcommons.enums import MemFlags, MemObjectType
from clcommons.execution import dispatcher
from clcommons.execution.commands import Step
from clcommons.execution.context_state import ContextResource, ContextState
from clcommons.execution.hazards import HazardTracker
from clcommons.execution.queue_state import QueueState
from clcommons.memory import steps
from clcommons.memory.flags import ACCESS
from clcommons.memory.layout import Layout
from clcommons.objects.query import known
from clcommons.objects.resource import each
from clcommons.ranges import RangeSet
from clcommons.raw import core, ffi, lib
from clcommons.raw.calls import CData, address_of, create

_SUB_BUFFERS_KEPT = 8  # NVIDIA's launches crawl when a buffer has hundreds of sub-buffers


def handle_bytes(handle: CData) -> bytes:
    """A handle as a kernel argument."""
    return bytes(ffi.buffer(ffi.new("void **", handle)))


class Loan:
    """Lives as long as any NumPy array over a storage's host memory, and keeps that memory."""

    def __init__(self, memory: object) -> None:
        self.memory = memory


class Storage(ContextResource):
    """A linear block.

    Attributes:
        layout: What its present owner made it for.
        key: Under which it goes to the pool, or 0 if it never does.
        life: How many owners it has had before this one.
        host: The block itself, where the device works in our memory.
        is_coherent: Whether the host may use `host` whenever no command of ours is pending.
        root: The buffer that it is part of, and its offset there.
        argument: The handle as a kernel's argument.
        ordinary_argument: The same, if a parameter need check nothing but the dtype.
        keeper: A foreign object whose end would free the memory.
        listing: Where its context lists it, if it shares a user's array.
    """

    __slots__ = (
        "_is_destroyed", "_loan", "age", "argument", "capacity", "flags", "hazards", "host",
        "host_address", "is_coherent", "keeper", "key", "layout", "life", "listing",
        "must_outlast_work", "named_flags", "ordinary_argument", "root", "sub_buffers",
    )  # fmt: skip
    retain_call = lib.clRetainMemObject
    release_call = lib.clReleaseMemObject
    kind = MemObjectType.BUFFER
    is_image = False

    def __init__(
        self,
        handle: CData,
        context: ContextState,
        layout: Layout,
        flags: int,
        parent: "Storage | None" = None,
    ) -> None:
        super().__init__(handle, context, parent)
        self.layout = layout
        self.flags = flags
        self.named_flags = known(MemFlags, flags)
        self.capacity = layout.nbytes
        self.argument = handle_bytes(handle)
        self.ordinary_argument: bytes | None = None
        self.checked = {}
        self.root = (handle, 0)
        self.hazards: HazardTracker = HazardTracker() if parent is None else parent.hazards
        self.sub_buffers: dict[tuple[int, int], tuple[CData, bytes]] = {}
        self.host: Array | None = None
        self.keeper: object = None
        self.listing: RangeSet[Storage] | None = None
        self.is_coherent = self.must_outlast_work = self._is_destroyed = False
        self.key = self.age = self.life = self.host_address = 0
        self._loan: weakref.ref[Loan] | None = None

    def back_with(self, host: Array) -> None:
        """`host` holds the contents, and must outlive the driver's object."""
        try:
            dispatcher.keep_until_destroyed(self.handle, host)
        except BaseException:
            self.destroy()
            raise
        self.host, self.host_address = host, address_of(ffi.from_buffer(host))
        is_copied = self.hazards.shadow is not None
        self.must_outlast_work = is_copied or self.context.quirks.may_cache_host_memory
        self.is_coherent = not self.must_outlast_work

    def depend_on(self, keeper: object) -> None:
        """Keep a foreign object until all work on the memory has ended."""
        self.keeper = keeper
        self.must_outlast_work = True

    def add_foreign_queue(self, queue: QueueState) -> None:
        """From now on, keep our commands on this memory in order with all that `queue` is given."""
        if queue not in self.hazards.foreign_queues:
            queue.hold()
            self.hazards.foreign_queues += (queue,)
            self.hazards.refresh()

    def is_quiet(self) -> bool:
        """Whether every command that was issued on it is known to have ended."""
        return not self.hazards.busy_queues()

    @property
    def is_written_unseen(self) -> bool:
        """Whether it can change without a command of ours."""
        is_shared = not self.key or self.exported or self.hazards.foreign_queues
        return bool(is_shared or self.is_open_to_host)

    @property
    def is_open_to_host(self) -> bool:
        """Whether the user has a NumPy array on it, as a shared or a mapped block has."""
        is_shared = self.host is not None and not self.key
        return bool(self.hazards.mappings or is_shared or self._is_lent())

    def _is_lent(self) -> bool:
        return self._loan is not None and self._loan() is not None

    def may_hold(self, array: Array) -> bool:
        """Whether `array` may lie in the block itself, as a shared or a once mapped one can."""
        is_exposed = self.host is not None and (not self.key or self._loan is not None)
        return is_exposed and np.may_share_memory(array, self.host)

    def lend(self) -> Loan:
        """What an array over `host` must hold. While it lives, the block goes to nobody else."""
        loan = self._loan() if self._loan else None
        if loan is None:
            loan = Loan(self.host)
            self._loan = weakref.ref(loan)
        return loan

    def transfer_steps(
        self, layout: Layout, host: CData, to_device: bool, blocking: bool = False
    ) -> list[Step]:
        return steps.transfer(self, layout, host, to_device, blocking)

    @property
    def operand(self) -> "Storage":
        """What a fill or a copy is to act on."""
        return self

    def fill_steps(self, layout: Layout, item: bytes) -> list[Step] | None:
        """The steps of a fill, or `None` if it must go through a packed block."""
        return steps.fill(self.handle, layout, item) if layout.contiguous else None

    def copy_steps(self, layout: Layout, source: Any, origin: Layout) -> list[Step] | None:
        """The steps of a copy to here, or `None` if it must go through a packed block."""
        if source.is_image:
            if not layout.contiguous or (layout.offset and self.context.quirks.scales_copy_offsets):
                return None
            return list(source.linear_copy_steps(origin, self, layout.offset, False))
        if source.root[0] == self.root[0]:
            is_apart = source is self and not layout.overlaps(origin)
            if not (is_apart and layout.contiguous and origin.contiguous):
                return None
        is_alike = (layout.shape, layout.dtype) == (origin.shape, origin.dtype)
        if not (is_alike or layout.contiguous or origin.contiguous):
            return None
        return steps.copy(source, origin, self, layout)

    def map_step(self, layout: Layout, flags: int, address: int) -> Step:
        span = (self.handle, False, flags, layout.offset, layout.stop - layout.offset)
        return steps.mapping(lib.clEnqueueMapBuffer, span, address)

    def sub_buffer(self, layout: Layout, what: str) -> tuple[CData, bytes]:
        """The handle for exactly `layout`, and the same as a kernel argument."""
        if layout.nbytes in (0, self.layout.nbytes):
            return self.handle, self.argument
        root, start = self.root[0], self.root[1] + layout.offset
        if not layout.contiguous:
            raise ValueError(f"{what} must be contiguous, and this slice is not; use a copy")
        if start % self.context.alignment:
            raise ValueError(
                f"{what} is a slice that starts {start} bytes into its buffer, and the device "
                f"needs an alignment of {self.context.alignment} bytes; start it at a multiple of "
                "that, or pass the whole buffer and an offset"
            )
        region = (start, layout.nbytes)
        if region in self.sub_buffers:
            self.sub_buffers[region] = self.sub_buffers.pop(region)  # the newest last
        else:
            kind, bounds = lib.CL_BUFFER_CREATE_TYPE_REGION, ffi.new("cl_buffer_region *", region)
            handle = create(lib.clCreateSubBuffer, root, self.flags & ACCESS, kind, bounds)
            self.sub_buffers[region] = handle, handle_bytes(handle)
        return self.sub_buffers[region]

    def prune_sub_buffers(self) -> None:
        """Bound their number, unless a user or a deferred command may have one's handle."""
        is_ours_alone = not self.exported and self.holds == self.owners
        if len(self.sub_buffers) >= 2 * _SUB_BUFFERS_KEPT and is_ours_alone:
            self._release_sub_buffers(_SUB_BUFFERS_KEPT)

    def _release_sub_buffers(self, kept: int = 0) -> None:
        self.checked.clear()
        oldest = list(self.sub_buffers)[: -kept or None]
        handles = [self.sub_buffers.pop(region)[0] for region in oldest]
        each(lambda handle: self.give_back(self.release_call, handle), handles)

    @override
    def export(self) -> None:
        super().export()
        self.is_coherent = False

    @override
    def retire(self) -> None:
        if not self.key or self.exported or self._is_lent():
            self._destroy_when_unused()
            return
        self.life += 1
        hazards = self.hazards
        hazards.inherit()  # the next owner cannot know of these uses
        if hazards.failure or hazards.before_write:
            hazards.failure = hazards.before_write = None
            hazards.refresh()
        try:
            if self.sub_buffers:
                self._release_sub_buffers()
        finally:
            self.context.pool.put(self)

    def _destroy_when_unused(self) -> None:
        # NVIDIA's driver reports the destruction before commands have done with the host's memory.
        if self.must_outlast_work:
            self.must_outlast_work = False
            self.context.hold_until_idle(self)
        if self.holds:
            self.context.released.add(self)
        elif not self._is_destroyed:
            self.destroy()

    @override
    def destroy(self) -> None:
        self._is_destroyed = True
        if self.listing is not None:
            self.listing.remove(self, self.host_address)
        self.host = self.keeper = self.listing = None
        hazards, foreign_queues = self.hazards, []
        if not self.is_quiet():  # the driver keeps the memory until then
            self.context.released.add(self)
        if self.parent is self.context:  # an image shares the tracker of the buffer that it lies in
            if hazards.shadow is not None:
                hazards.shadow.close()
            hazards.shadow, foreign_queues = None, list(hazards.foreign_queues)
        try:
            self._release_sub_buffers()
        finally:
            try:
                super().destroy()
            finally:
                each(QueueState.drop, foreign_queues)


core.register(Storage=Storage)
