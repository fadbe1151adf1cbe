"""The standard's elementwise functions. Operands broadcast, and may be numbers or host data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clcommons.array.array_object import (
    Array,
    apply,
    as_operand,
    device_of,
    node_of,
    record,
    stored_node,
    view,
)
from clcommons.array.methods import namespace
from clcommons.array.promotion import BOOL, constant
from clcommons.codegen.expression import typed
from clcommons.codegen.operations import WHERE


def _named[F: Callable[..., Array]](function: F, name: str, summary: str) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}, for each element."
    return function


def _unary(name: str, summary: str) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        return apply(name, x)

    return _named(function, name, summary)


def _binary(name: str, summary: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return apply(name, x1, x2)

    return _named(function, name, summary)


abs = _unary("abs", "The absolute value")
acos = _unary("acos", "The inverse cosine")
acosh = _unary("acosh", "The inverse hyperbolic cosine")
asin = _unary("asin", "The inverse sine")
asinh = _unary("asinh", "The inverse hyperbolic sine")
atan = _unary("atan", "The inverse tangent")
atanh = _unary("atanh", "The inverse hyperbolic tangent")
bitwise_invert = _unary("bitwise_invert", "`~x`")
ceil = _unary("ceil", "The least integer at or above `x`")
conj = _unary("conj", "The complex conjugate")
cos = _unary("cos", "The cosine")
cosh = _unary("cosh", "The hyperbolic cosine")
exp = _unary("exp", "The exponential")
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near zero")
floor = _unary("floor", "The greatest integer at or below `x`")
isfinite = _unary("isfinite", "Whether `x` is neither infinite nor NaN")
isinf = _unary("isinf", "Whether `x` is infinite")
isnan = _unary("isnan", "Whether `x` is NaN")
log = _unary("log", "The natural logarithm")
log1p = _unary("log1p", "`log(1 + x)`, accurate near zero")
log2 = _unary("log2", "The logarithm to base 2")
log10 = _unary("log10", "The logarithm to base 10")
logical_not = _unary("logical_not", "Whether `x` is zero")
negative = _unary("negative", "`-x`")
positive = _unary("positive", "`+x`")
reciprocal = _unary("reciprocal", "`1 / x`")
sign = _unary("sign", "-1, 0 or 1, or for a complex number `x / abs(x)`")
signbit = _unary("signbit", "Whether the sign bit is set")
sin = _unary("sin", "The sine")
sinh = _unary("sinh", "The hyperbolic sine")
square = _unary("square", "`x * x`")
sqrt = _unary("sqrt", "The square root")
tan = _unary("tan", "The tangent")
tanh = _unary("tanh", "The hyperbolic tangent")
trunc = _unary("trunc", "The nearest integer toward zero")

add = _binary("add", "`x1 + x2`")
atan2 = _binary("atan2", "The angle of the point `(x2, x1)`")
bitwise_and = _binary("bitwise_and", "`x1 & x2`")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`")
bitwise_or = _binary("bitwise_or", "`x1 | x2`")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`")
copysign = _binary("copysign", "`x1` with the sign of `x2`")
divide = _binary("divide", "`x1 / x2`")
equal = _binary("equal", "`x1 == x2`")
floor_divide = _binary("floor_divide", "`x1 // x2`")
greater = _binary("greater", "`x1 > x2`")
greater_equal = _binary("greater_equal", "`x1 >= x2`")
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, without overflow")
less = _binary("less", "`x1 < x2`")
less_equal = _binary("less_equal", "`x1 <= x2`")
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow")
logical_and = _binary("logical_and", "Whether both are true")
logical_or = _binary("logical_or", "Whether either is true")
logical_xor = _binary("logical_xor", "Whether just one is true")
maximum = _binary("maximum", "The greater, or NaN if either is")
minimum = _binary("minimum", "The lesser, or NaN if either is")
multiply = _binary("multiply", "`x1 * x2`")
nextafter = _binary("nextafter", "The next float after `x1` toward `x2`")
not_equal = _binary("not_equal", "`x1 != x2`")
pow = _binary("pow", "`x1 ** x2`")
remainder = _binary("remainder", "`x1 % x2`, with the sign of `x2`")
subtract = _binary("subtract", "`x1 - x2`")


def round(x: Array, /) -> Array:
    """The nearest integer, or of two the even one, for each element."""
    x = namespace().asarray(x)
    return x.copy() if x.dtype.kind in "iu" else apply("rint", x)


def _part(x: Array, which: int) -> Array:
    node = stored_node(x)
    strides = tuple(2 * stride for stride in node.strides)
    return view(x, node.shape, strides, which, np.finfo(node.dtype).dtype)


def real(x: Array, /) -> Array:
    """A view of the real parts."""
    x = namespace().asarray(x)
    return _part(x, 0) if x.dtype.kind == "c" else x


def imag(x: Array, /) -> Array:
    """A view of the imaginary parts, or zeros for a real array."""
    x = namespace().asarray(x)
    if x.dtype.kind == "c":
        return _part(x, 1)
    return record(
        x.device,
        typed(WHERE, x.dtype, BOOL, x.dtype, x.dtype),
        (constant(False, BOOL), node_of(x), constant(0, x.dtype)),
    )


def clip_promoted(x: Array, min: Any, max: Any) -> Array:
    """NumPy's `clip`, whose result has the dtype that `x` and the bounds promote to."""
    if x.dtype.kind in "iu":  # a Python integer beyond the dtype's range is no bound
        limits = np.iinfo(x.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    clipped = x.copy() if min is None else apply("maximum", x, min)
    return clipped if max is None else apply("minimum", clipped, max)


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    """`x` with each element brought within the bounds that are given, as far as its dtype goes."""
    x = namespace().asarray(x, device=device_of(x, min, max))
    clipped = clip_promoted(x, min, max)
    if clipped.dtype == x.dtype or clipped.dtype.kind != x.dtype.kind:
        return clipped
    if x.dtype.kind in "iu":  # or a wider bound would wrap around
        clipped = clip_promoted(clipped, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return clipped.astype(x.dtype)


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """`x1` where `condition` is true, and `x2` elsewhere."""
    device = device_of(condition, x1, x2)
    operands = [as_operand(x, device) for x in (condition, x1, x2)]
    dtype = device.narrowed(
        np.result_type(*[x.dtype if type(x) is Array else x for x in operands[1:]])
    )
    inputs = BOOL, dtype, dtype
    args = [
        node_of(x) if type(x) is Array else constant(x, kind)
        for x, kind in zip(operands, inputs, strict=True)
    ]
    return record(device, typed(WHERE, dtype, *inputs), tuple(args))
