"""Times clcommons beside its rivals, in turns, and prints the ratios of the medians.

The device is the one that `cl.best_device()` picks. PyOpenCL gets its own queue in the same
context, because a GPU takes over 100 µs to switch between two.
"""

import collections
import gc
import statistics
import time

import pyopencl
import pytest

import clcommons as cl

ROWS = []


def pytest_configure(config):
    # NVIDIA's compiler has a remark on every kernel, which PyOpenCL passes on.
    config.addinivalue_line("filterwarnings", "ignore::pyopencl.CompilerWarning")


@pytest.fixture(scope="session")
def queue():
    with cl.with_default() as queue:
        yield queue


@pytest.fixture(scope="session")
def their_queue(queue):
    return pyopencl.CommandQueue(pyopencl.Context.from_int_ptr(cl.current_context().int_ptr))


@pytest.fixture
def compare(benchmark, queue):
    """`compare(title, ours, rivals)`: each callable does `batch` operations, to completion."""

    def run(title, ours, rivals, batch=1, rounds=21, nbytes=0):
        times, order = {name: [] for name in rivals}, collections.deque(rivals)

        def rivals_take_their_turn():
            order.rotate()  # so that clcommons does not always follow the same one
            for name in order:
                started = time.perf_counter()
                rivals[name]()
                times[name].append(time.perf_counter() - started)

        for contender in (ours, *rivals.values()) * 2:
            contender()
        gc.collect()
        benchmark.pedantic(ours, setup=rivals_take_their_turn, rounds=rounds)
        seconds = {"clcommons": benchmark.stats["median"] / batch}
        seconds |= {name: statistics.median(taken) / batch for name, taken in times.items()}
        benchmark.extra_info.update(
            title=title, seconds=seconds, nbytes=nbytes, device=queue.device.name
        )
        ROWS.append(benchmark.extra_info)

    return run


def duration(seconds):
    unit, scale = ("ns", 1e9) if seconds < 1e-6 else ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def pytest_terminal_summary(terminalreporter):
    if not ROWS:
        return
    write = terminalreporter.write_line
    terminalreporter.section(f"{ROWS[0]['device']}: above 1x, clcommons is faster")
    write("| Work | clcommons | Rivals, and their time over ours |\n|---|---|---|")
    for row in ROWS:
        ours, *_ = row["seconds"].values()
        rate = f" ({row['nbytes'] / ours / 1e9:.1f} GB/s)" if row["nbytes"] else ""
        rivals = [
            f"{name} {duration(seconds)}, **{seconds / ours:.2f}x**"
            for name, seconds in list(row["seconds"].items())[1:]
        ]
        write(f"| {row['title']} | {duration(ours)}{rate} | {'; '.join(rivals)} |")
