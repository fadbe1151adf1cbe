"""Reductions to one value."""

import builtins
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from clcommons import dtypes
from clcommons.algorithms import complex_text, numbers
from clcommons.algorithms import parameters as lists
from clcommons.algorithms.job import Job, Tiling, check_buffer, versioned
from clcommons.algorithms.numbers import DType, Monoid
from clcommons.execution.wrappers import Queue
from clcommons.memory.buffer import Buffer
from clcommons.programs.program import Kernel

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


_AS_COMPLEX = (
    "INLINE ACC clc_complex(ACC z, int lanes) { return (ACC)(z.x, lanes > 1 ? z.y : 0); }\n"
)


def head_of(monoid: Monoid, parameters: str, element: str, preamble: str = "") -> str:
    """The definitions that reduce.cl and scan.cl build on."""
    return (
        f"{dtypes.declaration(monoid.dtype)}{preamble}\n{lists.macros(lists.parse(parameters))}"
        f"#define ACC {dtypes.c_name(monoid.dtype)}\n#define NEUTRAL neutral()\n"
        f"{_AS_COMPLEX if monoid.dtype.kind == 'c' else ''}{monoid.helpers}"
        f"INLINE ACC neutral(void) {{ const ACC value =\n{monoid.neutral}\n; return value; }}\n"
        f"INLINE ACC combine(const ACC a, const ACC b) {{ return\n{monoid.combine}\n; }}\n"
        f"INLINE ACC element(DECLARED, const long i) {{ return\n{element}\n; }}\n"
    )


def reduce_levels(
    job: Job,
    kernel: Kernel,
    tiling: Tiling,
    values: Sequence[object],
    count: int,
    itemsize: int,
    until: int,
) -> list[Buffer]:
    """The bytes of the tiles' totals, then of their tiles', down to no more than `until`."""
    levels: list[Buffer] = []
    while count > until or (until == 1 and not levels):
        tiles = builtins.max(tiling.tiles(count), 1)
        totals = job.temporary(tiles * itemsize)
        job.launch(
            kernel, tiles, *values, levels[-1] if levels else totals, totals, count, len(levels)
        )
        levels.append(totals)
        count = tiles
    return levels


def _reduce(
    head: str, parameters: str, dtype: DType, args: Sequence[object], queue: Queue | None
) -> Any:
    listed = lists.parse(parameters)
    with Job(lists.first_buffer(listed, args), queue) as job:
        tiling = job.tiling(on_cpu=8192, on_gpu=32)
        kernel = job.kernel("reduce", tiling, head, "reduce.cl")
        values, count, _ = lists.prepare(job, listed, args, kernel.item_sizes)
        total = reduce_levels(job, kernel, tiling, values, count, dtype.itemsize, until=1)[-1]
        return total.read(queue=queue).view(dtype)[0]


class Reduction:
    """What `reduction` returns. Call it with the parameters' arguments, in any context."""

    def __init__(
        self,
        monoid: Monoid,
        parameters: str | None,
        element: str,
        preamble: str = "",
        users_map: str = "",
    ) -> None:
        self._recipe = monoid, element, preamble
        self._parameters = parameters
        self._users_map = users_map
        self._heads: dict[tuple[object, ...], str] = {}

    def __call__(self, *args: object, queue: Queue | None = None) -> Any:
        (monoid, element, preamble), parameters = self._recipe, self._parameters
        if parameters is None:
            stored = check_buffer(args[0], "x").dtype if args else monoid.dtype
            parameters = numbers.source("x", stored)
            if stored.names is not None:
                preamble = dtypes.declaration(stored) + preamble
        complex_names = _complex_operands(parameters, args) if self._users_map else []
        key = parameters, preamble, *complex_names
        if key not in self._heads:
            complex_text.check(self._users_map, complex_names, preamble, "map")
            self._heads[key] = head_of(monoid, parameters, element, preamble)
        return _reduce(self._heads[key], parameters, monoid.dtype, args, queue)


def _complex_operands(parameters: str, args: Sequence[object]) -> list[str]:
    return [
        parameter.name
        for parameter, value in zip(lists.parse(parameters), args, strict=False)
        if isinstance(value, complex) or getattr(getattr(value, "dtype", 0), "kind", 0) == "c"
    ]


def _widened(expression: str) -> str:
    """`expression` as a complex number. OpenCL would put a real one in both parts."""
    if expression.lstrip().startswith("{"):
        return expression
    return f"clc_complex(({expression}\n), vec_step(({expression}\n)))"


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
        parameters: A C parameter list. The default is one buffer `x`, of any dtype.
        preamble: Types and functions that the expressions need.

    Examples:
        >>> from clcommons.algorithms import reduction
        >>> count_over = reduction(np.int64, 0, "a + b", map="x[i] > limit",
        ...                        parameters="const float *x, float limit")
        >>> with cl.wrap([1, 5, 9], np.float32) as x:
        ...     count_over(x, 2)
        np.int64(2)
    """
    result = np.dtype(dtype)
    if result == np.float16:
        raise TypeError("dtype cannot be float16, in which few devices compute; use float32")
    if not isinstance(neutral, str):
        words = ", ".join([str(byte) for byte in dtypes.to_bytes(neutral, result)])
        union = f"union {{ uchar bytes[{result.itemsize}]; ACC value; }}"
        neutral = f"(({union}){{{{{words}}}}}).value"
    if parameters is not None:
        lists.parse(parameters)
    dtypes.c_name(result)
    if result.kind == "c":
        complex_text.check(combine, ("a", "b"), preamble, "combine")
        neutral, combine = _widened(neutral), _widened(combine)
    element = _widened(map) if result.kind == "c" else map
    monoid = Monoid(result, neutral, combine)
    return Reduction(monoid, parameters, element, versioned(preamble), map)


@functools.cache
def _of_one(operation: str, stored: DType, result: DType) -> Reduction:
    monoid = numbers.monoid(operation, result)
    return Reduction(monoid, numbers.source("x", stored), numbers.load("x", stored, monoid.dtype))


@functools.cache
def _sum_of(stored: DType) -> tuple[Reduction, DType]:
    result = numbers.sum_type(numbers.check_numeric(stored, "buffer"))
    return _of_one("add", stored, result), result


def _as(total: Any, result: DType) -> Any:
    if total.dtype == result:
        return total
    with np.errstate(over="ignore"):
        return total.astype(result)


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
    reduce, result = _sum_of(check_buffer(buffer, "buffer").dtype)
    return _as(reduce(buffer, queue=queue), result)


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
    return _as(_of_one("min", stored, stored)(buffer, queue=queue), stored)


def max(buffer: Buffer, *, queue: Queue | None = None) -> Any:
    """The greatest element, or NaN if there is one.

    Args:
        buffer: Real numbers, in any shape.
        queue: The default is the current one.

    Raises:
        ValueError: It is empty.
    """
    stored = _ordered(buffer, "max")
    return _as(_of_one("max", stored, stored)(buffer, queue=queue), stored)


@functools.cache
def _place_of(operation: str, stored: DType) -> Reduction:
    plain = numbers.monoid(operation, stored)
    pair = dtypes.struct("candidate", [("index", "long"), ("value", plain.dtype)])
    wins = f"a.value {'<' if operation == 'min' else '>'} b.value"
    ties = "a.value == b.value"
    if stored.kind == "f":
        wins += " || (isnan(a.value) && !isnan(b.value))"
        ties += " || (isnan(a.value) && isnan(b.value))"
    combine = f"({wins} || (({ties}) && a.index < b.index)) ? a : b"
    return Reduction(
        Monoid(pair, f"{{LONG_MAX, {plain.neutral}}}", combine),
        numbers.source("x", stored),
        f"(ACC){{i, {numbers.load('x', stored, plain.dtype)}}}",
    )


def argmin(buffer: Buffer, *, queue: Queue | None = None) -> np.intp:
    """The flat index of the first least element, or of the first NaN.

    Args:
        buffer: Real numbers, in any shape.
        queue: The default is the current one.

    Raises:
        ValueError: It is empty.
    """
    return np.intp(int(_place_of("min", _ordered(buffer, "argmin"))(buffer, queue=queue)["index"]))


def argmax(buffer: Buffer, *, queue: Queue | None = None) -> np.intp:
    """The flat index of the first greatest element, or of the first NaN.

    Args:
        buffer: Real numbers, in any shape.
        queue: The default is the current one.

    Raises:
        ValueError: It is empty.
    """
    return np.intp(int(_place_of("max", _ordered(buffer, "argmax"))(buffer, queue=queue)["index"]))


@functools.cache
def _dot_of(left: DType, right: DType) -> tuple[Reduction, DType]:
    result = np.result_type(numbers.check_numeric(left, "x"), numbers.check_numeric(right, "y"))
    monoid = numbers.monoid("add", result)
    factors = numbers.load("x", left, monoid.dtype), numbers.load("y", right, monoid.dtype)
    parameters = f"{numbers.source('x', left)}, {numbers.source('y', right)}"
    return Reduction(monoid, parameters, numbers.product(monoid.dtype, *factors)), result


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
    reduce, result = _dot_of(x.dtype, y.dtype)
    return _as(reduce(x, y, queue=queue), result)
