"""Arguments and work sizes. Most launches run twice, as the second takes the C path."""

import functools
import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import has, ints, is_rusticl, is_simulator, require, settle

import clcommons as cl
from clcommons.programs.launch.state import KernelState

pytestmark = pytest.mark.usefixtures("queue")

SCALARS = ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double"]
VECTORS = ["char2", "ushort3", "int4", "float2", "float3", "float4", "uint8", "float16", "long16"]
INNER = cl.dtypes.struct("inner", [("flag", "char"), ("at", "float3")])
OUTER = cl.dtypes.struct("outer", [("id", "short"), ("parts", INNER, 2), ("weight", "long")])
TIGHT = cl.dtypes.packed("char", "int", "float")
SOURCE = (
    "".join(map(cl.dtypes.declaration, [OUTER, INNER, TIGHT]))
    + """
typedef float real;
typedef unsigned short index_t;
typedef int4 quad;
typedef global float *floats;
typedef struct { int count; float mean; } pair;
typedef struct { float mass; float4 speed; } body;
struct opaque;
enum mode { LOW, HIGH };
kernel void untyped(global void *out) { *(global int *)out = 1; }
kernel void hidden(global struct opaque *out, real a) { *(global float *)out = a; }
kernel void pointer_typedef(floats out) { *out = 1; }
kernel void rows(global float (*out)[2]) { out[1][1] = 1; }
kernel void spelled(global unsigned int *out, signed char a, unsigned long b) { *out = a + b; }
kernel void halves(global half *out, float a) { vstore_half(a, 0, out); }
kernel void table(constant int *in, global int *out) { *out = in[1]; }
kernel void optional(global const int *in, global int *out) { *out = in ? *in : -1; }
kernel void nothing(void) {}
__attribute__((reqd_work_group_size(4, 1, 1)))
kernel void fixed(global int *out) { out[get_global_id(0)] = get_local_size(0); }
"""
    + "".join(
        f"kernel void put_{name.split()[-1]}(global {name} *out, {name} value) "
        "{ *out = value; }\n"
        for name in [
            *SCALARS,
            *VECTORS,
            "real",
            "index_t",
            "quad",
            "enum mode",
            "outer",
            "pair",
            "body",
            cl.dtypes.c_name(TIGHT),
        ]
    )
)


@pytest.fixture(scope="module")
def kernels(shared_context, device):
    source = SOURCE if device.double_fp_config else re.sub(".*double.*", "", SOURCE)
    with cl.Program(source, context=shared_context) as program:
        yield {name: program[name] for name in program}


def put(kernel, dtype, value):
    """What the kernel sees of `value`, through both paths."""
    with cl.Buffer(1, dtype) as out:
        seen = []
        for _ in range(2):
            out.view("u1").fill(0)
            kernel(1, out, value)
            seen.append(out.read()[0])
    np.testing.assert_array_equal(*seen)
    return seen[0]


NUMBERS = (
    st.integers(-(2**65), 2**65)
    | st.sampled_from(
        [s * 2**n + d for n in (7, 8, 15, 16, 31, 32, 63, 64) for s in (1, -1) for d in (0, -1)]
    )
    | st.floats()
    | st.booleans()
    | st.integers(-128, 127).map(np.int8)
    | st.integers(0, 2**64 - 1).map(np.uint64)
    | st.floats(width=32).map(np.float32)
    | st.floats().map(np.float64)
)


@pytest.mark.parametrize("name", SCALARS)
@given(value=NUMBERS)
def test_numbers_convert_by_the_signature(kernels, name, value):
    require(f"put_{name}" in kernels, "doubles")
    kernel, dtype = kernels[f"put_{name}"], getattr(cl.dtypes, name)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            expected = dtype.type(float(value))
        error = OverflowError if np.isinf(expected) and np.isfinite(float(value)) else None
    elif isinstance(value, float | np.floating):
        error = TypeError
    else:
        expected, limits = int(value), np.iinfo(dtype)
        error = None if limits.min <= expected <= limits.max else OverflowError
    if error:
        with pytest.raises(error, match=f"`{name} value` of put_{name}"):
            put(kernel, dtype, value)
    else:
        np.testing.assert_equal(put(kernel, dtype, value), expected)


def test_the_compiler_resolves_typedefs_and_enums(kernels):
    assert put(kernels["put_real"], "f4", 3) == 3
    assert put(kernels["put_index_t"], "u2", 65535) == 65535
    assert put(kernels["put_quad"], cl.dtypes.int4, (1, 2, 3, 4)).tolist() == (1, 2, 3, 4)
    assert put(kernels["put_mode"], "u4", 1) == 1
    with pytest.raises(OverflowError):
        put(kernels["put_index_t"], "u2", -1)
    with pytest.raises(TypeError, match="needs float elements"):
        put(kernels["put_real"], "f8", 1)
    assert put(kernels["hidden"], "f4", 2) == 2


def test_one_element_arrays_are_scalars(kernels):
    assert put(kernels["put_float"], "f4", cl.wrap_int(3)) == 3
    value = cl.wrap_int(4)
    assert put(kernels["put_int"], "i4", value) == 4
    value[0] = 5
    assert put(kernels["put_int"], "i4", value) == 5
    assert put(kernels["put_int"], "i4", np.array(6, ">i4")) == 6


@pytest.mark.parametrize("name", VECTORS)
def test_vectors_by_value(kernels, name):
    kernel, dtype = kernels[f"put_{name}"], getattr(cl.dtypes, name)
    lanes = tuple(range(1, len(dtype) + 1))
    record = np.array(lanes, dtype)
    for value in (
        lanes,
        list(lanes),
        np.array(lanes),
        np.array(lanes, dtype[0]),
        record,
        record[()],
    ):
        assert put(kernel, dtype, value).tolist() == lanes
    for wrong in (1, (*lanes, 1), lanes[1:], np.ones(2 * len(lanes), dtype[0])):
        with pytest.raises((TypeError, ValueError), match=f"{name} value"):
            put(kernel, dtype, wrong)


def outcome(kernel, dtype, value, queue):
    with cl.Buffer(1, dtype) as out:
        try:
            kernel(1, out, value, queue=queue)
        except (TypeError, ValueError, OverflowError) as error:
            return repr(error)
        return repr(out.read()[0].tolist())


LANES = st.lists(NUMBERS, min_size=1, max_size=4)


@pytest.mark.parametrize("name", ["int", "float", "char2", "ushort3", "float2", "float3"])
@given(
    value=LANES
    | LANES.map(tuple)
    | LANES.map(np.array)
    | st.complex_numbers()
    | st.sampled_from([*cl.ErrorCode, *cl.MemFlags])
)
def test_the_c_launch_converts_as_the_checked_one(queue, kernels, name, value):
    kernel, dtype = kernels[f"put_{name}"], getattr(cl.dtypes, name)
    put(kernel, dtype, np.zeros((), dtype))
    with cl.Queue() as unseen:
        assert outcome(kernel, dtype, value, queue) == outcome(kernel, dtype, value, unseen)


@pytest.mark.parametrize(("name", "shape"), [("float", ()), ("float2", 2)])
def test_an_integer_passed_as_a_float_keeps_its_bits(kernels, name, shape):
    bits = np.full(shape, -5_000_000, np.int32)  # a signalling NaN
    kernel = kernels[f"put_{name}"]
    for _ in range(3):
        with cl.Buffer(1, getattr(cl.dtypes, name)) as out:
            kernel(1, out, bits.view(np.float32)[()])
            assert out.read()[0].tobytes() == bits.tobytes()


def test_a_large_integer_is_rounded_once(kernels):
    just_past_halfway = np.int64(2**60 + 2**36 + 1)
    assert put(kernels["put_float"], "f4", just_past_halfway) == 2**60 + 2**37


def test_complex_numbers_are_2_vectors(kernels):
    assert put(kernels["put_float2"], "c8", 1 + 2j) == 1 + 2j
    assert put(kernels["put_float2"], "c8", np.complex64(3j)) == 3j


def test_structs_by_value_and_by_pointer(kernels):
    record = np.array((7, [(1, (2, 3, 4)), (5, (6, 7, 8))], 2**40), OUTER)
    for spelling in (record, record.reshape(1), record[()]):
        assert put(kernels["put_outer"], OUTER, spelling) == record
    tight = cl.dtypes.from_bytes(cl.dtypes.to_bytes([1, -2, 0.5], TIGHT), TIGHT)[0]
    if is_rusticl():
        with pytest.raises(cl.UnsupportedError, match="pass a pointer to it"):
            put(kernels["put_packed_char_int_float"], TIGHT, tight)
    else:
        assert put(kernels["put_packed_char_int_float"], TIGHT, tight).tolist() == (1, -2, 0.5)
    assert put(kernels["put_pair"], "i4,f4", np.array((1, 2), "i4,f4")).tolist() == (1, 2)
    with pytest.raises(TypeError, match="a NumPy record"):
        put(kernels["put_pair"], "i4,f4", (1, 2))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("pair", "f4,i4"),
        ("pair", "i8"),
        ("pair", [("count", "i4"), ("padding", "i4")]),
        ("pair", "i2,i2,f4"),
        ("body", np.dtype([("mass", "f4"), ("speed", "f4", 4)], align=True)),
        ("body", {"names": ["m", "s"], "formats": ["f4", ("f4", 4)], "itemsize": 32}),
    ],
)
def test_records_of_another_layout_are_refused(kernels, name, dtype):
    with pytest.raises(TypeError, match="another layout"):
        put(kernels[f"put_{name}"], dtype, np.zeros((), dtype))
    with pytest.raises(TypeError, match=f"`{name} value`"):
        put(kernels[f"put_{name}"], ("V1", 32), np.zeros((), dtype))


def test_what_a_pointer_takes(kernels):
    with cl.Buffer(96, "u1") as raw:
        for name, dtype, arguments in [
            ("untyped", "f8", ()),
            ("put_float", "V1", (1,)),
            ("put_float", cl.dtypes.float4, (1,)),
            ("put_float4", "f4", ((1, 1, 1, 1),)),
            ("put_uchar", "?", (1,)),
            ("pointer_typedef", "f4", ()),
            ("rows", "f4", ()),
            ("spelled", "u4", (-1, 2)),
            ("halves", "f2", (1,)),
        ]:
            raw.fill(0)
            kernels[name](1, raw.view(dtype), *arguments)
            assert raw.read().any(), name
        for name, dtype, arguments in [
            ("put_float", "f8", (1,)),
            ("put_float", "u1", (1,)),
            ("put_float", "i4", (1,)),
            ("put_uint", "i4", (1,)),
            ("put_float4", cl.dtypes.float2, ((1, 1, 1, 1),)),
            ("pointer_typedef", "i4", ()),
            ("rows", "f8", ()),
        ]:
            with pytest.raises(TypeError, match=r"view\(dtype\)"):
                kernels[name](1, raw.view(dtype), *arguments)
        with pytest.raises(TypeError, match="room of 4"):
            kernels["put_float3"](1, raw.view("f4").reshape(8, 3), (1, 1, 1))
    with cl.wrap(np.ones((8, 3)), cl.dtypes.float3) as points:
        kernels["put_float3"](1, points, (1, 2, 3))
        assert points.read()[:2].tolist() == [(1, 2, 3), (1, 1, 1)]


def test_wrong_arguments_show_the_signature(program):
    with cl.Buffer(4, "f4") as x:
        program["scale"](4, x, x, 1)
        for arguments in [
            (x, x), (x, x, 1, 1), (3, x, 1), (np.ones(4, "f4"), x, 1), (None, x, 1), (x, x, x),
            (x, x, None), (x, x, "1"), (x, x, 1j), (x, x, [1, 2]), (x, cl.Local(4), 1), (x, x, {}),
        ]:  # fmt: skip
            with pytest.raises(TypeError, match=r"scale\(global const float \*x, global float \*y"):
                program["scale"](4, *arguments)


def test_a_null_pointer_must_be_explicit(kernels):
    with ints([5]) as x, ints([0]) as out:
        for source, expected in [(x, 5), (cl.raw.ffi.NULL, -1)] * 2:
            kernels["optional"](1, source, out)
            assert out.read() == [expected]


def test_constant_memory_has_a_limit(kernels, device):
    with ints([1, 2]) as small, ints([0]) as out:
        kernels["table"](1, small, out)
        assert out.read() == [2]
        size = device.max_constant_buffer_size // 4 + 1
        with small.mimic(size) as big, pytest.raises(ValueError, match="max_constant_buffer_size"):
            kernels["table"](1, big, out)


def test_slices_as_arguments(program, device):
    step = device.mem_base_addr_align // 32
    with ints(np.zeros(8 * step, int)) as x:
        for _ in range(2):
            program["add"](step, x[step:][step : 2 * step], 1)
        assert np.array_equal(x.read(), np.repeat([0, 0, 2, 0, 0, 0, 0, 0], step))
        with pytest.raises(ValueError, match=f"alignment of {4 * step} bytes"):
            program["add"](1, x[1:], 1)
        with pytest.raises(ValueError, match="contiguous"):
            program["add"](1, x[::2], 1)


def test_sub_buffers_do_not_pile_up(program):
    with ints(np.zeros(100, int)) as x:
        for length in range(1, 100):
            program["add"](1, x[:length], 1)
        assert x[0].read() == 99
        assert len(x._resource.sub_buffers) <= 16


def test_work_sizes_and_offsets(program):
    with cl.Buffer((2, 4), "i4") as out:
        for size in [(4, 2), (4, 2), [4, 2], np.array([4, 2]), (np.int8(4), 2), (4, 2, 1)]:
            out.fill(0)
            program["ids"](size, out, offset=(10, 5, 0)[: len(size)])
            assert out.read().tolist() == [[510, 511, 512, 513], [610, 611, 612, 613]]


def test_local_memory(program):
    with ints(range(8)) as x:
        for expected in ([3, 2, 1, 0, 7, 6, 5, 4], list(range(8))):
            program["reverse"](8, x, cl.Local(4, np.int32), local_size=4)
            assert x.read().tolist() == expected
        for local, error, words in [
            (cl.Local(16 << 20, np.int32), ValueError, "local_mem_size is"),
            (cl.Local(2**70, np.int32), ValueError, "local_mem_size is"),
            (cl.Local(4, np.float32), TypeError, "needs int"),
            (16, TypeError, "a Local"),
        ]:
            with pytest.raises(error, match=words):
                program["reverse"](8, x, local, local_size=4)
    with pytest.raises(ValueError, match="count must be 1 or more"):
        cl.Local(0)


@pytest.mark.parametrize(
    ("size", "options", "error", "words"),
    [
        (-1, {}, ValueError, "global_size must be 0 or more"),
        (np.int64(-1), {}, ValueError, "global_size must be 0 or more"),
        (np.uint64(2**64 - 1), {}, ValueError, "limit"),
        (4.0, {}, TypeError, "global_size takes integers"),
        (None, {}, TypeError, "global_size takes integers"),
        ((), {}, ValueError, "1 to 3 dimensions"),
        ((1, 1, 1, 1), {}, ValueError, "1 to 3 dimensions"),
        (2**64, {}, ValueError, "limit"),
        (2**60, {}, ValueError, "work-groups"),
        (6, {"local_size": 4}, ValueError, r"does not divide global_size \(6,\); round that up"),
        (4, {"local_size": 0}, ValueError, "local_size must be 1 or more"),
        (4, {"local_size": 4.0}, TypeError, "local_size takes integers"),
        (4, {"local_size": (4, 1)}, ValueError, "as many dimensions"),
        (2**20, {"local_size": 2**20}, ValueError, "max_work_group_size is"),
        (4, {"offset": -1}, ValueError, "offset must be 0 or more"),
        (4, {"offset": 2**64 - 2}, ValueError, "limit"),
    ],
)
def test_bad_work_sizes(program, size, options, error, words):
    with ints([0] * 8) as x:
        program["add"](4, x, 0, local_size=4)
        with pytest.raises(error, match=words):
            program["add"](size, x, 1, **options)
        assert not x.read().any()


def test_a_required_work_group_size_is_the_default(kernels):
    with cl.Buffer(8, "i4") as out:
        for _ in range(2):
            kernels["fixed"](8, out)
        assert out.read().tolist() == [4] * 8
        assert kernels["fixed"].work_group_info().compile_work_group_size == (4, 1, 1)
        with pytest.raises(ValueError, match=r"requires \(4, 1, 1\)"):
            kernels["fixed"](8, out, local_size=2)
    assert kernels["nothing"].enqueue(1).result() is None


def test_the_default_work_group_size_is_checked_after_a_given_one(kernels):
    with (
        kernels["fixed"].program as program,
        cl.Kernel(program, "fixed") as fixed,
        cl.Buffer(8, "i4") as out,
    ):
        for options in [{"local_size": 4}, {"local_size": 4}, {}, {}]:
            out.fill(0)
            fixed(8, out, **options)
            assert out.read().tolist() == [4] * 8


def test_ragged_work_groups_where_the_program_allows_them():
    require(has("non_uniform_work_group_support"), "non-uniform work-groups")
    source = "kernel void sizes(global int *x) { x[get_global_id(0)] = get_local_size(0); }"
    with cl.Program(source, options="-cl-std=CL2.0") as program, cl.Buffer(6, "i4") as x:
        program["sizes"](6, x, local_size=4)
        assert x.read().tolist() == [4, 4, 4, 4, 2, 2]


def test_sub_groups(program):
    if not has("max_num_sub_groups"):
        with pytest.raises(cl.UnsupportedError):
            program["add"].sub_group_info(16)
        require(False, "sub-groups")
    info = program["add"].sub_group_info(64)
    assert info.max_sub_group_size_for_ndrange * info.sub_group_count_for_ndrange == 64
    assert len(info.local_size_for_sub_group_count) == 1


def test_bound_kernels_hold_their_arguments(program):
    with cl.Buffer(2, "f4") as y:
        factor = cl.wrap_float(2)
        bound = program["scale"].bind(cl.wrap([1, 2], "f4"), y, factor)
        factor[0] = 0
        gc.collect()
        bound(2)
        assert y.read().tolist() == [2, 4]
        bound.enqueue(1).wait()
        with pytest.raises(TypeError, match="3 arguments"):
            program["scale"].bind(y)


def test_parameters(program):
    x, _, a = program["scale"].parameters
    assert (x.name, x.type_name, x.address_qualifier) == ("x", "float*", cl.AddressQualifier.GLOBAL)
    assert cl.TypeQualifier.CONST in x.type_qualifier
    assert (str(a), program["scale"].num_args) == ("float a", 3)


@pytest.mark.parametrize("name", ["uchar", "uint", "long", "ulong"])
def test_the_c_launch_knows_the_range_of_an_integer(queue, kernels, name):
    kernel, dtype = kernels[f"put_{name}"], getattr(cl.dtypes, name)
    put(kernel, dtype, 0)
    for value in (-(2**63) - 1, -1, 255, 2**32, 2**63, np.uint64(2**64 - 1), 2**64):
        is_in_range = np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max
        expected = str(value) if is_in_range else "OverflowError"
        assert outcome(kernel, dtype, value, queue).startswith(expected)


def test_repeated_launches_need_no_python_checks(program, kernels, monkeypatch):
    with cl.with_release([ints([0] * 4) for _ in range(2)]) as buffers, cl.Buffer(1, OUTER) as out:

        def launches(n):
            for x in buffers:
                program["add"](4, x, n)
                program["add"].enqueue((4,), x, np.int64(n), wait_for=[x.enqueue_fill(1)])
                program["reverse"](4, x, cl.Local(n + 2, np.int32), local_size=2)
                program["add"](np.int64(4), x.reshape(1, 4)[0], cl.ErrorCode.SUCCESS)
                program["add"]([4], x.view("i4"), 0)
            kernels["put_ulong"](1, out.view("V1"), 2**64 - n)
            kernels["put_outer"](1, out, np.zeros(1, OUTER))
            for pair in ([n, 1], complex(n), np.array([n, 0.5])):
                kernels["put_float2"](1, out.view("V1"), pair)

        launches(1)
        monkeypatch.delattr(KernelState, "launch")
        launches(2)
        assert buffers[0].read().tolist() == [3] * 4


def test_the_c_launch_declines_what_only_looks_like_an_argument(queue, program, device):
    with ints([0] * 4) as x, cl.Context(device) as other, cl.Buffer(4, "i4", context=other) as far:
        add, lent = program["add"], other.queue
        for _ in range(2):
            add(4, x, 1, queue=queue)
        for wrong, error in [
            (lambda: add(4, far, 1), ValueError),
            (lambda: add(4, x, 1, queue=lent), ValueError),
            (lambda: add(4, queue, 1), TypeError),
            (lambda: add(4, add, 1), TypeError),
            (lambda: add(4, x, 1, queue=x), TypeError),
            (lambda: add(4, cl.Buffer.__new__(cl.Buffer), 1), AttributeError),
            (lambda: add(4, x, 1, queue=cl.Queue.__new__(cl.Queue)), TypeError),
            (lambda: cl.Kernel.__new__(cl.Kernel)(4, x, 1), AttributeError),
        ]:
            with pytest.raises(error):
                wrong()
        assert x.read().tolist() == [2] * 4


def test_a_lent_queue_ends_with_its_lender(shared_context, program):
    with ints([0]) as x, shared_context.retain() as lender:
        lent = lender.queue
        for _ in range(2):
            program["add"](1, x, 1, queue=lent)
        lender.release()
        with pytest.raises(cl.ReleasedError):
            program["add"](1, x, 1, queue=lent)
        assert x.read() == [2]


def test_a_buffer_may_follow_svm_that_has_been_freed(queue, program):
    require(has("svm_capabilities"), "SVM")
    with ints([0]) as x:
        for _ in range(3):
            with cl.SVM(1, "i4") as shared:
                program["set"](1, shared, 1)
                queue.finish()
            settle()
            program["set"](1, x, 2)
            assert x.read() == [2]


def test_a_new_buffer_at_an_old_address_is_set(program):
    for value in range(20):
        with ints([0]) as x:
            assert x.int_ptr  # which keeps it out of the pool
            program["add"](1, x, value)
            assert x.read() == [value]


def test_arguments_set_through_the_handle_are_set_again(program):
    with cl.Kernel(program, "add") as add, ints([0]) as x:
        add(1, x, 1)
        add(1, x, 1)
        cl.raw.check(cl.raw.lib.clSetKernelArg(add.extract(), 1, 4, np.int32(50).tobytes()))
        add(1, x, 1)
        assert x.read() == [3]


@pytest.mark.parametrize("own_queues", [False, True])
def test_threads_share_one_kernel(queue, program, shared_context, own_queues):
    add, launches = program["add"], 50 if is_simulator() else 1500

    def work(step):
        with cl.wrap([0] * 4, "i4", context=shared_context) as x, cl.Queue(shared_context) as mine:
            for _ in range(launches):
                add(4, x, step, queue=mine if own_queues else queue)
            return x.read().tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [[step * launches] * 4 for step in range(6)]


def test_macros_do_not_mislead_the_question_about_a_typedef():
    source = """
        #define double float
        typedef double real;
        kernel void keep(global real *out, real value) { *out = value; }
        #define real int
    """
    with cl.Program(source) as program:
        assert put(program["keep"], "f4", 3) == 3


def test_every_way_to_call_a_kernel_agrees(program):
    class Doubling(cl.Kernel):
        def __call__(self, size, x, n):
            super().__call__(size, x, 2 * n)

    with ints([0, 0]) as x, cl.Kernel(program, "add") as add, Doubling(program, "add") as doubling:
        for _ in range(2):
            add(*(1, x, 1), **{"off" + "SET".lower(): 1})
            functools.partial(add, 2, x)(10)
            cl.Kernel.__call__(add, 1, x, 100)
            doubling(1, x, 500)
        assert x.read().tolist() == [2220, 22]
        assert type(program["add"]) is type(cl.wrap(add.extract())) is cl.Kernel


def test_only_memory_without_a_dtype_passes_for_any_type(kernels):
    with cl.Buffer(64) as plain, cl.wrap(bytes(64)) as read, plain.mimic() as mimic:
        for untyped in (plain, plain[:8], plain.reshape(2, 32)[0], read, mimic):
            kernels["put_float"](1, untyped, 2)
            assert (untyped.dtype, untyped[:4].read().view("f4")) == (np.uint8, [2])
        with cl.wrap(np.zeros(64, "u1")) as pixels, pixels.mimic() as alike:
            for typed in (pixels, pixels[:8], alike, plain.view("u1")):
                with pytest.raises(TypeError, match="holds uint8"):
                    kernels["put_float"](1, typed, 2)


def test_messages_name_the_remedy(kernels):
    with cl.Buffer(32, np.float16) as halves:
        with pytest.raises(TypeError, match="vector of 16 floats.*calls half"):
            kernels["put_float16"](1, halves, (0,) * 16)
        with pytest.raises(TypeError, match="cl.raw.ffi.NULL is a null pointer"):
            kernels["optional"](1, None, halves.view("i4"))


RECORDS = {
    "float a[1025]; int n;": (
        [("a", "f4", 1025), ("n", "i4")],
        [[("a", "i4", 1025), ("n", "i4")], [("a", "f4", 1025), ("n", "f4")]],
    ),
    "float mass, charge;": ("f4,f4", [[("charge", "f4"), ("mass", "f4")]]),
    "int a; uint b;": ("i4,u4", ["i4,i4", "u4,u4"]),
    "struct { struct { short x, y; } p[2]; } in; int n;": (
        [("in", [("p", [("x", "i2"), ("y", "i2")], 2)]), ("n", "i4")],
        [[("in", [("p", [("y", "i2"), ("x", "i2")], 2)]), ("n", "i4")], "i4,i4,i4"],
    ),
    "union { int i; float f; } u; int n;": ("f4,i4", ["u4,i4", "i2,i2,i4"]),
    "PAIR(float, low, high)": ("f4,f4", [[("high", "f4"), ("low", "f4")], "f4,i4"]),
}


@pytest.mark.parametrize("members", RECORDS)
def test_records_are_checked_whole(members):
    right, wrongs = RECORDS[members]
    source = f"""#define PAIR(T, a, b) T a; T b;
        typedef struct {{ {members} }} S;
        kernel void size(global S *s, global int *out) {{ *out = sizeof *s; }}"""
    with cl.Program(source) as program, ints([0]) as out:
        with cl.Buffer(1, right) as record:
            program["size"](1, record, out)
            assert out.read() == [record.nbytes]
        for wrong in wrongs:
            with cl.Buffer(1, wrong) as record, pytest.raises(TypeError, match="another layout"):
                program["size"](1, record, out)


def test_a_required_group_beyond_the_limit_is_left_to_the_driver(queue, device, monkeypatch, capfd):
    """ROCm reports 256 as its largest group, and runs a required one of 1,024."""
    most = device.max_work_group_size
    source = """kernel __attribute__((reqd_work_group_size({}, {}, 1))) void k(global int *x) {{
        atomic_inc(x); }}"""
    with ints([0]) as x:
        try:
            cl.Program(source.format(most, 2))["k"]((most, 2), x)
        except (ValueError, cl.BuildError):
            capfd.readouterr()  # Oclgrind prints its refusal
            assert x.read() == [0]
        else:
            assert x.read() == [2 * most]
        monkeypatch.setitem(vars(device), "max_work_group_size", 4)
        x.fill(0)
        cl.Program(source.format(16, 1))["k"](16, x)
        assert x.read() == [16]
