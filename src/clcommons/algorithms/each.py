"""Kernels from one statement."""

from clcommons.algorithms import parameters as lists
from clcommons.algorithms.temporaries import Temporaries, versioned
from clcommons.codegen import loops
from clcommons.execution.wrappers import Queue


class Elementwise:
    """What `elementwise` returns. Call it with the parameters' arguments, in any context."""

    def __init__(self, parameters: str, body: str, preamble: str = "") -> None:
        self._parameters = lists.parse(parameters)
        self._function = f"{versioned(preamble)}\nINLINE void $function(DECLARED) {{\n{body}\n;}}\n"
        self._unbound = lists.body_of(self._parameters, self._function, False)

    def __call__(self, *args: object, queue: Queue | None = None) -> None:
        with Temporaries(lists.first_buffer(self._parameters, args), queue) as temporaries:
            sizes = loops.each_kernel(temporaries.cache, self._unbound).item_sizes
            operands = lists.prepare(temporaries, self._parameters, args, sizes)
            body = lists.bound(self._unbound, operands)
            loops.for_each(temporaries.cache, body, queue)


def elementwise(parameters: str, body: str, *, preamble: str = "") -> Elementwise:
    """A kernel that runs `body` for each index `i` of its buffers, which must all be of one size.

    Args:
        parameters: A C parameter list. Pointers are global, and those only read should be `const`.
            One that is declared as `name[]`, such as a lookup table, may have any length.
        body: One or more statements.
        preamble: Types and functions that they need.

    Examples:
        >>> from clcommons.algorithms import elementwise
        >>> axpy = elementwise("float a, const float *x, float *y", "y[i] += a * x[i]")
        >>> with cl.wrap([1, 2], np.float32) as x, cl.wrap([10, 20], np.float32) as y:
        ...     axpy(2, x, y)
        ...     y.read()
        array([12., 24.], dtype=float32)
    """
    return Elementwise(parameters, body, preamble)
