"""Guard bytes around buffers, by which a launch finds a kernel's writes past either end."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, override

import numpy as np

from clcommons.enums import MemFlags
from clcommons.errors import OutOfBoundsError
from clcommons.execution.commands import Step
from clcommons.execution.context_state import ContextState, all_contexts
from clcommons.execution.queue_state import QueueState
from clcommons.memory import steps
from clcommons.memory.allocation import check_size, create_buffer, host_block
from clcommons.memory.flags import ACCESS
from clcommons.memory.layout import Layout
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, call, create

_WIDEST_TYPE = 128  # a double16, since a parameter's type may be wider than its buffer's dtype
_LARGEST_GUARD = 64 << 20
# As a half, a float or a double, each of these repeated is a moderate negative number, which
# arithmetic changes. The buffers of a launch get different ones, so that a copy shows too.
_PATTERNS = (0xC0, 0xBF, 0xC1, 0xBE, 0xC2, 0xBD)
_BYTE = np.dtype(np.uint8)

guard_requests: list[object] = []
"""The open `check_bounds` scopes. While there are any, new buffers get guards."""
if os.environ.get("CLCOMMONS_CHECK_BOUNDS", "0") not in ("", "0"):
    guard_requests.append("the whole run")


@contextlib.contextmanager
def check_bounds() -> Iterator[None]:
    """Surround the buffers and arrays made in this block, on any thread, with guard bytes.

    For as long as they live, a launch on one waits for its kernel, and raises `OutOfBoundsError`
    if that wrote to a guard. `CLCOMMONS_CHECK_BOUNDS=1` does the same for a whole run.

    Examples:
        >>> source = "kernel void add(global int *x) { x[get_global_id(0)] += 1; }"
        >>> with cl.check_bounds(), cl.Program(source) as program, cl.Buffer(60, np.int32) as x:
        ...     program["add"](64, x)
        Traceback (most recent call last):
        clcommons.errors.OutOfBoundsError: add wrote to x[60], past the end of its 60 elements...
    """
    guard_requests.append(request := object())
    try:
        yield
        for context in all_contexts():  # an array has no memory until it is computed
            context.submit_expressions(None)
    finally:
        guard_requests.remove(request)


class GuardedStorage(Storage):
    """A block in the middle of the buffer `whole`, with `guard` bytes on each side."""

    __slots__ = ("guard", "whole")
    guard: int
    whole: CData

    def guards(self) -> list[Layout]:
        return [Layout((self.guard,), _BYTE, at) for at in (0, self.guard + self.capacity)]

    @override
    def retire(self) -> None:
        self._destroy_when_unused()  # the pool would not count the guards against its limit

    @override
    def destroy(self) -> None:
        try:
            super().destroy()
        finally:
            self.give_back(self.release_call, self.whole)


def new_guarded(context: ContextState, layout: Layout, flags: int, key: int) -> Storage:
    """What stands in for `new_pooled` under `check_bounds`."""
    group = max(device.max_work_group_size for device in context.devices.values())
    guard = min(group * max(layout.dtype.itemsize, _WIDEST_TYPE), _LARGEST_GUARD)
    guard += -guard % context.alignment
    size, host = layout.nbytes or 1, None
    check_size(context, size + 2 * guard)
    if not context.quirks.may_cache_host_memory:
        host = host_block(context, size + 2 * guard)
    whole = create_buffer(context, size + 2 * guard, MemFlags.READ_WRITE, host)
    try:
        if host is None:
            kind, bounds = lib.CL_BUFFER_CREATE_TYPE_REGION, ffi.new("size_t[]", [guard, size])
            handle = create(lib.clCreateSubBuffer, whole, flags & ACCESS, kind, bounds)
        else:  # not a sub-buffer, of which PoCL would make no image
            host = host[guard : guard + size]
            handle = create_buffer(context, size, flags, host)
    except BaseException:
        context.give_back(lib.clReleaseMemObject, whole)
        raise
    storage = GuardedStorage(handle, context, layout, flags)
    storage.whole, storage.guard, storage.key = whole, guard, key
    if host is None:
        storage.root = whole, guard
    else:
        storage.back_with(host)
    return storage


class GuardedArgument(NamedTuple):
    """The part of a guarded block that a parameter points to, in elements of `item_size` bytes."""

    name: str
    writes: bool
    item_size: int
    storage: GuardedStorage
    layout: Layout


class BoundsCheck:
    """The guards of one launch's arguments."""

    def __init__(self, kernel: str, arguments: list[GuardedArgument]) -> None:
        self._kernel, self._arguments = kernel, arguments
        storages = dict.fromkeys(argument.storage for argument in arguments)
        self._patterns = dict(zip(storages, itertools.cycle(_PATTERNS)))

    def steps(self) -> list[Step]:
        """What must come before the kernel."""
        return [
            step
            for storage, pattern in self._patterns.items()
            for guard in storage.guards()
            for step in steps.fill(storage.whole, guard, bytes([pattern]))
        ]

    def verify(self, queue: QueueState) -> None:
        """Wait for the kernel under the lock, so that no other launch can be taken for it."""
        queue.mark().wait_and_drop()
        faults = []
        for storage, pattern in self._patterns.items():
            found = np.empty(storage.guard, _BYTE)
            for guard in storage.guards():
                place = storage.whole, True, guard.offset, guard.nbytes, ffi.from_buffer(found)
                call(lib.clEnqueueReadBuffer, queue.handle, *place, 0, NULL, NULL)
                if (changed := np.flatnonzero(found != pattern)).size:
                    faults.append(self._describe(storage, changed + guard.offset - storage.guard))
        if faults:
            raise OutOfBoundsError("\n".join(faults))

    def _describe(self, storage: GuardedStorage, offsets: Any) -> str:
        """`offsets` are those of the changed bytes in one guard, from the start of the block."""
        is_after = offsets[0] >= 0
        nearest, farthest = offsets[[0, -1] if is_after else [-1, 0]]
        # Of several slices of the block, blame the one that can be written and lies nearest.
        name, _, size, _, layout = max(
            (argument for argument in self._arguments if argument.storage is storage),
            key=lambda a: (a.writes, a.layout.stop if is_after else -a.layout.offset),
        )
        first, last = ((offset - layout.offset) // size for offset in (nearest, farthest))
        text = (
            f"{self._kernel} wrote to {name}[{first}], "
            f"{'past the end' if is_after else 'before the start'} of its "
            f"{layout.nbytes // size:,} elements"
        )
        return text if first == last else f"{text}, and as far as {name}[{last}]"
