"""The verbs of all memory that has a shape: buffers, shared virtual memory and images."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from clcommons.checks import expect, kind_of
from clcommons.conversion import Array, DType, convert
from clcommons.enums import CommandType, MapFlags, MigrationFlags, Named, member
from clcommons.execution.context_state import ContextState
from clcommons.execution.deferred import overtaken_error
from clcommons.execution.modes import EVENT, KEEPS, PLAIN
from clcommons.execution.queue_state import choose_queue, own_queue
from clcommons.execution.submit import event_list, submit
from clcommons.execution.wrappers import Event, Queue, WaitFor, event_with_result
from clcommons.lifetime import let_release
from clcommons.memory import steps
from clcommons.memory.allocation import new_pooled, wait_for_released_memory
from clcommons.memory.base import Memory, layout_of, view_of
from clcommons.memory.flags import NO_HOST_READ, NO_HOST_WRITE, READ_WRITE
from clcommons.memory.guards import guard_requests, new_guarded
from clcommons.memory.layout import Layout, derived
from clcommons.memory.mapping import Mapped, Mapping, is_for_writing, mapping_of
from clcommons.memory.transfer import background
from clcommons.memory.transfer.routes import Transfer
from clcommons.objects.handle import Handle, state_in, state_of
from clcommons.raw import lib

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


def _indexed(layout: Layout, axes: int, *bounds: int | tuple[int, int, int]) -> Layout:
    return layout.indexed(tuple([slice(*b) if type(b) is tuple else b for b in bounds]), axes)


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
        if isinstance(other, (int, float, complex)):
            raise TypeError("== tells whether two objects are the same memory; read() gives values")
        return super().__eq__(other)

    __hash__ = Memory.__hash__

    def __getitem__(self, key: Any) -> Self:
        """A view, by integers and slices."""
        shape = self.shape
        bounds: Sequence[Any]  # integers, which unlike a slice's own bounds can be a cache's key
        if type(key) is int:
            bounds = (key,)
        elif type(key) is slice and shape:
            bounds = (key.indices(shape[0]),)
        elif type(key) is tuple and len(key) <= len(shape) and {*map(type, key)} <= {int, slice}:
            bounds = [k if type(k) is int else k.indices(shape[i]) for i, k in enumerate(key)]
        else:
            return view_of(self, self._layout.indexed(key, len(shape)))
        return view_of(self, derived(_indexed, self._layout, len(shape), *bounds))

    def __setitem__(self, key: Any, value: object) -> None:
        """Write to `self[key]`: device memory, one element, or host data that broadcasts to it."""
        view = self[key]
        if isinstance(value, DeviceArray):
            view.copy_from(value)
        elif self._is_one_element(value):
            view.fill(value)
        else:
            data = convert(value, view.dtype, "value")
            is_same = data.size == layout_of(view).size
            view.write(data if is_same else np.broadcast_to(data, layout_of(view).shape))

    def _is_one_element(self, value: object) -> bool:
        is_record = self.dtype.names is not None and isinstance(value, tuple)
        return is_record or isinstance(value, (int, float, complex, np.generic))

    def _allocate(
        self,
        parent: Handle[Any],
        context: ContextState,
        layout: Layout,
        flags: int,
        quiet: bool = False,
    ) -> Self:
        """Own a block from the pool or a new one. `parent` is the wrapper that keeps `context`."""
        key = (layout.nbytes if context.has_exact_sizes else layout.size_class) << 16 | flags
        with context.lock:
            state_of(parent)
            if not guard_requests and (storage := context.pool.take(key, layout.nbytes, quiet)):
                storage.layout = self._layout = layout
                self._life = storage.life
                return self._adopt(storage)
        wait_for_released_memory(context, layout.nbytes)
        with context.lock:
            state_of(parent)
            make = new_guarded if guard_requests else new_pooled
            return self._own(context.with_room(make, context, layout, flags, key))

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
        """Copy the contents to the host, and wait for that.

        Args:
            out: An array of this shape and dtype, with any strides or byte order.
            queue: The default is the current one.
            wait_for: Events that must complete first.

        Returns:
            `out`, or else a new array.

        Raises:
            Error: The memory is mapped for writing, or a command that this follows has failed.
        """
        packed, out = self._read_into(out)
        Transfer(self, packed, False, queue, wait_for).run()
        if packed is not out:
            out[...] = packed
        return out

    def enqueue_read(
        self, out: Array | None = None, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[Array]:
        """Begin a `read`. The event's `result()` is the array, even after the scope has closed."""
        packed, out = self._read_into(out)
        transfer = Transfer(self, packed, False, queue, event_list(wait_for))
        if packed is out:
            return event_with_result(background.start(transfer, 0), out)
        unpack = functools.partial(np.copyto, out, packed)
        if not self._resource.context.is_shared:
            return event_with_result(background.start(transfer, 0, unpack), out)
        # PyOpenCL's commands would overtake the host's part, if that came later.
        with let_release(event_with_result(background.start(transfer, 0), out)) as event:
            if not state_of(event).is_issuable() and not state_of(event).outcome:
                raise overtaken_error()
            event.wait()
            unpack()
            return event

    def _data_for(self, data: object) -> Array:
        storage, layout = self._live(), self._layout
        if storage.flags & NO_HOST_WRITE:
            raise self._forbidden("write")
        packed = convert(data, layout.dtype, "data")
        check_shape(packed.shape, layout.shape, "data")
        return packed.copy() if storage.may_hold(packed) else packed

    def write(self, data: object, *, queue: Queue | None = None, wait_for: WaitFor = ()) -> None:
        """Replace the contents with host data, and wait for that.

        Args:
            data: Of the same shape, or flat. Values convert to the dtype if that keeps their
                meaning. `bytes` are taken as they are.
            queue: The default is the current one.
            wait_for: Events that must complete first.

        Raises:
            TypeError: The values do not convert.
            OverflowError: One is out of range.
            ValueError: The shape differs.
        """
        Transfer(self, self._data_for(data), True, queue, wait_for).run()

    def enqueue_write(
        self, data: object, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[None]:
        """Begin a `write`. `data` is kept alive until the device has it."""
        transfer = Transfer(self, self._data_for(data), True, queue, event_list(wait_for))
        return event_with_result(background.start(transfer, 0), None)

    def _upload(self, packed: Array) -> Self:
        """Fill new memory, without waiting behind the work in any user's queue."""
        try:
            Transfer(self, packed, True, own_queue(self._resource.context, "uploads")).run()
        except BaseException:
            self.release()
            raise
        return self

    def _scratch(self) -> "DeviceArray":
        """A packed block of this size, for one verb. The pool orders its next use after that."""
        context, layout = self._live().context, self._layout.dense()
        return DeviceArray._blank()._allocate(self, context, layout, READ_WRITE)

    def fill(self, value: object, *, queue: Queue | None = None, wait_for: WaitFor = ()) -> None:
        """Set every element, without waiting.

        Args:
            value: A number, or a record or a pixel.
            queue: The default is the current one.
            wait_for: Events that must complete first.

        Raises:
            TypeError: `value` does not convert to the dtype.
            OverflowError: It is out of range.
        """
        self._fill(self._item(value), queue, wait_for, PLAIN)

    def enqueue_fill(
        self, value: object, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[None]:
        """`fill`, with an event."""
        event: Event[None] = self._fill(self._item(value), queue, wait_for, EVENT)
        return event

    def _item(self, value: object) -> bytes:
        """One element, as it is stored."""
        raise NotImplementedError

    def _fill(self, item: bytes, queue: Any, wait_for: Any, mode: int) -> Any:
        storage, layout = self._live().operand, self._layout
        kind = CommandType.FILL_IMAGE if storage.is_image else CommandType.FILL_BUFFER
        if not layout.nbytes:
            return submit(kind, None, (self,), (), queue, wait_for, mode)
        if (what := storage.fill_steps(layout, item)) is not None:
            mode |= KEEPS * steps.sends_host_memory(what)
            return submit(kind, what, (self,), (), queue, wait_for, mode)
        with self._scratch() as scratch:
            block, packed = state_of(scratch), layout_of(scratch)
            what = steps.fill(block.handle, packed, item)
            what += storage.copy_steps(layout, block, packed) or ()
            mode |= KEEPS * steps.sends_host_memory(what)
            return submit(kind, what, (self, scratch), (), queue, wait_for, mode)

    def copy_from(
        self, source: "DeviceArray", *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> None:
        """Replace the contents with those of other device memory, without waiting.

        Args:
            source: A buffer or an image, which may overlap this one. Nothing is converted.
            queue: The default is the current one.
            wait_for: Events that must complete first.

        Raises:
            TypeError: The dtypes differ, and neither side is plain bytes.
            ValueError: The shapes or the contexts differ.
        """
        self._copy(source, queue, wait_for, PLAIN)

    def enqueue_copy_from(
        self, source: "DeviceArray", *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[None]:
        """`copy_from`, with an event."""
        event: Event[None] = self._copy(source, queue, wait_for, EVENT)
        return event

    def _check_source(self, source: "DeviceArray") -> None:
        if not isinstance(source, DeviceArray):
            raise TypeError(
                f"source must be a Buffer or an Image, not {kind_of(source)}; "
                "write() takes host data"
            )
        state_in(self._live().context, source, "source")
        here, there = self._layout, layout_of(source)
        if here.dtype == there.dtype:
            check_shape(there.shape, here.shape, "source")
        elif not (here.is_untyped or there.is_untyped):
            raise TypeError(
                f"source has dtype {there.dtype}, and it must have dtype {here.dtype}; "
                "source.view(dtype) reinterprets its bytes"
            )
        elif here.nbytes != there.nbytes:
            raise ValueError(f"source has {there.nbytes} bytes, and it must have {here.nbytes}")

    def _copy(self, source: "DeviceArray", queue: Any, wait_for: Any, mode: int) -> Any:
        self._check_source(source)
        storage, layout = self._resource.operand, self._layout
        origin, part = state_of(source).operand, layout_of(source)
        kind = _COPY_KINDS[origin.is_image, storage.is_image]
        if not layout.nbytes:
            return submit(kind, None, (self,), (source,), queue, wait_for, mode)
        if (what := storage.copy_steps(layout, origin, part)) is not None:
            return submit(kind, what, (self,), (source,), queue, wait_for, mode)
        with self._scratch() as scratch:
            block, packed = state_of(scratch), layout_of(scratch)
            what = block.copy_steps(packed, origin, part) or []
            what += storage.copy_steps(layout, block, packed) or ()
            return submit(kind, what, (self, scratch), (source,), queue, wait_for, mode)

    def migrate(
        self,
        flags: Named[MigrationFlags] = 0,
        *,
        queue: Queue | None = None,
        wait_for: WaitFor = (),
    ) -> None:
        """Move the memory to the queue's device ahead of its use, without waiting.

        Args:
            flags: `"host"` moves it off the device. `"content_undefined"` discards the contents.
            queue: The default is the current one.
            wait_for: Events that must complete first.
        """
        self._migrate(flags, queue, wait_for, PLAIN)

    def enqueue_migrate(
        self,
        flags: Named[MigrationFlags] = 0,
        *,
        queue: Queue | None = None,
        wait_for: WaitFor = (),
    ) -> Event[None]:
        """`migrate`, with an event."""
        event: Event[None] = self._migrate(flags, queue, wait_for, EVENT)
        return event

    def _migrate(
        self, flags: Named[MigrationFlags], queue: Queue | None, wait_for: WaitFor, mode: int
    ) -> Any:
        storage, how = self._live(), member(MigrationFlags, flags, "flags")
        discards = MigrationFlags.CONTENT_UNDEFINED in how
        if discards and self.nbytes != storage.layout.nbytes:
            raise ValueError("content_undefined would discard more than this slice")
        step = (lib.clEnqueueMigrateMemObjects, (1, [storage.handle], how))
        writes, reads = ((self,), ()) if discards else ((), (self,))
        kind = CommandType.MIGRATE_MEM_OBJECTS
        return submit(kind, step if self.nbytes else None, writes, reads, queue, wait_for, mode)

    def mmap(
        self, flags: str | MapFlags = "rw", *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Mapped:
        """Map the memory into the host's, and wait for that. No contents are lost.

        While it is mapped, commands may not write to it, nor read it unless the map is `"r"`.

        Args:
            flags: `"r"` for reading, `"w"` for writing, or `"rw"`.
            queue: The default is the current one.
            wait_for: Events that must complete first.

        Returns:
            The region. As a context manager it yields an ndarray, and unmaps at the end.

        Raises:
            Error: Another mapping overlaps it, and one of the two is for writing.

        Examples:
            >>> with cl.wrap([1, 2, 3]) as buffer:
            ...     with buffer.mmap() as array:
            ...         array[0] = 7
            ...     buffer.read()
            array([7, 2, 3])
        """
        events = event_list(wait_for)
        mapping, mapped = self._map(flags, queue, not events)
        try:
            mapping.fill(events)
        except BaseException:
            mapped.release()
            raise
        return mapped

    def enqueue_mmap(
        self, flags: str | MapFlags = "rw", *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[Mapped]:
        """Begin an `mmap`. The event's `result()` is the region."""
        events = event_list(wait_for)
        mapping, mapped = self._map(flags, queue, False)
        with let_release(mapped):
            return event_with_result(mapping.begin_to_fill(events, 0), mapped)

    def _map(
        self, flags: str | MapFlags, queue: Queue | None, is_due: bool
    ) -> tuple[Mapping, Mapped]:
        writes, storage = is_for_writing(flags), self._live()
        if writes and storage.flags & NO_HOST_WRITE:
            raise self._forbidden("write")
        if writes and storage.hazards.is_read_only:
            raise ValueError('this Buffer shares a read-only array, so it maps only with "r"')
        if storage.flags & NO_HOST_READ and flags not in ("w", "write", MapFlags.WRITE):
            raise self._forbidden("read")
        if writes:
            storage.hazards.announce_write()
        with storage.lock:
            chosen = choose_queue(storage.context, queue)
            chosen.check()
            mapping = Mapping(
                self, id(self if self._owner is None else self._owner), writes, chosen
            )
            return mapping, Mapped(mapping, mapping.open(is_due))

    def unmap(self, mapped: Mapped) -> None:
        """End a mapping, as `mapped.release()` does.

        Args:
            mapped: What `mmap` gave.

        Raises:
            ValueError: It is a mapping of other memory.
        """
        mapping_of(mapped, self)
        mapped.release()

    def enqueue_unmap(
        self, mapped: Mapped, *, queue: Queue | None = None, wait_for: WaitFor = ()
    ) -> Event[None]:
        """`unmap`, with an event."""
        context, events = self._live().context, event_list(wait_for)
        with context.lock:
            mapping, chosen = mapping_of(mapped, self), choose_queue(context, queue)
            # All that can be refused is refused first, so that what was written is not lost.
            mapped.__enter__()
            chosen.check()
            done = mapping.close(chosen, [state_in(context, event, "wait_for") for event in events])
        mapped.release()
        return event_with_result(done, None)
