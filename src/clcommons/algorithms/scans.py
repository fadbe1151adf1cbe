"""Running totals, and selection by them."""

import numpy as np

from clcommons import dtypes
from clcommons.algorithms.reductions import users_monoid
from clcommons.algorithms.temporaries import Temporaries, check_buffer
from clcommons.codegen import numbers, scans
from clcommons.codegen.bodies import Body
from clcommons.codegen.numbers import DType, Monoid
from clcommons.execution.wrappers import Queue
from clcommons.lifetime import let_release
from clcommons.memory.buffer import Buffer


def _scan_text(
    monoid: Monoid, stored: DType, result: DType, inclusive: bool, flags: DType | None
) -> tuple[tuple[str, ...], str, Monoid, str]:
    """The parameters, the element, the monoid and the statement that stores a total."""
    parameters = [
        f"global const {dtypes.c_name(stored)} *$x",
        f"global {dtypes.c_name(result)} *$out",
    ]
    element = numbers.load("$x", "$R", stored)
    if result.kind == "c":
        element = numbers.cast(element, stored, result)
    total, finish = "$after" if inclusive else "$before", monoid.result
    if flags is not None:
        parameters.append(f"global const {dtypes.c_name(flags)} *$starts")
        entry = f"(ACC){{{monoid.entry}, $starts[$R] != 0}}"
        monoid = numbers.segmented(monoid)._replace(entry=entry)
        total = "$after.total" if inclusive else "($starts[$r] ? neutral_total() : $before.total)"
    return (
        tuple(parameters),
        element,
        monoid,
        numbers.store("$out", "$r", result, finish.replace("$sum", total)),
    )


def scan_into(
    temporaries: Temporaries,
    source: Buffer,
    out: Buffer,
    monoid: Monoid,
    inclusive: bool,
    starts: Buffer | None = None,
) -> None:
    flags = None if starts is None else starts.dtype
    parameters, element, monoid, store = _scan_text(
        monoid, source.dtype, out.dtype, inclusive, flags
    )
    arguments = [source, out] if starts is None else [source, out, starts]
    body = Body("buffer", "", parameters, element, arguments, 1, source.size)
    scans.scan(temporaries.cache, body, "scan", monoid, temporaries.queue, store)


def _check_flags(flags: Buffer, name: str, buffer: Buffer) -> None:
    if check_buffer(flags, name).dtype.kind not in "biu":
        raise TypeError(f"{name} must hold booleans or integers, not {flags.dtype}")
    is_flat = min(flags.ndim, check_buffer(buffer, "buffer").ndim) <= 1
    if flags.size != buffer.size or not (is_flat or flags.shape == buffer.shape):
        raise ValueError(f"{name} has shape {flags.shape}, and buffer has {buffer.shape}")


def scan(
    buffer: Buffer,
    op: str = "add",
    *,
    inclusive: bool = True,
    out: Buffer | None = None,
    neutral: str | float | None = None,
    preamble: str = "",
    segments: Buffer | None = None,
    queue: Queue | None = None,
) -> Buffer:
    """The running totals of all elements, in `out` or in a new flat buffer that the caller owns.

    Args:
        buffer: Numbers, or with an `op` of your own also vectors or structs of `cl.dtypes`.
        op: `"add"`, `"multiply"`, `"min"`, `"max"`, or with `neutral` an associative C expression
            of `a` and the later value `b`.
        inclusive: With `False`, each total is of the elements before its own.
        out: It may be `buffer` itself, and its dtype is the totals'. Without it, as in `np.cumsum`,
            integers add and multiply in 64 bits.
        neutral: The value that your own `op` leaves others unchanged by, as a number or as C text.
        preamble: Types and functions that it needs.
        segments: Booleans or integers. The totals start again at each that is not zero.
        queue: The default is the current one.

    Examples:
        >>> from clcommons.algorithms import scan
        >>> with cl.wrap([3, 1, 4], np.int32) as x, scan(x, inclusive=False) as starts:
        ...     starts.read()
        array([0, 3, 4])
    """
    stored, is_own = check_buffer(buffer, "buffer").dtype, neutral is not None
    if not is_own and op not in numbers.OPERATIONS:
        raise ValueError(
            f"op must be one of {', '.join(numbers.OPERATIONS)}, or come with neutral=; not {op!r}"
        )
    is_order = op in ("min", "max")
    kinds = "biuf" if is_order else "biufc"
    if not is_own:
        numbers.check_numeric(stored, "buffer", kinds)
    result = stored if is_order or is_own else numbers.sum_type(stored)
    if out is not None:
        result = check_buffer(out, "out", is_written=True).dtype
        if not is_own:
            numbers.check_numeric(result, "out", kinds)
        if not np.can_cast(stored, result):
            raise TypeError(f"out holds {result}, which cannot take every {stored}")
        if out.size != buffer.size:
            raise ValueError(f"out has {out.size} elements, and buffer has {buffer.size}")
    if segments is not None:
        _check_flags(segments, "segments", buffer)
    if neutral is None:
        monoid = numbers.running(op, result)
    else:
        monoid = users_monoid(result, neutral, op, preamble)._replace(is_commutative=False)
    with let_release() as own:
        out = own(buffer.mimic(buffer.size, result, "read_write")) if out is None else out
        with Temporaries(buffer, queue) as temporaries:
            is_in_place = buffer.span == out.span and stored.itemsize == out.dtype.itemsize
            source = temporaries.passable(
                buffer, apart=buffer.shares_memory(out) and not is_in_place
            )
            if segments is not None:
                segments = temporaries.passable(segments, apart=segments.shares_memory(out))
            target = temporaries.passable(out, reads=False, writes=True)
            scan_into(temporaries, source, target, monoid, bool(inclusive), segments)
        return out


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
    _check_flags(mask, "mask", buffer)
    unit, count = numbers.units(buffer.dtype.itemsize)
    store = (
        f"for (long u = 0; u < {count}; u++) ((global {unit} *)$result)[$before * {count}L + u] = "
        f"((global const {unit} *)$data)[$r * {count} + u];"
    )
    return _select(mask, buffer, None, store, queue)


def nonzero_indices(mask: Buffer) -> Buffer:
    """The flat indices at which `mask` is not zero, in a new buffer."""
    return _select(mask, mask, np.dtype(np.int64), "((global long *)$result)[$before] = $r;", None)


def _select(
    mask: Buffer, data: Buffer, dtype: DType | None, store: str, queue: Queue | None
) -> Buffer:
    """A buffer like `data`, in which `store` puts element `$before` for each chosen one, `$r`."""
    counter = np.dtype(np.uint32 if mask.size < 2**32 else np.uint64)
    parameters = f"global const {dtypes.c_name(mask.dtype)} *$mask", "global const void *$data"
    with let_release() as own, Temporaries(data, queue) as temporaries:
        arguments = temporaries.passable(mask), temporaries.passable(data)
        body = Body("buffer", "", parameters, "($mask[$R] != 0)", arguments, 1, mask.size)
        # A CPU stores every element, and the next overwrites one that is not chosen: a test would
        # be mispredicted. Stopping at the next tile's carry keeps the stores within the result,
        # even if another thread changes the mask after the count.
        test = "$before < $carries[1]" + " && $after != $before" * (temporaries.cache.group > 1)
        monoid, store = numbers.monoid("add", counter), f"if ({test}) {store}"
        scan = scans.Scan(temporaries.cache, body, "compress", monoid, queue, store)
        carries = scan.carries(scan.tiles + 1)
        count = int(carries[-1:].read(queue=queue)[0])
        out = own(data.mimic(count, dtype, "read_write"))
        scan.store(out, carries)
        return out
