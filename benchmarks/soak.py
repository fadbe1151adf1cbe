"""A long run that must stay right and must not grow: python benchmarks/soak.py

On a GPU it first fills the device's memory, and recovers. Then it makes a million
create/launch/release rounds over 8 threads, and ten million launches without a finish.
"""

import argparse
import gc
import resource
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import clcommons as cl

THREADS, LAPS, MIB = 8, 10, 1 << 20
SOURCE = "kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }"


def resident_mib():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize() / MIB


def require(condition, what):
    if not condition:
        sys.exit(f"FAILED: {what}")


def create_launch_release(add, rounds):
    def work(thread):
        with cl.Queue() if thread % 2 else cl.current_queue().retain() as queue:
            for number in range(rounds // THREADS // LAPS):
                with cl.Buffer(1 + number % 200, np.int32) as x:
                    x.fill(number, queue=queue)
                    add(x.size, x, thread, queue=queue)
                    if (x.read(queue=queue) != number + thread).any():
                        return False
        return True

    started, sizes = time.perf_counter(), []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(LAPS):
            require(all(pool.map(work, range(THREADS))), "a result was wrong")
            sizes.append(resident_mib())
    print(
        f"{rounds:,} rounds on {THREADS} threads in {time.perf_counter() - started:.0f} s, "
        f"all right; resident MiB after each tenth: {' '.join(f'{size:.0f}' for size in sizes)}"
    )
    require(sizes[-1] - sizes[2] < 16, "memory grew")


def launch_without_finish(add, launches):
    with cl.wrap([0], np.int32) as x:
        add(1, x, 0)
        started = time.perf_counter()
        tracemalloc.start()
        for _ in range(launches):
            add(1, x, 1)
        grown = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        require(x.read()[0] == launches, "a launch was lost")
    print(
        f"{launches:,} launches in {time.perf_counter() - started:.0f} s; "
        f"Python's heap peaked {grown} bytes higher"
    )
    require(grown < 4096, "the bookkeeping grew")


def exhaust_and_recover(add, device):
    block = min(device.max_mem_alloc_size, device.global_mem_size // 32) // 4
    held = []
    try:
        while len(held) < 64:
            held.append(cl.Buffer(block, np.int32))
            held[-1].fill(1)
            cl.current_queue().finish()
    except cl.OutOfMemoryError as error:
        print(f"out of memory at block {len(held)} of {block * 4 >> 20} MiB: {error}")
    require(len(held) < 64, "the device took twice its memory")
    cl.release(held)
    with cl.Buffer(4 * block, np.int32) as x:
        x.fill(1)
        add(1, x, 1)
        require(x[:2].read().tolist() == [2, 1], "the result after recovery was wrong")
    print("recovered")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1_000_000)
    parser.add_argument("--launches", type=int, default=10_000_000)
    arguments = parser.parse_args()
    gc.disable()  # nothing may depend on it
    device = cl.set_default().device
    print(device)
    with cl.Program(SOURCE) as program:
        if not device.host_unified_memory and cl.DeviceType.CPU not in device.type:
            exhaust_and_recover(program["add"], device)
        create_launch_release(program["add"], arguments.rounds)
        launch_without_finish(program["add"], arguments.launches)
    cl.clear_default()
    require(not cl.live_objects(), f"objects were left: {cl.live_objects()}")


if __name__ == "__main__":
    main()
