"""Single numbers of OpenCL C's types."""

import numpy as np
import pytest

import clcommons as cl


@pytest.mark.parametrize(
    ("wrap", "dtype"),
    [(cl.wrap_byte, "i1"), (cl.wrap_short, "i2"), (cl.wrap_int, "i4"), (cl.wrap_long, "i8")],
)
def test_integer_wrappers_check_their_range(wrap, dtype):
    limits = np.iinfo(dtype)
    for value in (limits.min, limits.max):
        assert (wrap(value).tolist(), wrap(value).dtype) == ([value], dtype)
    for value in (limits.min - 1, limits.max + 1):
        with pytest.raises(OverflowError):
            wrap(value)
    with pytest.raises(TypeError):
        wrap(1.5)


def test_float_wrappers_and_coercions():
    assert (cl.wrap_float(2).dtype, cl.wrap_double(2).dtype) == ("f4", "f8")
    assert np.isinf(cl.wrap_float(np.inf))
    with pytest.raises(OverflowError):
        cl.wrap_float(1e39)
    assert repr(cl.double_fn(lambda a, b: a + b)(1, b=2)) == "3.0"
    assert repr(cl.long_fn(lambda a: a * 1.5)(3.9)) == "4"
    with pytest.raises(OverflowError):
        cl.long_fn(abs)(2**63)
