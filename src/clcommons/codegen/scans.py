"""Running totals of a body's values."""

from typing import Any

from clcommons.codegen import loops
from clcommons.codegen.bodies import Body
from clcommons.codegen.kernel_cache import KernelCache, Source, kernel_file
from clcommons.codegen.numbers import Monoid
from clcommons.memory.buffer import Buffer, allocate

_CPU_TILE = 8192


def scan_rows(cache: KernelCache, body: Body, name: str, monoid: Monoid, queue: Any) -> None:
    """Scan each of many rows from start to end, into the body's output."""
    kernel = loops.reduction_kernel(cache, body, name, monoid, None, by_columns=True, is_scan=True)
    loops.launch_reduction(
        cache, kernel, body, allocate(cache.context, 1), body.reduced, True, queue
    )


def _source(body: Body, name: str, monoid: Monoid, store: str, items: int) -> Source:
    parameters = [declared.replace("restrict", "") for declared in body.parameters()]
    names = [declared.split()[-1].lstrip("*") for declared in parameters]
    place = f"const {body.index_type} $k = 0, $r = $i;\n{body.locate('k')}{body.locate('r')}"
    element = body.statements(None, f"return {monoid.entry};")
    text = (
        f"{monoid.definitions}{body.head()}#define ITEMS {items}\n"
        f"#define SCAN {name}_of_{body.name()}\n#define TOTAL totals_for_{name}\n"
        f"#define PARAMETERS {', '.join(parameters)}\n#define ARGUMENTS {', '.join(names)}\n"
        f"INLINE ACC element(PARAMETERS, long $i) {{\n{place}{element}}}\n"
        f"INLINE void store(PARAMETERS, long $i, ACC $before, ACC $after) {{\n{place}{store}}}\n"
    )
    return Source(
        text.replace("$", "clc_") + kernel_file("group.cl") + kernel_file("scan.cl"), body.is_exact
    )


def scan(
    cache: KernelCache, body: Body, name: str, monoid: Monoid, queue: Any, store: str | None = None
) -> None:
    """Scan one long row: total its tiles level by level, and then hand the carries back down.

    `store` is run with the totals `$before` and `$after` element `$r`. By default the second goes
    to the body's output.
    """
    itemsize, group = monoid.dtype.itemsize, cache.group
    items = _CPU_TILE if group == 1 else max(64 // max(itemsize, 4) - 1, 1) | 1
    tile, counts = group * items, [body.reduced]

    def write() -> Source:
        statement = store or body.store(0, monoid.result.replace("$sum", "$after"), None)
        return _source(body, name, monoid, statement, items)

    kernels = cache.kernels((body.key, name, monoid, store), write)
    total = kernels[f"totals_for_{name}"]
    (hand_down,) = (kernel for kernel in kernels.values() if kernel is not total)
    levels = [allocate(cache.context, 1)]  # the first level is the body's, and needs no memory
    while counts[-1] > tile:
        tiles = -(-counts[-1] // tile)
        totals: Buffer = allocate(cache.context, tiles * itemsize)
        if monoid.is_commutative and len(levels) == 1:  # any order will do, and this is quicker
            kernel = loops.reduction_kernel(cache, body, f"totals_for_{name}", monoid, None)
            loops.launch_reduction(cache, kernel, body, totals, tile, False, queue)
        else:
            total(
                tiles * group,
                *body.arguments,
                levels[-1],
                totals,
                counts[-1],
                len(levels) - 1,
                queue=queue,
            )
        levels.append(totals)
        counts.append(tiles)
    for level in reversed(range(len(levels))):
        carries, groups = levels[min(level + 1, len(levels) - 1)], -(-counts[level] // tile)
        hand_down(
            groups * group,
            *body.arguments,
            levels[level],
            carries,
            counts[level],
            level,
            queue=queue,
        )
