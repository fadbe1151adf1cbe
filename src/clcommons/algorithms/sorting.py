"""A stable radix sort."""

import functools

import numpy as np

from clcommons import dtypes
from clcommons.algorithms.temporaries import Temporaries, as_bytes, check_buffer
from clcommons.codegen import numbers
from clcommons.codegen.kernel_cache import Source, kernel_file
from clcommons.codegen.numbers import DType
from clcommons.execution.wrappers import Queue
from clcommons.memory.buffer import Buffer

_DIGITS, _DIGIT_BITS = 256, 8
_MAX_SHARE = 1 << 30  # a work-group counts in 32 bits


def _source(key: DType, value_size: int, items: int) -> Source:
    bits = np.dtype(f"u{key.itemsize}")
    infinity = np.array(np.inf, key).view(bits) if key.kind == "f" else 0
    kind = key.kind.replace("b", "u")
    unit, count = numbers.units(value_size) if value_size else ("uchar", 0)
    return Source(
        f"#define ITEMS {items}\n#define KEY {dtypes.c_name(bits)}\n#define KIND '{kind}'\n"
        f"#define INFINITY_BITS {infinity}UL\n#define UNIT {unit}\n#define UNITS {count}\n"
        "#define ACC ulong\n#define NEUTRAL 0\n#define combine(a, b) ((a) + (b))\n"
        f"{kernel_file('group.cl')}{kernel_file('sort.cl')}"
    )


def _check(keys: Buffer, values: Buffer | None) -> None:
    dtype = check_buffer(keys, "keys", is_written=True).dtype
    numbers.check_numeric(dtype, "keys", "biuf")
    if keys.ndim != 1:
        raise ValueError(f"keys must have one axis, not shape {keys.shape}")
    if values is not None:
        if check_buffer(values, "values", is_written=True).shape[:1] != keys.shape:
            raise ValueError(f"values has shape {values.shape}, and keys has {keys.shape}")
        if keys.shares_memory(values):
            raise ValueError("keys and values must not share memory")


def sort(keys: Buffer, values: Buffer | None = None, *, queue: Queue | None = None) -> None:
    """Sort `keys` in place, stably and with NaNs last, and reorder the rows of `values` alike.

    Keys are integers, floats or booleans, and values are anything. It needs room for a copy.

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
    with Temporaries(keys, queue) as temporaries:
        cache, group = temporaries.cache, temporaries.cache.group
        items = 1 << 16 if group == 1 else 12 if key.itemsize <= 4 else 7
        write = functools.partial(_source, key, value_size, items)
        kernels, tile = cache.kernels(("sort", key, value_size), write), group * items
        wanted = cache.compute_units * (4 if group == 1 else 8)
        wanted = max(wanted, count // _MAX_SHARE + 1)
        share = -(-count // (tile * wanted)) * tile
        groups = -(-count // share)

        table = temporaries.temporary(_DIGITS * (groups + 1), np.uint64)
        key_sides = [
            as_bytes(temporaries.passable(keys, writes=True)),
            temporaries.temporary(keys.nbytes),
        ]
        value_sides = [temporaries.temporary(1)] * 2
        if values is not None and value_size:
            value_sides = [
                as_bytes(temporaries.passable(values, writes=True)),
                temporaries.temporary(values.nbytes),
            ]
        for shift in range(0, 8 * key.itemsize, _DIGIT_BITS):
            place = table, count, share, shift
            kernels["sort_count"](groups * group, key_sides[0], *place, queue=queue)
            kernels["sort_offsets"](_DIGITS * group, table, groups, queue=queue)
            kernels["sort_scatter"](groups * group, *key_sides, *value_sides, *place, queue=queue)
            key_sides.reverse()
            value_sides.reverse()
        if key.itemsize == 1:  # one pass leaves the results in the temporaries
            key_sides[1].copy_from(key_sides[0], queue=queue)
            if value_size:
                value_sides[1].copy_from(value_sides[0], queue=queue)
