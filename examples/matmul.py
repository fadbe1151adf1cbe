"""A tiled matrix product in local memory, timed by a profile: python matmul.py [SIZE]"""

import sys

import numpy as np

import clcommons as cl

TILE = 16
SOURCE = """
kernel void matmul(global const float *a, global const float *b, global float *c,
                   int rows, int inner, int columns, local float *tile_a, local float *tile_b) {
    const int x = get_local_id(0), y = get_local_id(1);
    const int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int start = 0; start < inner; start += TILE) {
        tile_a[y * TILE + x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0;
        tile_b[y * TILE + x] =
            column < columns && start + y < inner ? b[(start + y) * columns + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) sum += tile_a[y * TILE + k] * tile_b[k * TILE + x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < rows && column < columns) c[row * columns + column] = sum;
}
"""


def matmul(a, b):
    (rows, inner), columns = a.shape, b.shape[1]
    tile = cl.Local(TILE * TILE, np.float32)
    size = [-(-length // TILE) * TILE for length in (columns, rows)]
    with cl.with_release() as own:
        kernel = own(cl.Program(SOURCE, defines={"TILE": TILE}))["matmul"]
        on_a, on_b = own(cl.wrap(a, np.float32)), own(cl.wrap(b, np.float32))
        c = own(cl.Buffer((rows, columns), np.float32))
        kernel(size, on_a, on_b, c, rows, inner, columns, tile, tile, local_size=(TILE, TILE))
        return c.read()


if __name__ == "__main__":
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    random = np.random.default_rng(0)
    a, b = random.random((n, n + 3)), random.random((n + 3, n + 7))
    with cl.with_default(), cl.profile() as report:
        product = matmul(a, b)
    np.testing.assert_allclose(product, a @ b, rtol=1e-4)
    print(f"NumPy agrees\n{report}")
