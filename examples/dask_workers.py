"""Split one job over Dask workers, each with its own context. Arrays travel; buffers never do."""

import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin

import clcommons as cl


class OpenCL(WorkerPlugin):
    """Gives each worker a default context, which all of its threads share."""

    def setup(self, worker):
        devices = cl.devices(platform=cl.best_device().platform)
        cl.set_default(devices[int(worker.name) % len(devices)])

    def teardown(self, worker):
        cl.clear_default()


def sum_of_squares(chunk):
    with cl.wrap(chunk) as x:
        return cl.algorithms.dot(x, x)


if __name__ == "__main__":
    data = np.arange(20_000)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(OpenCL())
        total = sum(client.gather(client.map(sum_of_squares, np.array_split(data, 8))))
    np.testing.assert_equal(total, data @ data)
    print(f"{total}; NumPy agrees")
