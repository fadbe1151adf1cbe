"""What every algorithm needs: kernels for its devices, temporaries, and slices made passable."""

import functools
import os
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from clcommons import Buffer, DeviceType, Kernel, MemFlags, Program, Queue, UnsupportedError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_PRELUDE = """#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define INLINE static inline __attribute__((always_inline))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
"""
_NARROWEST_GROUP = 16


class Tiling(NamedTuple):
    """A work-group of `group` work-items takes `items` elements for each. A CPU's has one."""

    group: int
    items: int

    @property
    def tile(self) -> int:
        return self.group * self.items

    def tiles(self, count: int) -> int:
        return -(-count // (self.group * self.items))


@functools.cache
def _kernel_file(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "kernels", name), encoding="utf-8") as file:
        return file.read()


@functools.lru_cache(1024)
def _source(tiling: Tiling, head: str, files: tuple[str, ...]) -> str:
    sizes = f"#define GROUP {tiling.group}\n#define ITEMS {tiling.items}\n"
    return "\n".join([_PRELUDE + sizes, head, *map(_kernel_file, files)])


def group_size(device: Any) -> int:
    """Work-items that cooperate in a group: one where a loop serves better."""
    kind = device.type.value
    if not kind & (DeviceType.GPU.value | DeviceType.ACCELERATOR.value):
        return 1
    size = min(256 if device.local_mem_size >= 48 << 10 else 128, device.max_work_group_size)
    return 1 << size.bit_length() - 1 if size >= _NARROWEST_GROUP else 1


def check_buffer(buffer: object, name: str, is_written: bool = False) -> Buffer:
    if not isinstance(buffer, Buffer):
        raise TypeError(f"{name} must be a Buffer, not {type(buffer).__name__}")
    if is_written and MemFlags.READ_ONLY in buffer.flags:
        raise ValueError(f"{name} is read_only, and it must be written")
    if is_written and buffer.map_count:
        raise ValueError(f"{name} is still mapped, and it must be written")
    return buffer


def as_bytes(buffer: Buffer) -> Buffer:
    return buffer.view(np.uint8)


def overlap(a: Buffer, b: Buffer) -> bool:
    """Whether two buffers may share any byte."""
    (block_a, start_a, stop_a), (block_b, start_b, stop_b) = a.span, b.span
    return block_a == block_b and start_a < stop_b and start_b < stop_a


class Job:
    """One call of an algorithm, as a scope. What it made is released at its end."""

    def __init__(self, buffer: Buffer, queue: Queue | None) -> None:
        self.queue = queue
        self.context = buffer.context
        self._owned: list[Any] = [self.context]
        self._copies: list[tuple[Buffer, Buffer]] = []
        self.devices = self.context.devices
        self._owned += self.devices
        self.group = min(map(group_size, self.devices))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        try:
            for target, copy in self._copies if kind is None else ():
                target.copy_from(copy, queue=self.queue)
        finally:
            for owned in reversed(self._owned):
                owned.release()

    def tiling(self, on_cpu: int, on_gpu: int) -> Tiling:
        return Tiling(self.group, on_cpu if self.group == 1 else on_gpu)

    def program(self, tiling: Tiling, head: str, *files: str) -> Program:
        if "double" in head and not all(device.double_fp_config for device in self.devices):
            raise UnsupportedError("the device has no double precision")
        program = Program.shared(_source(tiling, head, files), context=self.context)
        self._owned.append(program)
        return program

    def launch(self, kernel: Kernel, groups: int, *arguments: object) -> None:
        kernel(groups * self.group, *arguments, queue=self.queue)

    def temporary(self, count: int, dtype: "DTypeLike" = np.uint8) -> Buffer:
        buffer = Buffer(count, dtype, context=self.context)
        self._owned.append(buffer)
        return buffer

    def passable(
        self, buffer: Buffer, *, reads: bool = True, writes: bool = False, apart: bool = False
    ) -> Buffer:
        """`buffer`, or a copy where a kernel cannot take it or it must stand `apart`.

        What is written to a copy goes back at the end of a job that succeeds.
        """
        start = buffer.span[1]
        is_aligned = not start or not any(start * 8 % d.mem_base_addr_align for d in self.devices)
        if buffer.contiguous and is_aligned and not apart:
            return buffer
        copy = buffer.mimic(flags="read_write")
        self._owned.append(copy)
        if reads:
            copy.copy_from(buffer, queue=self.queue)
        if writes:
            self._copies.append((buffer, copy))
        return copy
