"""Count the bytes of a file on the device, and check the counts against NumPy."""

import argparse
import os
import sys
import time

import numpy as np
from tqdm import tqdm

import clcommons as cl

CHUNK = 32 << 20
SHARE = 1 << 16  # bytes for each work-group
SOURCE = """
kernel void count(global const uchar *data, uint length, global uint *counts) {
    local uint bins[256];
    const uint id = get_local_id(0), start = get_group_id(0) * SHARE;
    for (uint bin = id; bin < 256; bin += GROUP) bins[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = start + id; i < min(length, start + SHARE); i += GROUP) {
        if (GROUP == 1) bins[data[i]]++;
        else atomic_inc(&bins[data[i]]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint bin = id; bin < 256; bin += GROUP) atomic_add(&counts[bin], bins[bin]);
}
"""


def histogram(file):
    """The device's counts, NumPy's, and the seconds that the device's took."""
    device = cl.current_device()
    group = 1 if cl.DeviceType.CPU in device.type else min(256, device.max_work_group_size)
    totals, expected, seconds = np.zeros(256, np.int64), np.zeros(256, np.int64), 0.0
    size = os.fstat(file.fileno()).st_size
    with cl.with_release() as own, tqdm(total=size, unit="B", unit_scale=True, delay=0.5) as bar:
        count = own(cl.Program(SOURCE, defines={"GROUP": group, "SHARE": SHARE}))["count"]
        host, data, counts = cl.pinned(CHUNK), own(cl.Buffer(CHUNK)), own(cl.Buffer(256, np.uint32))
        while length := file.readinto(host):
            started = time.perf_counter()
            data[:length].write(host[:length])
            counts.fill(0)
            count(-(-length // SHARE) * group, data, length, counts, local_size=group)
            totals += counts.read()
            seconds += time.perf_counter() - started
            for start in range(0, length, SHARE):  # small pieces stay in the cache
                expected += np.bincount(host[start : min(start + SHARE, length)], minlength=256)
            bar.update(length)
    return totals, expected, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    path = parser.parse_args().file
    try:
        with open(path, "rb") as file, cl.with_default() as queue:
            print(f"device: {queue.device.name.strip()} ({queue.device.platform.name})")
            counts, expected, seconds = histogram(file)
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except cl.Error as error:
        sys.exit(str(error))
    if not np.array_equal(counts, expected):
        sys.exit("the device's counts differ from NumPy's")
    total = counts.sum()
    print(f"{total:,} bytes, {np.count_nonzero(counts)} different; NumPy agrees")
    for byte in np.argsort(-counts, kind="stable")[: min(8, np.count_nonzero(counts))]:
        bar = "#" * round(40 * counts[byte] / counts.max())
        print(f"  0x{byte:02x} {chr(byte)!a:7}{counts[byte]:>15,}  {bar}")
    print(f"throughput, transfers included: {total / 1e6 / (seconds or 1):,.2f} MB/s")
    print(f"live objects: {cl.live_objects()}")


if __name__ == "__main__":
    main()
