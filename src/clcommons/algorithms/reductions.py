"""Reductions to one value."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from clcommons import dtypes
from clcommons.algorithms import complex_text
from clcommons.algorithms import parameters as lists
from clcommons.algorithms.temporaries import Temporaries, check_buffer, versioned
from clcommons.codegen import loops, numbers
from clcommons.codegen.bodies import Body, ExpressionBody
from clcommons.codegen.expression import Node, graph_of, typed
from clcommons.codegen.numbers import DType, Monoid
from clcommons.codegen.operations import UFUNCS
from clcommons.execution.wrappers import Queue
from clcommons.memory.buffer import Buffer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


_AS_COMPLEX = (
    "INLINE ACC clc_complex(ACC z, int lanes) { return (ACC)(z.x, lanes > 1 ? z.y : 0); }\n"
)


def _total(temporaries: Temporaries, body: Body, name: str, monoid: Monoid, result: DType) -> Any:
    out = temporaries.temporary(1, result)
    loops.reduce(temporaries.cache, body, name, monoid, out, result, temporaries.queue)
    return out.read(queue=temporaries.queue)[0]


class Reduction:
    """What `reduction` returns. Call it with the parameters' arguments, in any context."""

    def __init__(self, monoid: Monoid, parameters: str | None, map: str) -> None:
        self._monoid, self._parameters, self._map = monoid, parameters, map
        self._forms: dict[tuple[object, ...], tuple[Body, Monoid]] = {}

    def __call__(self, *args: object, queue: Queue | None = None) -> Any:
        parameters, declaration, result = self._parameters, "", self._monoid.dtype
        if parameters is None:
            stored = check_buffer(args[0], "x").dtype if args else result
            parameters = f"const {dtypes.c_name(stored)} *x"
            declaration = dtypes.declaration(stored) if stored.names is not None else ""
        listed, complex_names = lists.parse(parameters), _complex_operands(parameters, args)
        key = parameters, declaration, *complex_names
        if key not in self._forms:
            monoid = self._monoid._replace(preamble=declaration + self._monoid.preamble)
            complex_text.check(self._map, complex_names, monoid.preamble, "map")
            element = as_accumulator(self._map, result)
            function = f"INLINE ACC $function(DECLARED) {{ return\n{element}\n; }}\n"
            self._forms[key] = lists.body_of(listed, function, True), monoid
        unbound, monoid = self._forms[key]
        with Temporaries(lists.first_buffer(listed, args), queue) as temporaries:
            kernel = loops.reduction_kernel(temporaries.cache, unbound, "reduction", monoid, result)
            operands = lists.prepare(temporaries, listed, args, kernel.item_sizes)
            return _total(
                temporaries, lists.bound(unbound, operands, True), "reduction", monoid, result
            )


def _complex_operands(parameters: str, args: Sequence[object]) -> list[str]:
    return [
        parameter.name
        for parameter, value in zip(lists.parse(parameters), args, strict=False)
        if isinstance(value, complex) or getattr(getattr(value, "dtype", 0), "kind", 0) == "c"
    ]


def as_accumulator(expression: str, dtype: DType) -> str:
    """`expression` as a complex number if `dtype` is one. OpenCL would put a real in both parts."""
    if dtype.kind != "c" or expression.lstrip().startswith("{"):
        return expression
    return f"clc_complex(({expression}\n), vec_step(({expression}\n)))"


def users_monoid(dtype: DType, neutral: str | float, combine: str, preamble: str) -> Monoid:
    if dtype == np.float16:
        raise TypeError("dtype cannot be float16, in which few devices compute; use float32")
    dtypes.c_name(dtype)
    if not isinstance(neutral, str):
        words = ", ".join([str(byte) for byte in dtypes.to_bytes(neutral, dtype)])
        union = f"union {{ uchar bytes[{dtype.itemsize}]; ACC value; }}"
        neutral = f"(({union}){{{{{words}}}}}).value"
    if dtype.kind == "c":
        complex_text.check(combine, ("a", "b"), preamble, "combine")
    neutral, combine = as_accumulator(neutral, dtype), as_accumulator(combine, dtype)
    return Monoid(
        dtype, neutral, combine, _AS_COMPLEX * (dtype.kind == "c"), preamble=versioned(preamble)
    )


def reduction(
    dtype: "DTypeLike",
    neutral: str | float,
    combine: str,
    *,
    map: str = "x[i]",
    parameters: str | None = None,
    preamble: str = "",
) -> Reduction:
    """A function that combines `map` over each index `i` of its buffers into one NumPy scalar.

    Args:
        dtype: The type of the result: a number, a vector, or a struct of `cl.dtypes`.
        neutral: The value that `combine` leaves others unchanged by, as a number or as C text.
        combine: An associative and commutative C expression of `a` and `b`.
        map: A C expression of the parameters and `i`.
        parameters: A C parameter list. The default is one buffer `x`, of any dtype. One that is
            declared as `name[]`, such as a lookup table, may have any length.
        preamble: Types and functions that the expressions need.

    Examples:
        >>> from clcommons.algorithms import reduction
        >>> count_over = reduction(np.int64, 0, "a + b", map="x[i] > limit",
        ...                        parameters="const float *x, float limit")
        >>> with cl.wrap([1, 5, 9], np.float32) as x:
        ...     count_over(x, 2)
        np.int64(2)
    """
    monoid = users_monoid(np.dtype(dtype), neutral, combine, preamble)
    if parameters is not None:
        lists.parse(parameters)
    return Reduction(monoid, parameters, map)


def _reduce(name: str, monoid: Monoid, result: DType, queue: Queue | None, *buffers: Buffer) -> Any:
    """Reduce one buffer, or the products of two."""
    with Temporaries(buffers[0], queue) as temporaries:
        node, *others = map(temporaries.as_input, buffers)
        dtype = monoid.dtype
        if others:
            node = Node(typed(UFUNCS["multiply"], dtype, dtype, dtype), (node, *others), node.shape)
        axes = tuple(range(len(node.shape)))
        body = ExpressionBody(graph_of(node), [node], (), node.shape, axes)
        return _total(temporaries, body, name, monoid, result)


def sum(buffer: Buffer, *, queue: Queue | None = None) -> Any:
    """The sum of all elements, as `np.sum` gives it: integers in 64 bits, floats pairwise.

    Args:
        buffer: Numbers, in any shape.
        queue: The default is the current one.

    Examples:
        >>> from clcommons import algorithms
        >>> with cl.wrap([200, 100], np.uint8) as x:
        ...     algorithms.sum(x)
        np.uint64(300)
    """
    result = numbers.sum_type(numbers.check_numeric(check_buffer(buffer, "buffer").dtype, "buffer"))
    return _reduce("sum", numbers.monoid("add", result), result, queue, buffer)


def _ordered(buffer: Buffer, name: str) -> DType:
    if not check_buffer(buffer, "buffer").size:
        raise ValueError(f"an empty buffer has no {name}")
    return numbers.check_numeric(buffer.dtype, "buffer", "biuf")


def min(buffer: Buffer, *, queue: Queue | None = None) -> Any:
    """The least element, or NaN if there is one.

    Args:
        buffer: Real numbers, in any shape.
        queue: The default is the current one.

    Raises:
        ValueError: It is empty.
    """
    stored = _ordered(buffer, "min")
    return _reduce("min", numbers.monoid("min", stored), stored, queue, buffer)


def max(buffer: Buffer, *, queue: Queue | None = None) -> Any:
    """The greatest element, or NaN if there is one.

    Args:
        buffer: Real numbers, in any shape.
        queue: The default is the current one.

    Raises:
        ValueError: It is empty.
    """
    stored = _ordered(buffer, "max")
    return _reduce("max", numbers.monoid("max", stored), stored, queue, buffer)


def argmin(buffer: Buffer, *, queue: Queue | None = None) -> np.intp:
    """The flat index of the first least element, or of the first NaN.

    Args:
        buffer: Real numbers, in any shape.
        queue: The default is the current one.

    Raises:
        ValueError: It is empty.
    """
    monoid = numbers.first_extreme("min", _ordered(buffer, "argmin"))
    return np.intp(int(_reduce("argmin", monoid, np.dtype(np.int64), queue, buffer)))


def argmax(buffer: Buffer, *, queue: Queue | None = None) -> np.intp:
    """The flat index of the first greatest element, or of the first NaN.

    Args:
        buffer: Real numbers, in any shape.
        queue: The default is the current one.

    Raises:
        ValueError: It is empty.
    """
    monoid = numbers.first_extreme("max", _ordered(buffer, "argmax"))
    return np.intp(int(_reduce("argmax", monoid, np.dtype(np.int64), queue, buffer)))


def dot(x: Buffer, y: Buffer, *, queue: Queue | None = None) -> Any:
    """The inner product of two 1D buffers, in the type that `np.dot` gives it.

    Args:
        x: Numbers.
        y: As many numbers.
        queue: The default is the current one.

    Raises:
        ValueError: The lengths differ.
    """
    if check_buffer(x, "x").ndim != 1 or check_buffer(y, "y").ndim != 1:
        raise ValueError(f"dot takes 1D buffers, not shapes {x.shape} and {y.shape}")
    if x.shape != y.shape:
        raise ValueError(f"dot takes the same number of elements twice, not {x.size} and {y.size}")
    result = np.result_type(
        numbers.check_numeric(x.dtype, "x"), numbers.check_numeric(y.dtype, "y")
    )
    return _reduce("dot", numbers.monoid("add", result), result, queue, x, y)
