"""C text for arithmetic that gives NumPy's results on each dtype."""

import functools
from typing import Any, NamedTuple

import numpy as np

from clcommons import dtypes

type DType = np.dtype[Any]
OPERATIONS = ("add", "multiply", "min", "max")


class Monoid(NamedTuple):
    """How values of `dtype` combine, as an expression of `a` and `b`."""

    dtype: DType
    neutral: str
    combine: str
    helpers: str = ""
    is_commutative: bool = True


def check_numeric(dtype: DType, name: str, kinds: str = "biufc") -> DType:
    if dtype.kind not in kinds or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise TypeError(
            f"{name} must hold {'numbers' if 'c' in kinds else 'real numbers'}, not {dtype}"
        )
    return dtype


def sum_type(dtype: DType) -> DType:
    """What NumPy adds and multiplies `dtype` into."""
    return np.dtype({"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype.kind, dtype))


def _extreme(dtype: DType, is_highest: bool) -> str:
    if dtype.kind == "f":
        return "INFINITY" if is_highest else "-INFINITY"
    if dtype.kind == "b":
        return str(int(is_highest))
    name = dtypes.c_name(dtype).upper().replace("SHORT", "SHRT")
    return f"{name}_MAX" if is_highest else "0" if dtype.kind == "u" else f"{name}_MIN"


def product(dtype: DType, a: str, b: str) -> str:
    if dtype.kind != "c":
        return f"{a} * {b}"
    return f"({dtypes.c_name(dtype)})({a}.x * {b}.x - {a}.y * {b}.y, {a}.x * {b}.y + {a}.y * {b}.x)"


@functools.cache
def monoid(operation: str, result: DType) -> Monoid:
    """An operation whose totals, cast to `result`, are NumPy's."""
    dtype = np.dtype(np.float32) if result == np.float16 else result
    if result.kind == "b":
        operation = {"add": "max", "multiply": "min"}.get(operation, operation)
    if operation in ("min", "max"):
        keeps_a = f"a {'<' if operation == 'min' else '>'} b{' || isnan(a)' * (dtype.kind == 'f')}"
        return Monoid(dtype, _extreme(dtype, operation == "min"), f"{keeps_a} ? a : b")
    if dtype.kind in "iu":  # only unsigned overflow is defined, and narrower types turn signed
        dtype = np.dtype(f"u{max(dtype.itemsize, 4)}")
    if operation == "add":
        return Monoid(dtype, "0", "a + b")
    one = f"({dtypes.c_name(dtype)})(1, 0)" if dtype.kind == "c" else "1"
    return Monoid(dtype, one, product(dtype, "a", "b"))


_SCALED = """
INLINE long exponent_of(NUMBER v) {
    const REAL size = SIZE(v);
    return size > 0 && isfinite(size) ? ilogb(size) : 0;
}
INLINE ACC scaled(NUMBER v) {
    const long e = exponent_of(v);
    return (ACC){ldexp(v, (int)-e), e, e, e};
}
INLINE ACC scaled_product(const ACC a, const ACC b) {
    ACC p = scaled(PRODUCT);
    p.exponent += a.exponent + b.exponent;
    const bool is_zero = SIZE(a.fraction) == 0;
    p.lowest = is_zero ? a.lowest : min(min(a.lowest, a.exponent + b.lowest), p.exponent);
    p.highest = is_zero ? a.highest : max(a.highest, a.exponent + b.highest);
    return p;
}
INLINE NUMBER unscaled(const ACC a) {
    if (a.lowest < UNDERFLOW) return a.fraction * 0;
    const int exponent = clamp(a.exponent, -4096L, 4096L);
    return ldexp(a.fraction, a.highest > OVERFLOW ? 1 << 16 : exponent);
}
"""


@functools.cache
def running_product(dtype: DType) -> Monoid:
    """Products of floats as a fraction and an exponent, between `scaled` and `unscaled`.

    A tile's own product may overflow where the running one does not, and zero times that is NaN.
    The extreme exponents so far are kept too, since in NumPy's order of work a product that has
    once become zero or infinite stays so.
    """
    limits, name = np.finfo(dtype), dtypes.c_name(dtype)
    fields = [("fraction", dtype), ("exponent", "long"), ("lowest", "long"), ("highest", "long")]
    macros = {
        "NUMBER": name,
        "REAL": dtypes.c_name(limits.dtype),
        "SIZE(v)": "fmax(fabs(v.x), fabs(v.y))" if dtype.kind == "c" else "fabs(v)",
        "PRODUCT": product(dtype, "a.fraction", "b.fraction"),
        "UNDERFLOW": limits.minexp - limits.nmant - 1,
        "OVERFLOW": limits.maxexp - 1,
    }
    helpers = "".join(f"#define {macro} {text}\n" for macro, text in macros.items()) + _SCALED
    neutral = f"scaled({monoid('multiply', dtype).neutral})"
    return Monoid(
        dtypes.struct("scaled_number", fields), neutral, "scaled_product(a, b)", helpers, False
    )


def source(name: str, stored: DType) -> str:
    """The parameter for a buffer that is only read."""
    return f"const {dtypes.c_name(stored)} *{name}"


def load(name: str, stored: DType, wanted: DType) -> str:
    """Element `i` of the buffer `name`, as `wanted`."""
    value = f"vload_half(i, {name})" if stored == np.float16 else f"{name}[i]"
    value = f"({value} != 0)" if stored.kind == "b" else value
    target = dtypes.c_name(wanted)
    if wanted.kind == "c":
        return f"convert_{target}({value})" if stored.kind == "c" else f"(({target})({value}, 0))"
    return f"(({target}){value})"


def store(name: str, stored: DType, value: str) -> str:
    """A statement that sets element `i` of the buffer `name`."""
    return (
        f"vstore_half_rte({value}, i, {name});" if stored == np.float16 else f"{name}[i] = {value};"
    )


@functools.cache
def units(itemsize: int) -> tuple[str, int]:
    """The type and the number of the pieces in which an item of any dtype is moved."""
    size = min(itemsize & -itemsize, 8)
    return dtypes.c_name(np.dtype(f"u{size}")), itemsize // size
