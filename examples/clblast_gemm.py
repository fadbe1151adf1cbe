"""Let CLBlast, which takes only PyOpenCL's arrays, multiply our buffers. It needs `pyclblast`."""

import numpy as np
import pyclblast

import clcommons as cl
from clcommons.interop import to_pyopencl

N = 96

if __name__ == "__main__":
    a, b = np.random.default_rng(0).random((2, N, N), np.float32)
    with cl.with_default() as queue, cl.with_release() as own:
        on_a, on_b, product = own(cl.wrap(a)), own(cl.wrap(b)), own(cl.Buffer((N, N), np.float32))
        product.fill(0)
        arrays = [to_pyopencl(buffer) for buffer in (on_a, on_b, product)]
        pyclblast.gemm(to_pyopencl(queue), N, N, N, *arrays, a_ld=N, b_ld=N, c_ld=N)
        np.testing.assert_allclose(product.read(), a @ b, rtol=1e-4)  # one queue, so in order
    print("NumPy agrees")
