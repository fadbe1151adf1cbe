"""The table of elementwise operations. Each row gives its C for each kind of dtype.

In that text `a`, `b` and `c` are the operands, `T` is their real or integer type, `T2` the complex
one, `U` an unsigned type in which integers overflow safely, and `BITS` their width. A name that
ends in `_T` is a function of kernels/functions.cl. NumPy's ufunc of that name decides the dtypes.
On a CPU, a built-in such as `exp` is quick only where a row calls it, and not inside a function.
"""

COSTLY = 8
"""The cost from which storing a value beats computing it again."""


class Operation:
    """A row. `texts` has C by the kinds of the first operand, as NumPy's letters."""

    def __init__(self, name: str, cost: int = 0, **texts: str) -> None:
        self.name = name
        self.cost = cost
        self.texts = {kind: text for kinds, text in texts.items() for kind in kinds}


def _function(name: str, of_complex: str = "") -> Operation:
    return Operation(name, COSTLY, f=f"{name}(a)", c=of_complex or f"c_{name}_T(a)")


def _comparison(name: str, sign: str) -> Operation:
    """Complex numbers are ordered by their real parts first, as in NumPy."""
    strict = sign[0]
    pair = f"(a.x {strict} b.x && !isnan(a.y) && !isnan(b.y)) || (a.x == b.x && a.y {sign} b.y)"
    return Operation(name, biuf=f"a {sign} b", c=pair)


def _extreme(name: str, sign: str) -> Operation:
    wins = f"a.x {sign} b.x || (a.x == b.x && a.y {sign}= b.y)"
    pair = f"isnan(a.x) || isnan(a.y) || (!isnan(b.y) && ({wins})) ? a : b"
    return Operation(name, biu=f"a {sign} b ? a : b", f=f"(a {sign} b) | (a != a) ? a : b", c=pair)


def _rounding(name: str) -> Operation:
    return Operation(name, biu="a", fc=f"{name}(a)")


_TURNED = "(T2)(-a.y, a.x)"  # times i
_BACK = ".yx * (T2)(1, -1)"  # divided by i

_ROWS = [
    Operation("add", b="a | b", iu="(U)a + (U)b", fc="a + b"),
    Operation("subtract", iu="(U)a - (U)b", fc="a - b"),
    Operation("multiply", b="a & b", iu="(U)a * (U)b", f="a * b", c="c_multiply_T(a, b)"),
    Operation("square", iu="(U)a * (U)a", f="a * a", c="c_multiply_T(a, a)"),
    Operation("divide", 3, f="a / b", c="c_divide_T(a, b)"),
    Operation(
        "reciprocal",
        3,
        iu="a == 1 || (a < 0 && a == (T)-1) ? a : 0",
        f="1 / a",
        c="c_divide_T((T2)(1, 0), a)",
    ),
    Operation("floor_divide", COSTLY, iu="integer_quotient_T(a, b)", f="floored_quotient_T(a, b)"),
    Operation("remainder", COSTLY, iu="integer_remainder_T(a, b)", f="floored_remainder_T(a, b)"),
    Operation("pow", COSTLY, iu="integer_power_T(a, b)", f="pow(a, b)", c="c_pow_T(a, b)"),
    Operation("sqrt", 3, f="sqrt(a)", c="c_sqrt_T(a)"),
    Operation("negative", iu="0 - (U)a", fc="-a"),
    Operation("positive", iufc="a"),
    Operation("abs", bu="a", i="abs(a)", f="fabs(a)", c="c_abs_T(a)"),
    Operation("sign", iu="(a > 0) - (a < 0)", f="a != a ? a : (a > 0) - (a < 0)", c="c_sign_T(a)"),
    Operation("signbit", f="signbit(a)"),
    Operation("copysign", f="copysign(a, b)"),
    Operation("nextafter", f="nextafter(a, b)", e="next_half_T(a, b)"),
    Operation("conj", iuf="a", c="(T2)(a.x, -a.y)"),
    *map(_rounding, ("ceil", "floor", "trunc", "rint")),
    _extreme("maximum", ">"),
    _extreme("minimum", "<"),
    _function("exp", "c_polar_T(a, exp(a.x), cos(a.y), sin(a.y))"),
    *map(_function, ("expm1", "log", "log1p", "sinh", "cosh", "tanh")),
    *map(_function, ("asin", "acos", "acosh", "atanh")),
    _function("log2", "c_log_T(a) / log((T)2)"),
    _function("log10", "c_log_T(a) / log((T)10)"),
    _function("sin", f"c_sinh_T({_TURNED}){_BACK}"),
    _function("cos", f"c_cosh_T({_TURNED})"),
    _function("tan", f"c_tanh_T({_TURNED}){_BACK}"),
    _function("asinh", "c_asin_T(a.yx).yx"),
    _function("atan", "c_atanh_T(a.yx).yx"),
    Operation("atan2", COSTLY, f="atan2(a, b)"),
    Operation("hypot", COSTLY, f="hypot(a, b)"),
    Operation(
        "logaddexp", COSTLY, f="a == b ? a + log((T)2) : (a > b ? a : b) + log1p(exp(-fabs(a - b)))"
    ),
    Operation("equal", biuf="a == b", c="a.x == b.x && a.y == b.y"),
    Operation("not_equal", biuf="a != b", c="a.x != b.x || a.y != b.y"),
    _comparison("less", "<"),
    _comparison("less_equal", "<="),
    _comparison("greater", ">"),
    _comparison("greater_equal", ">="),
    Operation("isfinite", biu="1", f="fabs(a) < INFINITY", c="isfinite(a.x) && isfinite(a.y)"),
    Operation("isinf", biu="0", f="fabs(a) == INFINITY", c="isinf(a.x) || isinf(a.y)"),
    Operation("isnan", biu="0", f="a != a", c="isnan(a.x) || isnan(a.y)"),
    Operation("logical_and", b="a & b"),
    Operation("logical_or", b="a | b"),
    Operation("logical_xor", b="a ^ b"),
    Operation("logical_not", b="!a"),
    Operation("bitwise_and", biu="a & b"),
    Operation("bitwise_or", biu="a | b"),
    Operation("bitwise_xor", biu="a ^ b"),
    Operation("bitwise_invert", b="!a", iu="~a"),
    Operation("bitwise_left_shift", iu="(U)b < BITS ? (U)a << b : 0"),
    Operation("bitwise_right_shift", iu="(U)b < BITS ? a >> b : -(a < 0)"),
    # The standard lacks the rest, so only NumPy's own ufuncs lead to them.
    *(Operation(name, COSTLY, f=f"{name}(a)") for name in ("cbrt", "exp2")),
    *(Operation(name, f="radians(a)") for name in ("radians", "deg2rad")),
    *(Operation(name, f="degrees(a)") for name in ("degrees", "rad2deg")),
    Operation("fabs", f="fabs(a)"),
    Operation("fmax", biuf="(a > b) | (b != b) ? a : b"),
    Operation("fmin", biuf="(a < b) | (b != b) ? a : b"),
    Operation("fmod", COSTLY, iu="!b || (b < 0 && b == (T)-1) ? 0 : a % b", f="quick_fmod_T(a, b)"),
]
UFUNCS = {row.name: row for row in _ROWS}

# These have no ufunc, so whoever applies one gives its dtypes.
COPY = Operation("copy", biufc="a")
WHERE = Operation("where", b="a ? b : c")
SMALL_POWER = Operation("pow", 3, f="small_power_T(a, b)")
SMALL_EXPONENTS = frozenset(range(-15, 16))
SEARCH_LEFT = Operation("search", COSTLY, iuf="search_T(a, b, c, false)")
SEARCH_RIGHT = Operation("search", COSTLY, iuf="search_T(a, b, c, true)")
GATHER = Operation("gather", 3, b="a[b] != 0", iufc="a[b]", e="vload_half(b, a)")
# Whether a stable sort puts `a` before `b`, which is `c` places after it.
PRECEDES = Operation(
    "precedes",
    biu="(a < b) | ((a == b) & (c > 0))",
    f="c > 0 ? (a <= b) | (b != b) : (a < b) | ((b != b) & (a == a))",
)
RANDOM_BITS = Operation("random", COSTLY, u="random_bits_T(a, b, c)")
RANDOM_FLOAT = Operation("random", COSTLY, u="(int)(random_word_T(a, b, c) >> 8) * 0x1p-24f")
RANDOM_DOUBLE = Operation("random", COSTLY, u="(long)(random_bits_T(a, b, c) >> 11) * 0x1p-53")
# For two normal numbers in single precision: a fraction above 0, and the sines of two angles at
# right angles.
RANDOM_POSITIVE = Operation("random", COSTLY, u="(random_word_T(a | 512, b, c) + 0.5f) * 0x1p-32f")
RANDOM_SINE = Operation(
    "random", u="sine_of_turn_T(random_word_T(a & ~(T)512, b, c) + ((uint)(a & 512) << 21))"
)
RANDOM_BELOW = Operation("random", COSTLY, u="random_below_T(a, b, c, d)")
# A CPU's loop takes these together. Doubles come in twos, but Intel's compiler is slower with that.
NUMBERS_IN_A_BLOCK = {RANDOM_FLOAT: 4, RANDOM_POSITIVE: 4}
# Those below write through `a`, and their value means nothing.
SCATTER = Operation(
    "scatter", biufc="d ? (a[b] = c, 0) : 0", e="d ? (vstore_half_rte(c, b, a), 0) : 0"
)
RAISE_TO = Operation("claim", u="atomic_max(a + b, c)")
COUNT = Operation("count", u="atomic_inc(a + b)")
