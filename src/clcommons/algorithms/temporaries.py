"""The checks and the temporary buffers of one call of an algorithm."""

import itertools
from typing import TYPE_CHECKING, Self

from clcommons.checks import kind_of
from clcommons.codegen.expression import Node, in_buffer
from clcommons.codegen.kernel_cache import KernelCache
from clcommons.enums import MemFlags
from clcommons.execution.wrappers import Queue
from clcommons.memory.buffer import Buffer
from clcommons.objects.handle import state_of

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_versions = itertools.count()


def check_buffer(buffer: object, name: str, is_written: bool = False) -> Buffer:
    if not isinstance(buffer, Buffer):
        raise TypeError(f"{name} must be a Buffer, not {kind_of(buffer)}")
    if is_written and MemFlags.READ_ONLY in buffer.flags:
        raise ValueError(f"{name} is read_only, and it must be written")
    if is_written and buffer.map_count:
        raise ValueError(f"{name} is still mapped, and it must be written")
    return buffer


def versioned(preamble: str) -> str:
    """A user's preamble, made unlike any earlier one if the headers that it includes may differ."""
    return f"{preamble}\n// {next(_versions)}\n" if "include" in preamble else preamble


def as_bytes(buffer: Buffer) -> Buffer:
    return buffer.view("V1")  # which passes for any type


class Temporaries:
    """One call of an algorithm, as a scope. What it made is released at its end."""

    def __init__(self, buffer: Buffer, queue: Queue | None) -> None:
        self.cache = KernelCache.of(state_of(buffer).context)
        self.queue = queue
        self._buffer = buffer
        self._owned: list[Buffer] = []
        self._copies: list[tuple[Buffer, Buffer]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        try:
            for target, copy in self._copies if kind is None else ():
                target.copy_from(copy, queue=self.queue)
        finally:
            for owned in self._owned:
                owned.release()

    def temporary(self, count: int, dtype: "DTypeLike" = "V1") -> Buffer:
        buffer = self._buffer.mimic(count, dtype, "read_write")
        self._owned.append(buffer)
        return buffer

    def passable(
        self, buffer: Buffer, *, reads: bool = True, writes: bool = False, apart: bool = False
    ) -> Buffer:
        """`buffer`, or a copy where a kernel cannot take it or it must stand `apart`.

        What is written to a copy goes back at the end of a call that succeeds.
        """
        if buffer.contiguous and not (apart or buffer.span[1] % self.cache.context.alignment):
            return buffer
        copy = buffer.mimic(flags="read_write")
        self._owned.append(copy)
        if reads:
            copy.copy_from(buffer, queue=self.queue)
        if writes:
            self._copies.append((buffer, copy))
        return copy

    def as_input(self, buffer: Buffer) -> Node:
        """`buffer` for a generated kernel, which takes any strides."""
        node = in_buffer(buffer) or in_buffer(self.passable(buffer, apart=True))
        assert node is not None
        return node
