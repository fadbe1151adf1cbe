"""Running totals, and selection by them."""

import functools
from collections.abc import Sequence

import numpy as np

from clcommons import dtypes
from clcommons.algorithms import numbers
from clcommons.algorithms.job import Job, as_bytes, check_buffer
from clcommons.algorithms.numbers import DType, Monoid
from clcommons.algorithms.reductions import head_of, reduce_levels, reduction
from clcommons.execution.wrappers import Queue
from clcommons.lifetime import let_release
from clcommons.memory.buffer import Buffer

_FILES = ("group.cl", "reduce.cl", "scan.cl")
_count_nonzero = reduction(np.uint64, "0", "a + b", map="x[i] != 0")


def _head(monoid: Monoid, parameters: str, element: str, store: str) -> str:
    return (
        f"{head_of(monoid, parameters, element)}"
        f"INLINE void store(DECLARED, long i, ACC before, ACC after) {{ {store} }}\n"
    )


def _scan(job: Job, head: str, monoid: Monoid, values: Sequence[object], count: int) -> None:
    """Total the tiles level by level, and then hand the carries back down."""
    itemsize = monoid.dtype.itemsize
    tiling = job.tiling(on_cpu=8192, on_gpu=max(64 // max(itemsize, 4) - 1, 1) | 1)
    kernel = job.kernel("scan", tiling, head, *_FILES)
    levels: list[Buffer] = []
    if count > tiling.tile:
        reduce = job.kernel("reduce" if monoid.is_commutative else "total", tiling, head, *_FILES)
        levels = reduce_levels(job, reduce, tiling, values, count, itemsize, tiling.tile)
    counts = [count, *(level.size // itemsize for level in levels)]
    unused = levels[0] if levels else values[-1]  # a pointer that the kernel does not follow
    for level, length in reversed(list(enumerate(counts))):
        below = levels[level - 1] if level else unused
        carries = levels[level] if level < len(levels) else below
        job.launch(kernel, tiling.tiles(length), *values, below, carries, length, level)


@functools.cache
def _totals_head(
    operation: str, stored: DType, result: DType, inclusive: bool
) -> tuple[str, Monoid]:
    monoid = numbers.monoid(operation, result)
    element, total = numbers.load("x", stored, monoid.dtype), "after" if inclusive else "before"
    if operation == "multiply" and result.kind in "fc":
        monoid = numbers.running_product(monoid.dtype)
        element, total = f"scaled({element})", f"unscaled({total})"
    parameters = f"{numbers.source('x', stored)}, {dtypes.c_name(result)} *out"
    return _head(monoid, parameters, element, numbers.store("out", result, total)), monoid


def scan_into(job: Job, source: Buffer, out: Buffer, operation: str, inclusive: bool) -> None:
    head, monoid = _totals_head(operation, source.dtype, out.dtype, inclusive)
    _scan(job, head, monoid, (source, out), source.size)


def scan(
    buffer: Buffer,
    op: str = "add",
    *,
    inclusive: bool = True,
    out: Buffer | None = None,
    queue: Queue | None = None,
) -> Buffer:
    """The running totals of all elements, in `out` or in a new flat buffer that the caller owns.

    Args:
        op: `"add"`, `"multiply"`, `"min"` or `"max"`.
        inclusive: With `False`, each total is of the elements before its own.
        out: It may be `buffer` itself, and its dtype is the totals'. Without it, as in `np.cumsum`,
            integers add and multiply in 64 bits.

    Examples:
        >>> from clcommons.algorithms import scan
        >>> with cl.wrap([3, 1, 4], np.int32) as x, scan(x, inclusive=False) as starts:
        ...     starts.read()
        array([0, 3, 4])
    """
    if op not in numbers.OPERATIONS:
        raise ValueError(f"op must be one of {', '.join(numbers.OPERATIONS)}; not {op!r}")
    is_order = op in ("min", "max")
    kinds = "biuf" if is_order else "biufc"
    stored = numbers.check_numeric(check_buffer(buffer, "buffer").dtype, "buffer", kinds)
    if out is not None:
        numbers.check_numeric(check_buffer(out, "out", is_written=True).dtype, "out", kinds)
        if not np.can_cast(stored, out.dtype):
            raise TypeError(f"out holds {out.dtype}, which cannot take every {stored}")
        if out.size != buffer.size:
            raise ValueError(f"out has {out.size} elements, and buffer has {buffer.size}")
    with let_release() as own:
        if out is None:
            result = stored if is_order else numbers.sum_type(stored)
            out = own(buffer.mimic(buffer.size, result, "read_write"))
        with Job(buffer, queue) as job:
            is_in_place = buffer.span == out.span and stored.itemsize == out.dtype.itemsize
            source = job.passable(buffer, apart=buffer.shares_memory(out) and not is_in_place)
            scan_into(job, source, job.passable(out, reads=False, writes=True), op, bool(inclusive))
        return out


@functools.cache
def _selection_head(mask: DType, itemsize: int, counter: DType) -> str:
    unit, count = numbers.units(itemsize)
    return _head(
        numbers.monoid("add", counter),
        f"{numbers.source('mask', mask)}, const {unit} *data, {unit} *out",
        "mask[i] != 0",
        f"for (long u = 0; u < {count} * (after - before); u++) "
        f"out[before * {count}L + u] = data[i * {count} + u];",
    )


def compress(mask: Buffer, buffer: Buffer, *, queue: Queue | None = None) -> Buffer:
    """The elements of `buffer` where `mask` is not zero, in a new flat buffer that the caller owns.

    Args:
        mask: Booleans or integers, one for each element.
        buffer: Any dtype.
        queue: The default is the current one.

    Examples:
        >>> from clcommons.algorithms import compress
        >>> with cl.wrap([True, False, True]) as mask, cl.wrap([7, 8, 9]) as x:
        ...     with compress(mask, x) as chosen:
        ...         chosen.read()
        array([7, 9])
    """
    if check_buffer(mask, "mask").dtype.kind not in "biu":
        raise TypeError(f"mask must hold booleans or integers, not {mask.dtype}")
    is_flat = min(mask.ndim, check_buffer(buffer, "buffer").ndim) <= 1
    if mask.size != buffer.size or not (is_flat or mask.shape == buffer.shape):
        raise ValueError(f"mask has shape {mask.shape}, and buffer has {buffer.shape}")
    counter = np.dtype(np.uint32 if mask.size < 2**32 else np.uint64)
    with let_release() as own, Job(buffer, queue) as job:
        mask, data = job.passable(mask), job.passable(buffer)
        out = own(buffer.mimic(int(_count_nonzero(mask, queue=queue)), flags="read_write"))
        head = _selection_head(mask.dtype, buffer.dtype.itemsize, counter)
        _scan(
            job,
            head,
            numbers.monoid("add", counter),
            (mask, as_bytes(data), as_bytes(out)),
            mask.size,
        )
        return out
