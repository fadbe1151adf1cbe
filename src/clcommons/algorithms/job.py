"""What every algorithm needs: kernels for its devices, temporaries, and slices made passable."""

import functools
import itertools
import os
import re
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from clcommons.checks import kind_of
from clcommons.enums import DeviceType, MemFlags
from clcommons.errors import UnsupportedError
from clcommons.execution.wrappers import Queue
from clcommons.lifetime import with_release
from clcommons.memory.buffer import Buffer
from clcommons.programs.program import Kernel, Program

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_PRELUDE = """#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define INLINE static inline __attribute__((always_inline))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
"""
_NARROWEST_GROUP = 16
_versions = itertools.count()


class Tiling(NamedTuple):
    """A work-group of `group` work-items takes `items` elements for each. A CPU's has one."""

    group: int
    items: int

    @property
    def tile(self) -> int:
        return self.group * self.items

    def tiles(self, count: int) -> int:
        return -(-count // self.tile)


_tiling = functools.cache(Tiling)


def _kernel_file(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "kernels", name), encoding="utf-8") as file:
        return file.read()


def group_size(device: Any) -> int:
    """Work-items that cooperate in a group: one where a loop serves better."""
    kind = device.type.value
    if not kind & (DeviceType.GPU.value | DeviceType.ACCELERATOR.value):
        return 1
    size = min(256 if device.local_mem_size >= 48 << 10 else 128, device.max_work_group_size)
    return 1 << size.bit_length() - 1 if size >= _NARROWEST_GROUP else 1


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


class Workshop:
    """What the algorithms know of one context, and the kernels that they have built in it."""

    def __init__(self, buffer: Buffer) -> None:
        with buffer.context as context, with_release(context.devices) as devices:
            self.group = min(map(group_size, devices))
            self.alignment = max(device.mem_base_addr_align for device in devices) // 8
            self.compute_units = max(device.max_compute_units for device in devices)
            self.has_double = all(device.double_fp_config for device in devices)
        self.kernels: dict[tuple[object, ...], Kernel] = {}


class Job:
    """One call of an algorithm, as a scope. What it made is released at its end."""

    def __init__(self, buffer: Buffer, queue: Queue | None) -> None:
        cache = buffer.context_cache
        self.shop: Workshop = cache.get(Workshop) or cache.setdefault(Workshop, Workshop(buffer))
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

    def tiling(self, on_cpu: int, on_gpu: int) -> Tiling:
        group = self.shop.group
        return _tiling(group, on_cpu if group == 1 else on_gpu)

    def kernel(self, name: str, tiling: Tiling, head: str, *files: str) -> Kernel:
        """A kernel of the program that `head` and `files` make."""
        key = name, tiling, head, files
        kernel = self.shop.kernels.get(key)
        if kernel is None:
            if re.search(r"\bdouble\d*\b", head) and not self.shop.has_double:
                raise UnsupportedError("the device has no double precision")
            sizes = f"#define GROUP {tiling.group}\n#define ITEMS {tiling.items}\n"
            source = "\n".join([_PRELUDE + sizes, head, *map(_kernel_file, files)])
            with self._buffer.context as context:
                kernel = Program.shared(source, context=context)[name]
            self.shop.kernels[key] = kernel
        return kernel

    def launch(self, kernel: Kernel, groups: int, *arguments: object) -> None:
        kernel(groups * self.shop.group, *arguments, queue=self.queue)

    def temporary(self, count: int, dtype: "DTypeLike" = "V1") -> Buffer:
        buffer = self._buffer.mimic(count, dtype, "read_write")
        self._owned.append(buffer)
        return buffer

    def passable(
        self, buffer: Buffer, *, reads: bool = True, writes: bool = False, apart: bool = False
    ) -> Buffer:
        """`buffer`, or a copy where a kernel cannot take it or it must stand `apart`.

        What is written to a copy goes back at the end of a job that succeeds.
        """
        if buffer.contiguous and not (apart or buffer.span[1] % self.shop.alignment):
            return buffer
        copy = buffer.mimic(flags="read_write")
        self._owned.append(copy)
        if reads:
            copy.copy_from(buffer, queue=self.queue)
        if writes:
            self._copies.append((buffer, copy))
        return copy
