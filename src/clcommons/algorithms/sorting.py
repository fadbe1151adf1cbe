"""A stable radix sort."""

import functools

import numpy as np

from clcommons import dtypes
from clcommons.algorithms import numbers
from clcommons.algorithms.job import Job, as_bytes, check_buffer
from clcommons.algorithms.numbers import DType
from clcommons.algorithms.scans import scan_into
from clcommons.execution.wrappers import Queue
from clcommons.memory.buffer import Buffer

_DIGITS, _DIGIT_BITS = 256, 8
_MAX_SHARE = 1 << 30  # a work-group counts in 32 bits


@functools.cache
def _head(key: DType, value_size: int) -> str:
    bits = np.dtype(f"u{key.itemsize}")
    infinity = np.array(np.inf, f"f{key.itemsize}").view(bits)
    unit, count = numbers.units(value_size) if value_size else ("uchar", 0)
    return (
        f"#define KEY {dtypes.c_name(bits)}\n#define KIND '{key.kind}'\n"
        f"#define INFINITY_BITS {infinity}UL\n#define UNIT {unit}\n#define UNITS {count}\n"
        "#define ACC uint\n#define NEUTRAL 0\n#define combine(a, b) ((a) + (b))\n"
    )


def _check(keys: Buffer, values: Buffer | None) -> None:
    dtype = check_buffer(keys, "keys", is_written=True).dtype
    if dtype.kind not in "iuf" or dtype.itemsize not in (4, 8):
        raise TypeError(f"keys must hold 32- or 64-bit integers or floats, not {dtype}")
    if keys.ndim != 1:
        raise ValueError(f"keys must have one axis, not shape {keys.shape}")
    if values is not None:
        if check_buffer(values, "values", is_written=True).shape[:1] != keys.shape:
            raise ValueError(f"values has shape {values.shape}, and keys has {keys.shape}")
        if keys.shares_memory(values):
            raise ValueError("keys and values must not share memory")


def sort(keys: Buffer, values: Buffer | None = None, *, queue: Queue | None = None) -> None:
    """Sort `keys` in place, stably and with NaNs last, and reorder the rows of `values` alike.

    Keys are 32- or 64-bit integers or floats, and values are anything. It needs room for a copy.

    Args:
        keys: One axis.
        values: A row for each key.
        queue: The default is the current one.

    Raises:
        TypeError: The keys are of another type.
        ValueError: The lengths differ, or the two share memory.

    Examples:
        >>> from clcommons.algorithms import sort
        >>> with cl.wrap([2.5, -1, 2.5]) as keys, cl.wrap([0, 1, 2]) as order:
        ...     sort(keys, order)
        ...     order.read()
        array([1, 0, 2])
    """
    _check(keys, values)
    count, key = keys.size, keys.dtype
    value_size = values.nbytes // count if values is not None and count else 0
    if count < 2:
        return
    with Job(keys, queue) as job:
        tiling = job.tiling(
            on_cpu=1 << 16, on_gpu=11 if key.itemsize == 4 and not value_size else 7
        )
        tally, scatter = (
            job.kernel(name, tiling, _head(key, value_size), "group.cl", "sort.cl")
            for name in ("count", "scatter")
        )
        wanted = job.shop.compute_units * (4 if tiling.group == 1 else 16)
        wanted = max(wanted, count // _MAX_SHARE + 1)
        share = -(-tiling.tiles(count) // wanted) * tiling.tile
        groups = -(-count // share)

        table = job.temporary(_DIGITS * groups, np.uint64)
        key_sides = [as_bytes(job.passable(keys, writes=True)), job.temporary(keys.nbytes)]
        value_sides = [job.temporary(1)] * 2
        if values is not None and value_size:
            value_sides = [
                as_bytes(job.passable(values, writes=True)),
                job.temporary(values.nbytes),
            ]
        for shift in range(0, 8 * key.itemsize, _DIGIT_BITS):  # an even number of passes
            job.launch(tally, groups, key_sides[0], table, count, share, shift)
            scan_into(job, table, table, "add", False)
            job.launch(scatter, groups, *key_sides, *value_sides, table, count, share, shift)
            key_sides.reverse()
            value_sides.reverse()
