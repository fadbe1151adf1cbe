"""Spread an array program over Dask's workers, each with its own device. Arrays pickle."""

import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin

import clcommons as cl
import clcommons.array as xp


class OpenCL(WorkerPlugin):
    """Gives each worker a default context, which all of its threads share."""

    def setup(self, worker):
        devices = cl.devices(platform=cl.best_device().platform)
        cl.set_default(devices[int(worker.name) % len(devices)])

    def teardown(self, worker):
        cl.clear_default()


def count_last_digits(chunk):
    """How often the squares end in each digit."""
    return xp.bincount(chunk * chunk % 10, minlength=10)


if __name__ == "__main__":
    data = np.arange(20_000)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(OpenCL())
        chunks = client.scatter(list(xp.asarray(data).reshape(8, -1)))
        total = sum(client.gather(client.map(count_last_digits, chunks)))
    np.testing.assert_array_equal(total, np.bincount(data * data % 10))
    print(f"{total}; NumPy agrees")
