"""Split one job over the devices of one context. A lone CPU is divided into sub-devices."""

import math

import numpy as np

import clcommons as cl

SOURCE = """
kernel void cube(global long *x) {
    const long n = x[get_global_id(0)];
    x[get_global_id(0)] = n * n * n;
}
"""


def cubes(data, devices):
    with cl.with_default(devices), cl.with_release() as own:
        cube, x = own(cl.Program(SOURCE))["cube"], own(cl.wrap(data, np.int64))
        # A slice that a kernel takes must start at a multiple of the devices' alignment.
        step = max(device.mem_base_addr_align for device in devices) // 8 // x.dtype.itemsize
        share = math.ceil(x.size / len(devices) / step) * step
        for index, device in enumerate(devices):
            part = x[index * share : (index + 1) * share]
            cube(part.size, part, queue=own(cl.Queue(device=device)))
        return x.read()  # a plain verb follows the work on every queue


if __name__ == "__main__":
    best = cl.best_device()
    devices = cl.devices(platform=best.platform)
    if len(devices) == 1 and best.partition_max_sub_devices > 1 and best.partition_properties:
        devices = best.partition(equally=best.max_compute_units // 2)
    with cl.with_release(devices):
        data = np.arange(10_000)
        np.testing.assert_array_equal(cubes(data, devices), data**3)
    print(f"{len(devices)} devices; NumPy agrees")
