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
        "INLINE void store(PARAMETERS, global void *$result, global const ACC *$carries, long $i,\n"
        f"                  ACC $before, ACC $after) {{\n{place}{store}}}\n"
    )
    return Source(
        text.replace("$", "clc_") + kernel_file("group.cl") + kernel_file("scan.cl"), body.is_exact
    )


class Scan:
    """The launches that scan one long row in tiles. A tile's carry is the total of those before it.

    `store` is run with the totals `$before` and `$after` element `$r`, and with `$carries`, which
    points at its tile's carry. By default `$after` goes to the body's output.
    """

    def __init__(
        self, cache: KernelCache, body: Body, name: str, monoid: Monoid, queue: Any, store: str = ""
    ) -> None:
        self._cache, self._body, self._monoid, self._queue = cache, body, monoid, queue
        width = max(monoid.dtype.itemsize, 4)
        items = _CPU_TILE if cache.group == 1 else max(64 // width - 1, 1) | 1
        self._tile = cache.group * items
        self.tiles = -(-body.reduced // self._tile)

        def write() -> Source:
            statement = store or body.store(0, monoid.result.replace("$sum", "$after"), None)
            return _source(body, name, monoid, statement, items)

        kernels = cache.kernels((body.key, name, monoid, store), write)
        self._total_name = f"totals_for_{name}"
        self._total = kernels[self._total_name]
        (self._scan,) = (kernel for kernel in kernels.values() if kernel is not self._total)

    def carries(self, count: int) -> Buffer:
        """`count` carries: one for each tile, and perhaps one more, which is the total of all."""
        cache, body, totals = self._cache, self._body, self._allocate(count)
        if self._monoid.is_commutative:  # any order will do, and this is quicker
            kernel = loops.reduction_kernel(cache, body, self._total_name, self._monoid, None)
            loops.launch_reduction(cache, kernel, body, totals, self._tile, False, self._queue)
        else:
            self._launch(self._total, totals, totals, body.reduced, 0)
        self._replace_by_carries(totals, count)
        return totals

    def store(self, result: Buffer, carries: Buffer) -> None:
        """Run the `store` statement for each element. It sees `result` as `$result`."""
        self._launch(self._scan, result, carries, self._body.reduced, 0)

    def _replace_by_carries(self, totals: Buffer, count: int) -> None:
        above = totals  # a single tile reads no carry
        if count > self._tile:
            above = self._allocate(tiles := -(-count // self._tile))
            self._launch(self._total, totals, above, count, 1)
            self._replace_by_carries(above, tiles)
        self._launch(self._scan, totals, above, count, 1)

    def _allocate(self, count: int) -> Buffer:
        return allocate(self._cache.context, count, self._monoid.dtype)

    def _launch(self, kernel: Any, below: Buffer, above: Buffer, count: int, level: int) -> None:
        size = -(-count // self._tile) * self._cache.group
        kernel(size, *self._body.arguments, below, above, count, level, queue=self._queue)


def scan(
    cache: KernelCache, body: Body, name: str, monoid: Monoid, queue: Any, store: str = ""
) -> None:
    """Scan one long row, as `Scan` describes."""
    launches = Scan(cache, body, name, monoid, queue, store)
    # A single tile reads no carry, so any memory will do.
    carries = launches.carries(launches.tiles) if launches.tiles > 1 else allocate(cache.context, 1)
    launches.store(carries, carries)
