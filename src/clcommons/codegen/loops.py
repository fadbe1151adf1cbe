"""The kernels around a body: for each element, and reductions. Each has a CPU's and a GPU's form.

A CPU's work-item loops over strips of a chunk, and a GPU's work-group takes a tile. No work-group
waits for another, and the order of work is fixed, so every run gives the same bits.
"""

import functools
import re
from typing import Any

import numpy as np

from clcommons import dtypes
from clcommons.codegen import numbers
from clcommons.codegen.bodies import Body, ExpressionBody
from clcommons.codegen.kernel_cache import KernelCache, Source
from clcommons.codegen.numbers import Monoid
from clcommons.conversion import DType
from clcommons.memory.buffer import Buffer, allocate

_BOOL = np.dtype(bool)
_CHUNK = 16384  # elements for a CPU's work-item
_STRIP = 256
_CPU_SPAN = 16 * _STRIP  # no chain of additions is longer than 16, as accurate as pairwise ones
_GPU_ITEMS = 32
_GPU_THREADS = 1 << 17  # that keep a large GPU busy
_COLUMN_SPAN = 256

_EACH_ON_CPU = """
const IDX $start = get_group_id(0) * CHUNK, $stop = min($kept, $start + CHUNK);
for (IDX $k = $start, $n; $k < $stop; $k += $n) {
    LOCATE_K $n = LONGEST_K; STRIPS_K
}"""
# Without a test between them, all of a work-item's loads can be under way at once. Its indices are
# put together from bits, so that the compiler sees which random numbers come from the same block.
_EACH_ON_GPU = """
const IDX $start = (get_group_id(0) * (GROUP * ITEMS) & LARGEST) | get_local_id(0) % GROUP;
if ($start + (ITEMS - 1) * GROUP < $kept) {
#pragma unroll
    for (int $item = 0; $item < ITEMS; $item++) {
        const IDX $k = $start | $item * GROUP;
        LOCATE_K WORK
    }
}
#if ITEMS > 1
else for (IDX $k = $start; $k < $kept; $k += GROUP) { LOCATE_K WORK }
#endif
"""
# Each result has `$parts` totals, of `$span` elements each. Total number `$slot` is put by PUT.
_ROWS_ON_CPU = """
const long $first = get_group_id(0) * $batch;
for (long $slot = $first; $slot < min($first + $batch, $parts * $kept); $slot++) {
    const IDX $k = $slot % $kept, $begin = $slot / $kept * $span;
    const IDX $stop = min($reduced, $begin + $span);
    LOCATE_K
    ACC $sums[STRIP];
    int $width = min((IDX)STRIP, $stop - $begin);
    for (int $j = 0; $j < max($width, 1); $j++) $sums[$j] = NEUTRAL;
    for (IDX $r = $begin, $n; $r < $stop; $r += $n) { LOCATE_R $n = LONGEST_R; STRIPS_R }
    for (int $n; ($n = $width / 2); ) {
        $width -= $n;
        for (int $j = 0; $j < $n; $j++) $sums[$j] = combine($sums[$j], $sums[$width + $j]);
    }
    PUT($slot, $sums[0]);
}"""
_COLUMNS_ON_CPU = """
const IDX $chunks = ($kept + $batch - 1) / $batch, $part = get_group_id(0) / $chunks;
const IDX $start = get_group_id(0) % $chunks * $batch, $stop = min($kept, $start + (IDX)$batch);
for (IDX $k = $start, $n; $k < $stop; $k += $n) {
    LOCATE_K $n = LONGEST_K;
    ACC $sums[STRIP];
    for (int $j = 0; $j < $n; $j++) $sums[$j] = NEUTRAL;
    for (IDX $r = $part * $span; $r < min($reduced, ($part + 1) * $span); $r++) { LOCATE_R STRIP_K }
    for (int $j = 0; $j < $n; $j++) PUT((long)$part * $kept + $k + $j, $sums[$j]);
}"""
# `$batch` neighbouring work-items, a power of two, share each total. In a long reduction that is
# known to be the whole group, and indices are put together from bits, as above.
_REDUCE_ON_GPU = """
local ACC $room[GROUP];
const int $id = get_local_id(0), $lanes = IS_LONG ? GROUP : $batch, $lane = $id & ($lanes - 1);
const IDX $slot = get_global_id(0) >> (31 - clz($lanes));
const IDX $part = $slot / $kept, $k = $slot - $part * $kept;
ACC $sum = NEUTRAL;
if ($part < $parts) {
    LOCATE_K
    const IDX $stop = min($reduced, ($part + 1) * $span);
    IDX $next = $part * $span + $lane;
    for (; $next + (ITEMS - 1) * $lanes < $stop; $next += ITEMS * $lanes) {
        BEGIN_GROUP
#pragma unroll
        for (int $item = 0; $item < ITEMS; $item++) {
            const IDX $r =
                IS_LONG ? ($next & (LARGEST - (ITEMS - 1) * GROUP)) | $item * GROUP
                        : $next + $item * $lanes;
            LOCATE_R WORK
        }
        END_GROUP
    }
#if ITEMS > 1
    for (IDX $r = $next; $r < $stop; $r += $lanes) { LOCATE_R WORK }
#endif
}
for (int $width = $lanes / 2; $width; $width /= 2) {
    if ($lane >= $width && $lane < 2 * $width) $room[$id] = $sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if ($lane < $width) $sum = combine($sum, $room[$id + $width]);
}
if ($lane == 0 && $part < $parts) PUT($slot, $sum);
"""
# Adding a few elements apart, before they join the total, keeps chains of additions short.
_GROUPED = """#define BEGIN_GROUP const ACC $earlier = $sum; $sum = NEUTRAL;
#define END_GROUP $sum = combine($earlier, $sum);
"""
_UNGROUPED = "#define BEGIN_GROUP\n#define END_GROUP\n"
_REDUCTION_PARAMETERS = [
    "global void *restrict $totals", "const IDX $kept", "const IDX $reduced", "const IDX $span",
    "const long $parts", "const long $batch",
]  # fmt: skip


def _source(
    body: Body, name: str, definitions: str, parameters: list[str], loop: str, sink: Any, items: int
) -> Source:
    """`sink` gives the statements that use the body's value, for a strip or for `None`.

    In `loop`, `WORK` is for one index. `STRIP_K` is for a strip along `$k`, and `STRIPS_K` may take
    several at once and lengthen `$n`. There are the same two for `$r`.
    """

    def expansion(found: re.Match[str]) -> str:
        word, axis = found[1], found[2] and found[2].lower()
        if word == "LOCATE":
            return body.locate(axis)
        if word == "LONGEST":
            return body.longest_strip(axis, f"min((IDX)STRIP, $stop - ${axis})")
        work = body.statements(axis, sink(axis))
        strips, test = body.shared_blocks(axis) if word == "STRIPS" else (1, "")
        if strips == 1:
            return work
        rest = body.longest_strip(axis, f"$stop - ${axis}")
        return (
            f"if ({rest} >= {strips} * STRIP && {test}) {{\n$n = {strips} * STRIP;\n"
            f"{body.statements(axis, sink(axis), strips)}}} else {{\n{work}}}\n"
        )

    loop = re.sub(r"\b(?:WORK|(LOCATE|LONGEST|STRIPS?)_([KR]))\b", expansion, loop)
    sizes = {"IDX": body.index_type, "ITEMS": items, "STRIP": _STRIP, "CHUNK": _CHUNK}
    sizes["LARGEST"] = f"{body.index_type.upper()}_MAX"
    kernel = f"KERNEL {name}({', '.join(body.parameters() + parameters)}) {{{loop}\n}}\n"
    for word, size in sizes.items():  # not macros, since a user's preamble may have these names
        kernel = re.sub(rf"\b{word}\b", str(size), kernel)
    return Source((definitions + body.head() + kernel).replace("$", "clc_"), body.is_exact)


def each_kernel(cache: KernelCache, body: Body) -> Any:
    def sink(strip: str | None) -> str:
        if not isinstance(body, ExpressionBody):
            return "$value;\n"
        return "".join(
            body.store(number, f"$t{root}", strip)
            for number, root in enumerate(body.roots[: body.output_count])
        )

    def write() -> Source:
        loop = _EACH_ON_CPU if cache.group == 1 else _EACH_ON_GPU
        return _source(body, f"each_{body.name()}", "", ["const IDX $kept"], loop, sink, body.items)

    (kernel,) = cache.kernels(body.key, write).values()
    return kernel


def for_each(cache: KernelCache, body: Body, queue: Any) -> None:
    """Run `body` at each index, and store its roots in its outputs."""
    if count := body.kept:
        tile = _CHUNK if cache.group == 1 else cache.group * body.items
        each_kernel(cache, body)(
            -(-count // tile) * cache.group, *body.arguments, count, queue=queue
        )


def reduction_kernel(
    cache: KernelCache,
    body: Body,
    name: str,
    monoid: Monoid,
    result: DType | None,
    by_columns: bool = False,
    is_scan: bool = False,
    is_long: bool = False,
) -> Any:
    """With a `result`, a whole total is stored as that. A scan stores each running one instead."""

    def sink(strip: str | None) -> str:
        total = "$sums[$j]" if strip else "$sum"
        update = f"{total} = combine({total}, {monoid.entry});\n"
        return update + (
            body.store(0, monoid.result.replace("$sum", total), strip) if is_scan else ""
        )

    def write() -> Source:
        put = "((global ACC *)$totals)[slot] = $sum;"
        if result is not None:
            whole = numbers.store(
                f"((global {dtypes.c_name(result)} *)$totals)", "slot", result, monoid.result
            )
            put = f"if ($parts > 1) {put} else {whole}"
        definitions = (
            f"{monoid.definitions}#define PUT(slot, $sum) {{ {'' if is_scan else put} }}\n"
        )
        definitions += _UNGROUPED if is_scan else _GROUPED
        loop = (
            _REDUCE_ON_GPU if cache.group > 1 else _COLUMNS_ON_CPU if by_columns else _ROWS_ON_CPU
        )
        loop = loop.replace("IS_LONG", str(int(is_long)))
        items = 2 * body.items if body.items > 1 else 1
        return _source(
            body, f"{name}_of_{body.name()}", definitions, _REDUCTION_PARAMETERS, loop, sink, items
        )

    key = (
        body.key,
        name,
        monoid,
        result is not None and result.str,
        by_columns and cache.group == 1,
        is_scan,
        is_long,
    )
    (kernel,) = cache.kernels(key, write).values()
    return kernel


def launch_reduction(
    cache: KernelCache,
    kernel: Any,
    body: Body,
    totals: Buffer,
    span: int,
    by_columns: bool,
    queue: Any,
) -> None:
    kept, reduced, group = body.kept, body.reduced, cache.group
    parts = max(-(-reduced // span), 1)
    if group > 1:
        batch = 1 if by_columns else _lanes(cache, body, span)
        groups = -(-kept * parts * batch // group)
    elif by_columns:
        batch = max(_CHUNK // span // _STRIP, 1) * _STRIP
        groups = -(-kept // batch) * parts
    else:
        batch = max(_CHUNK // span, 1)
        groups = -(-kept * parts // batch)
    kernel(groups * group, *body.arguments, totals, kept, reduced, span, parts, batch, queue=queue)


def for_each_in_order(cache: KernelCache, body: Body, queue: Any) -> None:
    """Run a body, which reduces all its axes, for its effects: in C order, on one core of a CPU."""
    kernel = reduction_kernel(cache, body, "in_order", numbers.monoid("max", _BOOL), None)
    launch_reduction(
        cache, kernel, body, allocate(cache.context, 1), body.reduced or 1, False, queue
    )


def _lanes(cache: KernelCache, body: Body, span: int) -> int:
    """Work-items for each total. Each takes several elements, unless the GPU would then idle."""
    each = 8 if body.kept * body.reduced >= 8 * _GPU_THREADS else 1
    return min(1 << max(span // each, 1).bit_length() - 1, cache.group)


def _plan(cache: KernelCache, body: Body) -> tuple[bool, int]:
    """Whether neighbouring work takes neighbouring results, and the elements for each total."""
    kept, reduced = body.kept, max(body.reduced, 1)
    if cache.group == 1:
        by_columns = body.kept_run >= 16 or (reduced <= 32 and kept > reduced)
        return by_columns, min(reduced, _COLUMN_SPAN if by_columns else _CPU_SPAN)
    if body.kept_run < 32 and reduced > 4:
        span = cache.group * _GPU_ITEMS
        return False, reduced if reduced < 2 * span else span
    span = min(max(kept * reduced // _GPU_THREADS, _GPU_ITEMS), _COLUMN_SPAN)
    return True, reduced if reduced < 2 * span else span


@functools.lru_cache(256)
def _of_totals(monoid: Monoid) -> Monoid:
    return monoid._replace(entry="$value")


def totals_body(totals: Buffer, kept: int, parts: int) -> Body:
    """The body that reduces partial totals, which have the shape `(parts, kept)`."""
    value = "((global const ACC *)$below)[$R * $kept + $K]"
    body = Body("totals", "", ("global const void *restrict $below",), value, [totals], kept, parts)
    body.kept_run = kept
    return body


def reduce(
    cache: KernelCache,
    body: Body,
    name: str,
    monoid: Monoid,
    out: Buffer,
    result: DType,
    queue: Any,
) -> None:
    """Combine the body's values into `out`, level by level."""
    kept = body.kept
    while kept:
        by_columns, span = _plan(cache, body)
        is_long = cache.group > 1 and not by_columns and span == cache.group * _GPU_ITEMS
        kernel = reduction_kernel(cache, body, name, monoid, result, by_columns, is_long=is_long)
        if span >= body.reduced:
            launch_reduction(cache, kernel, body, out, span, by_columns, queue)
            return
        parts = -(-body.reduced // span)
        totals = allocate(cache.context, parts * kept * monoid.dtype.itemsize)
        launch_reduction(cache, kernel, body, totals, span, by_columns, queue)
        body, monoid = totals_body(totals, kept, parts), _of_totals(monoid)
