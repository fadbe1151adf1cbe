"""Pipes."""

import numpy as np
import pytest
from support import has, ints, require

import clcommons as cl

pytestmark = pytest.mark.usefixtures("queue")


def test_pipes_carry_packets_between_kernels():
    if not has("max_pipe_args"):
        with pytest.raises(cl.UnsupportedError):
            cl.Pipe(8, np.int32)
        require(False, "pipes")
    source = """
        kernel void send(write_only pipe int out) { int n = get_global_id(0); write_pipe(out, &n); }
        kernel void take(read_only pipe int in, global int *x) {
            read_pipe(in, x + get_global_id(0));
        }
    """
    with cl.with_release() as own:
        program = own(cl.Program(source, options="-cl-std=CL2.0"))
        pipe, x = own(cl.Pipe(8, np.int32)), own(ints([-1] * 8))
        assert (pipe.packet_size, pipe.max_packets) == (4, 8)
        program["send"](8, pipe)
        program["take"](8, pipe, x)
        assert sorted(x.read()) == list(range(8))
        with pytest.raises(TypeError, match="needs int elements"):
            program["send"](8, own(cl.Pipe(8, np.float32)))
