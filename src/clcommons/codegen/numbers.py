"""C text for arithmetic that gives NumPy's results on each dtype."""

import functools
from typing import Any, NamedTuple

import numpy as np

from clcommons import dtypes

type DType = np.dtype[Any]
OPERATIONS = ("add", "multiply", "min", "max")


class Monoid(NamedTuple):
    """How values of `dtype`, which the C text calls `ACC`, combine.

    Attributes:
        combine: An expression of `a` and `b`.
        entry: What is combined for the element `$value`, which is number `$R` along its axes.
        result: What is stored for the total `$sum`.
    """

    dtype: DType
    neutral: str
    combine: str
    helpers: str = ""
    is_commutative: bool = True
    entry: str = "$value"
    result: str = "$sum"
    preamble: str = ""

    @property
    def definitions(self) -> str:
        return (
            f"{dtypes.declaration(self.dtype)}{self.preamble}\n"
            f"#define ACC {dtypes.c_name(self.dtype)}\n#define NEUTRAL neutral()\n{self.helpers}"
            f"INLINE ACC neutral(void) {{ const ACC value =\n{self.neutral}\n; return value; }}\n"
            f"INLINE ACC combine(const ACC a, const ACC b) {{ return\n{self.combine}\n; }}\n"
        )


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
        keeps_a = f"(a {'<' if operation == 'min' else '>'} b){' | (a != a)' * (dtype.kind == 'f')}"
        return Monoid(dtype, _extreme(dtype, operation == "min"), f"({keeps_a}) ? a : b")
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
        dtypes.struct("scaled_number", fields),
        neutral,
        "scaled_product(a, b)",
        helpers,
        False,
        "scaled($value)",
        "unscaled($sum)",
    )


def running(operation: str, result: DType) -> Monoid:
    """`monoid`, for a scan."""
    plain = monoid(operation, result)
    return (
        running_product(plain.dtype) if operation == "multiply" and result.kind in "fc" else plain
    )


@functools.cache
def product_monoid(result: DType) -> Monoid:
    """For a whole product. A partial one could overflow, and zero times that is NaN."""
    scaled = running("multiply", result)
    if scaled.is_commutative:
        return scaled
    return scaled._replace(
        result="ldexp(($sum).fraction, (int)clamp(($sum).exponent, -4096L, 4096L))"
    )


@functools.cache
def first_extreme(operation: str, stored: DType) -> Monoid:
    """Pairs of an index and a value. The first least or greatest wins, or the first NaN."""
    plain = monoid(operation, stored)
    pair = dtypes.struct("candidate", [("index", "long"), ("value", plain.dtype)])
    # A CPU predicts the first test. Any more branches would make a GPU take twice as long.
    ties = "(a.value == b.value) & (a.index < b.index)"
    if stored.kind == "f":
        ties = f"({ties}) | ((a.value != a.value) & ((b.value == b.value) | (a.index < b.index)))"
    combine = f"(a.value {'<' if operation == 'min' else '>'} b.value || ({ties})) ? a : b"
    entry = "(ACC){$R, $value}"
    return Monoid(
        pair, f"{{LONG_MAX, {plain.neutral}}}", combine, entry=entry, result="($sum).index"
    )


def segmented(inner: Monoid) -> Monoid:
    """Pairs of a total and whether a segment starts within it."""
    pair = dtypes.struct("segment", [("total", inner.dtype), ("starts", "uint")])
    name = dtypes.c_name(inner.dtype)
    helpers = (
        f"#undef ACC\n#define ACC {name}\n{inner.helpers}"
        f"INLINE ACC neutral_total(void) {{ const ACC v =\n{inner.neutral}\n; return v; }}\n"
        f"INLINE ACC combine_totals(const ACC a, const ACC b) {{ return\n{inner.combine}\n; }}\n"
        f"#undef ACC\n#define ACC {dtypes.c_name(pair)}\n"
    )
    combine = "b.starts ? b : (ACC){combine_totals(a.total, b.total), a.starts}"
    return Monoid(pair, "{neutral_total(), 0}", combine, helpers, False, preamble=inner.preamble)


def computed_as(dtype: DType) -> str:
    """The C type of a value of `dtype`. Few devices compute in half precision."""
    return "float" if dtype == np.float16 else dtypes.c_name(dtype)


def cast(value: str, given: DType, wanted: DType) -> str:
    if given == wanted:
        return value
    name = computed_as(wanted)
    if wanted.kind == "b":
        return f"({value}.x != 0 || {value}.y != 0)" if given.kind == "c" else f"({value} != 0)"
    if wanted.kind == "c":
        return f"convert_{name}({value})" if given.kind == "c" else f"(({name})({value}, 0))"
    if wanted == np.float16:
        return f"to_half_{'double' if given == np.float64 else 'float'}({value})"
    if given.kind == "f" and wanted.kind in "iu" and wanted not in (np.int32, np.int64):
        # NumPy wraps these around as integers, where C leaves them undefined.
        wide = (
            f"({value} < 0 ? (ulong)(long){value} : (ulong){value})"
            if wanted.itemsize >= 4
            else f"(int){value}"
        )
        return f"(({name}){wide})"
    return f"(({name}){value})"


def load(pointer: str, offset: str, stored: DType) -> str:
    if stored == np.float16:
        return f"vload_half({offset}, {pointer})"
    return f"({pointer}[{offset}] != 0)" if stored.kind == "b" else f"{pointer}[{offset}]"


def store(pointer: str, offset: str, stored: DType, value: str) -> str:
    if stored == np.float16:
        return f"vstore_half_rte({value}, {offset}, {pointer});"
    return f"{pointer}[{offset}] = {value};"


@functools.cache
def units(itemsize: int) -> tuple[str, int]:
    """The type and the number of the pieces in which an item of any dtype is moved."""
    size = min(itemsize & -itemsize, 8)
    return dtypes.c_name(np.dtype(f"u{size}")), itemsize // size
