"""The verbs of all memory that has a shape: buffers, shared virtual memory and images."""

import contextlib
import copy
import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from clcommons.checks import expect, kind_of
from clcommons.conversion import Array, DType, convert
from clcommons.enums import CommandType, MapFlags, MigrationFlags, Named, member
from clcommons.lifetime import let_release
from clcommons.memory import commands, transfer
from clcommons.memory.allocation import obtain
from clcommons.memory.base import Memory
from clcommons.memory.flags import NO_HOST_READ, NO_HOST_WRITE, READ_WRITE
from clcommons.memory.layout import Layout
from clcommons.memory.mapping import Mapped, Mapping, is_for_writing
from clcommons.memory.storage import Storage
from clcommons.raw import lib
from clcommons.runtime.event import Event, WaitFor, event_list
from clcommons.runtime.lane import (
    EVENT,
    HOST_EVENT,
    MARKER,
    NO_EVENT,
    Access,
    Label,
    Lane,
    Step,
    refuse_gates,
)
from clcommons.runtime.ordering import FREE, PLAIN
from clcommons.runtime.queue import Queue

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_COPY_KINDS = {
    (False, False): CommandType.COPY_BUFFER,
    (False, True): CommandType.COPY_BUFFER_TO_IMAGE,
    (True, False): CommandType.COPY_IMAGE_TO_BUFFER,
    (True, True): CommandType.COPY_IMAGE,
}


def check_shape(given: tuple[int, ...], wanted: tuple[int, ...], what: str) -> None:
    """Shapes must agree but for axes of length 1, or one must be the other flattened."""
    if given != wanted:
        a, b = ([length for length in shape if length != 1] for shape in (given, wanted))
        if a != b and (math.prod(a) != math.prod(b) or min(len(given), len(wanted)) > 1):
            raise ValueError(f"{what} has shape {given}, and it must have shape {wanted}")


class DeviceArray(Memory):
    """Memory with a shape and a dtype.

    Each verb takes `queue=` and `wait_for=`, and has an `enqueue` twin that returns an `Event`.
    `read`, `write` and `mmap` wait. The other plain verbs do not, but they keep program order.
    Until an `enqueue` transfer has completed, leave its host array alone.
    """

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis, in NumPy's order."""
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        """The type of the arrays that `read` returns."""
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements. `info("size")` is in bytes, as OpenCL has it."""
        return self._layout.size

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take."""
        return self._layout.nbytes

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of an array without axes")
        return self.shape[0]

    def __bool__(self) -> bool:
        """As in NumPy, only a single element is true or false. It is read."""
        if self._layout.size != 1:
            raise ValueError(f"memory of shape {self.shape} is neither true nor false")
        return bool(self.read())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | complex):
            raise TypeError("== tells whether two objects are the same memory; read() gives values")
        return super().__eq__(other)

    __hash__ = Memory.__hash__

    def __getitem__(self, key: Any) -> Self:
        """A view, by integers and slices."""
        shape = self.shape
        if type(key) is slice and shape:
            name: object = key.indices(shape[0])
        else:
            name = key if type(key) is int else object()
        return self._view(name, lambda layout: layout.indexed(key, len(shape)))

    def __setitem__(self, key: Any, value: object) -> None:
        """Write to `self[key]`: device memory, one element, or host data that broadcasts to it."""
        view = self[key]
        if isinstance(value, DeviceArray):
            view.copy_from(value)
        elif view._is_one_element(value):
            view.fill(value)
        else:
            data = convert(value, view.dtype, "value")
            is_same = data.size == view._layout.size
            view.write(data if is_same else np.broadcast_to(data, view._layout.shape))

    def _is_one_element(self, value: object) -> bool:
        is_record = self.dtype.names is not None and isinstance(value, tuple)
        return is_record or isinstance(value, int | float | complex | np.generic)

    def mimic(self) -> Self:
        """New memory like this. Nothing is copied."""
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """New memory in the same context, with the same contents."""
        with let_release(self.mimic()) as duplicate:
            duplicate.copy_from(self)
            memo[id(self)] = duplicate
            for name, value in getattr(self, "__dict__", {}).items():  # of a user's subclass
                setattr(duplicate, name, copy.deepcopy(value, memo))
            return duplicate

    def __array__(self, dtype: "DTypeLike | None" = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("device memory becomes an array by a copy, or through mmap()")
        return np.asarray(self.read(), dtype)

    def _forbidden(self, verb: str) -> ValueError:
        return ValueError(f"the host may not {verb} memory with the flags {self.flags.name}")

    def _read_into(self, out: Array | None) -> tuple[Array, Array]:
        """The packed array that the device fills, and the array to return."""
        storage, layout = self._live(), self._layout
        if storage.flags & NO_HOST_READ:
            raise self._forbidden("read")
        if out is None:
            out = np.empty(layout.shape, layout.dtype)
            return out, out
        is_native = expect(out, np.ndarray, "out").dtype == layout.dtype
        if not is_native and out.dtype.newbyteorder("=") != layout.dtype:
            raise TypeError(f"out has dtype {out.dtype}, and it must have dtype {layout.dtype}")
        check_shape(out.shape, layout.shape, "out")
        flags = out.flags
        if not flags.writeable:
            raise ValueError("out is read-only")
        is_packed = (is_native and flags.c_contiguous) or not out.size
        if is_packed and not storage.may_hold(out):
            return out, out
        return np.empty(out.shape, layout.dtype), out

    def read(
        self, out: Array | None = None, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Array:
        """The contents, in a new array or in `out`, which may have any strides or byte order."""
        packed, out = self._read_into(out)
        lane = self._resource.site.lane(queue)
        transfer.run(self, packed, False, lane, event_list(wait_for))
        if packed is not out:
            out[...] = packed
        return out

    def enqueue_read(
        self, out: Array | None = None, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[Array]:
        """Begin a `read`. The event's `result()` is the array, even after the scope has closed."""
        packed, out = self._read_into(out)
        then = None if packed is out else functools.partial(np.copyto, out, packed)
        return self._start_transfer(packed, False, queue, wait_for, out, then)

    def _data_for(self, data: object) -> Array:
        storage, layout = self._live(), self._layout
        if storage.flags & NO_HOST_WRITE:
            raise self._forbidden("write")
        packed = convert(data, layout.dtype, "data")
        check_shape(packed.shape, layout.shape, "data")
        return packed.copy() if storage.may_hold(packed) else packed

    def write(self, data: object, *, queue: Queue | None = None, wait_for: WaitFor = ()) -> None:
        """Replace the contents with host data of the same shape, or flat.

        Values convert to the dtype if that keeps their meaning. `bytes` are taken as they are.
        """
        lane = self._resource.site.lane(queue)
        transfer.run(self, self._data_for(data), True, lane, event_list(wait_for))

    def enqueue_write(
        self, data: object, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[None]:
        """Begin a `write`. `data` is kept alive until the device has it."""
        return self._start_transfer(self._data_for(data), True, queue, wait_for, None, None)

    def _start_transfer(
        self, host: Array, upward: bool, queue: Queue | None, wait_for: WaitFor, out: Any, then: Any
    ) -> Event[Any]:
        lane, events = self._resource.site.lane(queue), event_list(wait_for)
        label = transfer.label_of(self._resource, self._layout, upward)
        with lane.lock:
            access, waits = self._access(upward), lane.admit(events)
            if then is None or not lane.site.is_shared:
                done = transfer.start(lane, access, self._layout, host, waits, FREE, label, then)
                return Event._of(done, out)
            refuse_gates(waits, lane)
            done = transfer.start(lane, access, self._layout, host, waits, FREE, label)
            event = Event._of(done, out)
        with let_release(event):  # PyOpenCL's commands would overtake a later turn of the host's
            event.wait()
            then()
        return event

    def _upload(self, packed: Array) -> Self:
        """Fill new memory, without waiting behind the work in any user's queue."""
        try:
            transfer.run(self, packed, True, self._resource.site.own_lane("uploads"), ())
        except BaseException:
            self.release()
            raise
        return self

    def _submit(
        self,
        lane: Lane,
        steps: Sequence[Step],
        accesses: Sequence[Access],
        events: Any,
        order: int,
        label: Label,
    ) -> Any:
        steps = steps if self._layout.nbytes else MARKER
        event = EVENT if order == FREE else NO_EVENT
        if commands.sends_host_memory(steps):
            event = HOST_EVENT
        done = lane.submit(steps, accesses, lane.admit(events), order, event, label)
        if order == FREE:
            return Event._of(done)
        return done and done.drop()

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[tuple[Storage, Layout]]:
        """A packed block of this size, for one verb. The pool orders its next use after that."""
        layout = self._layout.dense()
        storage = obtain(self._resource.site, layout, READ_WRITE)
        storage.hold()
        try:
            yield storage, layout
        finally:
            storage.drop()

    def fill(self, value: object, *, queue: Queue | None = None, wait_for: WaitFor = ()) -> None:
        """Set every element to `value`."""
        self._fill(value, queue, wait_for, PLAIN)

    def enqueue_fill(
        self, value: object, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[None]:
        """`fill`, with an event."""
        event: Event[None] = self._fill(value, queue, wait_for, FREE)
        return event

    def _item(self, value: object) -> bytes:
        """One element, as it is stored."""
        raise NotImplementedError

    def _fill(self, value: object, queue: Queue | None, wait_for: WaitFor, order: int) -> Any:
        (storage, layout), item = self._live().as_operand(self._layout), self._item(value)
        lane, events = storage.site.lane(queue), event_list(wait_for)
        kind = CommandType.FILL_IMAGE if storage.is_image else CommandType.FILL_BUFFER
        with lane.lock:
            accesses = [self._access(True)]
            if (steps := storage.fill_steps(layout, item)) is not None:
                return self._submit(lane, steps, accesses, events, order, (kind, layout.nbytes))
            with self._scratch() as (block, packed):
                steps = commands.fill(block.handle, packed, item)
                steps += storage.copy_steps(layout, block, packed) or ()
                accesses.append((block, 0, packed.stop, True))
                return self._submit(lane, steps, accesses, events, order, (kind, layout.nbytes))

    def copy_from(
        self, source: "DeviceArray", *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> None:
        """Replace the contents with those of a buffer or an image, which may overlap this one.

        Nothing is converted: the dtypes must agree, unless one side is plain bytes.
        """
        self._copy(source, queue, wait_for, PLAIN)

    def enqueue_copy_from(
        self, source: "DeviceArray", *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[None]:
        """`copy_from`, with an event."""
        event: Event[None] = self._copy(source, queue, wait_for, FREE)
        return event

    def _check_source(self, source: "DeviceArray") -> None:
        if not isinstance(source, DeviceArray):
            raise TypeError(
                f"source must be a Buffer or an Image, not {kind_of(source)}; "
                "write() takes host data"
            )
        source._within(self._live().site, "source")
        here, there = self._layout, source._layout
        if here.dtype == there.dtype:
            check_shape(there.shape, here.shape, "source")
        elif not (here.is_untyped or there.is_untyped):
            raise TypeError(
                f"source has dtype {there.dtype}, and it must have dtype {here.dtype}; "
                "source.view(dtype) reinterprets its bytes"
            )
        elif here.nbytes != there.nbytes:
            raise ValueError(f"source has {there.nbytes} bytes, and it must have {here.nbytes}")

    def _copy(
        self, source: "DeviceArray", queue: Queue | None, wait_for: WaitFor, order: int
    ) -> Any:
        self._check_source(source)
        storage, layout = self._resource.as_operand(self._layout)
        origin, part = source._resource.as_operand(source._layout)
        lane, events = storage.site.lane(queue), event_list(wait_for)
        label = (_COPY_KINDS[origin.is_image, storage.is_image], layout.nbytes)
        with lane.lock:
            accesses = [source._access(False), self._access(True)]
            steps = storage.copy_steps(layout, origin, part) if layout.nbytes else MARKER
            if steps is not None:
                return self._submit(lane, steps, accesses, events, order, label)
            with self._scratch() as (block, packed):
                steps = block.copy_steps(packed, origin, part) or []
                steps += storage.copy_steps(layout, block, packed) or ()
                accesses.append((block, 0, packed.stop, True))
                return self._submit(lane, steps, accesses, events, order, label)

    def migrate(
        self,
        flags: Named[MigrationFlags] = 0,
        *,
        queue: Queue | None = None,
        wait_for: WaitFor = (),
    ) -> None:
        """Move the memory to the queue's device ahead of its use, or with `"host"` off it."""
        self._migrate(flags, queue, wait_for, PLAIN)

    def enqueue_migrate(
        self,
        flags: Named[MigrationFlags] = 0,
        *,
        queue: Queue | None = None,
        wait_for: WaitFor = (),
    ) -> Event[None]:
        """`migrate`, with an event."""
        event: Event[None] = self._migrate(flags, queue, wait_for, FREE)
        return event

    def _migrate(
        self, flags: Named[MigrationFlags], queue: Queue | None, wait_for: WaitFor, order: int
    ) -> Any:
        storage, how = self._live(), member(MigrationFlags, flags, "flags")
        discards = MigrationFlags.CONTENT_UNDEFINED in how
        if discards and self.nbytes != storage.layout.nbytes:
            raise ValueError("content_undefined would discard more than this slice")
        lane, events = storage.site.lane(queue), event_list(wait_for)
        steps = [(lib.clEnqueueMigrateMemObjects, (1, [storage.handle], how))]
        label = (CommandType.MIGRATE_MEM_OBJECTS, self.nbytes)
        with lane.lock:
            return self._submit(lane, steps, [self._access(discards)], events, order, label)

    def mmap(
        self, flags: str | MapFlags = "rw", *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Mapped:
        """Map the memory for reading (`"r"`), writing (`"w"`) or both. No contents are lost.

        While it is mapped, commands may not write to it, nor read it unless the map is `"r"`.

        Examples:
            >>> with cl.wrap([1, 2, 3]) as buffer:
            ...     with buffer.mmap() as array:
            ...         array[0] = 7
            ...     buffer.read()
            array([7, 2, 3])
        """
        mapped, ready = self._map(flags, queue, wait_for, PLAIN)
        if ready is not None:
            try:
                with ready.lock:
                    ready.lane.flush_for(ready)
                ready.lane.wait_for(ready)
            except BaseException:
                mapped._mapping.copy = None  # nobody has written to it
                mapped.release()
                raise
        return mapped

    def enqueue_mmap(
        self, flags: str | MapFlags = "rw", *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[Mapped]:
        """Begin an `mmap`. The event's `result()` is the region."""
        mapped, ready = self._map(flags, queue, wait_for, FREE)
        with ready.lock:
            return Event._of(ready, mapped)

    def _map(
        self, flags: str | MapFlags, queue: Queue | None, wait_for: WaitFor, order: int
    ) -> tuple[Mapped, Any]:
        writes, storage = is_for_writing(flags), self._live()
        if writes and storage.flags & NO_HOST_WRITE:
            raise self._forbidden("write")
        if writes and storage.frozen:
            raise ValueError('this Buffer shares a read-only array, so it maps only with "r"')
        if storage.flags & NO_HOST_READ and flags not in ("w", "write", MapFlags.WRITE):
            raise self._forbidden("read")
        lane, events = storage.site.lane(queue), event_list(wait_for)
        with lane.lock:
            mapping = Mapping(self, writes, lane)
            array, ready = mapping.open(lane.admit(events), order)
        return Mapped(mapping, array), ready

    def unmap(self, mapped: Mapped) -> None:
        """End a mapping of this memory, as `mapped.release()` does."""
        self._check_mapping(mapped)
        mapped.release()

    def enqueue_unmap(
        self, mapped: Mapped, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[None]:
        """`unmap`, with an event."""
        lane, events = self._resource.site.lane(queue), event_list(wait_for)
        with lane.lock:
            self._check_mapping(mapped)
            mapped.__enter__()
            event: Event[None] = Event._of(mapped._mapping.close(lane, lane.admit(events)))
        mapped.release()
        return event

    def _check_mapping(self, mapped: Mapped) -> None:
        if expect(mapped, Mapped, "mapped")._mapping.storage is not self._live():
            raise ValueError("mapped is a mapping of other memory")
