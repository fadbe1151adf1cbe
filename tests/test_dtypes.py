"""`cl.dtypes` against the device compiler."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import has

import clcommons as cl

TYPES = st.sampled_from([name for name in cl.dtypes.BUILT_IN if not name.startswith("half")])


def test_vectors():
    assert cl.dtypes.float3.itemsize == cl.dtypes.float4.itemsize == 16
    assert (cl.dtypes.half8.names[-1], cl.dtypes.half8[0], cl.dtypes.float) == ("s7", "f2", "f4")
    assert "ulong16" in dir(cl.dtypes)
    with pytest.raises(AttributeError):
        _ = cl.dtypes.float5


@settings(max_examples=6)
@given(st.lists(st.tuples(TYPES, st.integers(1, 3)), min_size=2, max_size=6), st.booleans())
def test_structs_lie_as_the_compiler_lays_them(queue, members, packed):
    if not has("double_fp_config"):
        members = [(name.replace("double", "long"), count) for name, count in members]
    fields = [(f"m{index}", *member) for index, member in enumerate(members)]
    inner = cl.dtypes.struct("inner", fields, packed=packed)
    outer = cl.dtypes.struct("outer", {"first": "char", "second": inner, "third": np.int16})
    places = [f"second.{name}" for name in inner.names] + ["third"]
    lines = [
        f"out[{n}] = (global char *)&p->{at} - (global char *)p;" for n, at in enumerate(places, 1)
    ]
    source = f"""{cl.dtypes.declaration(outer)}
        kernel void places(global long *out) {{
            global outer *p = (global outer *)out;
            out[0] = sizeof(outer);
            {"".join(lines)}
        }}"""
    start = outer.fields["second"][1]
    expected = [start + inner.fields[name][1] for name in inner.names] + [outer.fields["third"][1]]
    with cl.Program(source, options="-w") as program, cl.Buffer(len(places) + 1, "i8") as out:
        program["places"](1, out)
        assert out.read().tolist() == [outer.itemsize, *expected]


def test_packed_records_fill_from_flat_input(queue):
    record = cl.dtypes.packed("char", "long", "float")
    flat = [1, 2**62 + 1, 0.5, -2, 3, 4]
    data = cl.dtypes.to_bytes(flat, record)
    assert len(data) == 26
    assert cl.dtypes.from_bytes(data, record).tolist() == [(1, 2**62 + 1, 0.5), (-2, 3, 4.0)]
    with cl.wrap(flat, record) as buffer:
        assert buffer.read().tobytes() == data


def test_records_convert_by_name():
    swapped = np.array([(1, 2)], [("y", "f8"), ("x", "i2")])
    assert cl.dtypes.to_bytes(swapped, "float2") == np.float32([2, 1]).tobytes()


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda: cl.dtypes.struct("a b", {"x": "int"}), ValueError),
        (lambda: cl.dtypes.struct("s", {"x; }": "int"}), ValueError),
        (lambda: cl.dtypes.struct("s", {}), ValueError),
        (lambda: cl.dtypes.struct("float4", {"x": "int"}), ValueError),
        (lambda: cl.dtypes.struct("s", {"x": object}), TypeError),
        (lambda: cl.dtypes.declaration(np.dtype("i1,f4")), TypeError),
        (lambda: cl.dtypes.to_bytes([1, 2, 3], "int2"), ValueError),
        (lambda: cl.dtypes.to_bytes([300, 1], "uchar2"), OverflowError),
        (lambda: cl.dtypes.to_bytes([1.5, 1], "int2"), TypeError),
        (lambda: cl.dtypes.from_bytes(b"abc", "short"), ValueError),
    ],
)
def test_bad_input(action, error):
    with pytest.raises(error):
        action()
