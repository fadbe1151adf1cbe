"""What `clcommons doctor` checks on a device, against NumPy. It runs this module as a process.

Each check's name is printed before it begins, so that a crash or a hang shows where it happened.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import clcommons as cl
import clcommons.array as xp
from clcommons import algorithms

_SOURCE = """
kernel void square(global int *x) { x[get_global_id(0)] *= x[get_global_id(0)]; }
kernel void reverse(global int *x, local int *tile, int2 shift, float scale) {
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = tile[get_local_size(0) - 1 - get_local_id(0)] * scale + shift.y;
}
"""
_RANDOM = np.random.default_rng(0)
_INTEGERS = _RANDOM.integers(-1000, 1000, 20_480, np.int32)
_REALS = _RANDOM.uniform(0.5, 2, (70, 90)).astype(np.float32)


def _agree(ours: Any, expected: Any) -> None:
    """Integers must be equal, and other numbers close."""
    tolerance = 1e-4 * (np.asarray(expected).dtype.kind in "fc")
    np.testing.assert_allclose(np.asarray(ours), expected, rtol=tolerance)


def a_kernel() -> None:
    with cl.Program(_SOURCE) as program, cl.wrap(_INTEGERS) as x:
        program["square"](x.size, x)
        _agree(x, _INTEGERS**2)


def transfers() -> None:
    for rows in (4, 300, 6000):  # sizes that take different routes
        data = _RANDOM.integers(0, 1000, (rows, 1000), np.int32)
        with cl.wrap(data) as x, x.mimic() as y:
            y.copy_from(x)
            y[1:3, 5:900].fill(7)
            data[1:3, 5:900] = 7
            _agree(y, data)
            _agree(y[::2, 3:].enqueue_read().result(), data[::2, 3:])


def mapped_and_shared_memory() -> None:
    data = _INTEGERS.copy()
    with cl.Program(_SOURCE) as program, cl.wrap(data, copy=False) as shared, shared.mimic() as x:
        with x.mmap("w") as mapped:
            mapped[:] = _INTEGERS
        program["square"](x.size, x)
        shared.copy_from(x)
        cl.current_queue().finish()
        _agree(data, _INTEGERS**2)


def launches_and_events() -> None:
    group = 8 if cl.current_device().max_work_group_size >= 8 else 1
    with cl.with_release() as own:
        program, x, gate = own(cl.Program(_SOURCE)), own(cl.wrap(_INTEGERS)), own(cl.UserEvent())
        tile, other = cl.Local(group, np.int32), own(cl.Queue())
        program["reverse"](x.size, x, tile, (0, 5), 2, local_size=group, wait_for=[gate])
        program["square"](x.size, x, queue=other)
        gate.complete()
        _agree(x, (_INTEGERS.reshape(-1, group)[:, ::-1].ravel() * 2 + 5) ** 2)


def bounds_checks() -> None:
    with cl.check_bounds(), cl.Program(_SOURCE) as program, cl.wrap(_INTEGERS[:63]) as x:
        np.testing.assert_raises_regex(cl.OutOfBoundsError, r"x\[63\]", program["square"], 64, x)


def reductions_and_scans() -> None:
    with cl.wrap(_INTEGERS) as x, algorithms.scan(x) as totals:
        _agree(algorithms.argmax(x), _INTEGERS.argmax())
        _agree(totals, _INTEGERS.cumsum())


def sorts() -> None:
    _agree(xp.argsort(xp.asarray(_INTEGERS)), np.argsort(_INTEGERS, stable=True))


def _arrays(program: Callable[[Any, Any], Any]) -> Callable[[], None]:
    return lambda: _agree(program(xp, xp.asarray(_REALS)), program(np, _REALS))


CHECKS: dict[str, Callable[[], None]] = {
    "a kernel": a_kernel,
    "transfers": transfers,
    "mapped and shared memory": mapped_and_shared_memory,
    "launches and events": launches_and_events,
    "bounds checks": bounds_checks,
    "reductions and scans": reductions_and_scans,
    "sorts": sorts,
    "fused arrays": _arrays(lambda xp, a: xp.exp(-a * a)[::-2].T / xp.sqrt(a[0, :35] + 1)),
    "sums along an axis": _arrays(lambda xp, a: xp.sum(a * a, axis=0)),
    "masks": _arrays(lambda xp, a: a[a > 1]),
    "matrix products": _arrays(lambda xp, a: a @ a.T),
}


def main(names: list[str]) -> int:
    """Run the checks that are named, or all, and give the number that failed."""
    failures = 0
    with cl.with_default():
        for name in names or CHECKS:
            print(f"{name}: ", end="", flush=True)
            began = time.monotonic()
            try:
                CHECKS[name]()
            except Exception as error:
                failures += 1
                print(f"FAILS: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
            else:
                print(f"ok, {time.monotonic() - began:.1f} s")
    return failures


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
