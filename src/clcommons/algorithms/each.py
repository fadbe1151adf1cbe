"""Kernels from one statement."""

from clcommons.algorithms import parameters as lists
from clcommons.algorithms.job import Job, versioned
from clcommons.execution.wrappers import Queue


class Elementwise:
    """What `elementwise` returns. Call it with the parameters' arguments, in any context."""

    def __init__(self, parameters: str, body: str, preamble: str = "") -> None:
        self._parameters = lists.parse(parameters)
        self._head = (
            f"{versioned(preamble)}\n{lists.macros(self._parameters)}"
            f"INLINE void apply(DECLARED, const long i) {{\n{body}\n;}}"
        )

    def __call__(self, *args: object, queue: Queue | None = None) -> None:
        with Job(lists.first_buffer(self._parameters, args), queue) as job:
            tiling = job.tiling(on_cpu=16384, on_gpu=4)
            kernel = job.kernel("each_apart", tiling, self._head, "elementwise.cl")
            values, count, is_aliased = lists.prepare(
                job, self._parameters, args, kernel.item_sizes
            )
            if is_aliased:
                kernel = job.kernel("each", tiling, self._head, "elementwise.cl")
            job.launch(kernel, tiling.tiles(count), *values, count)


def elementwise(parameters: str, body: str, *, preamble: str = "") -> Elementwise:
    """A kernel that runs `body` for each index `i` of its buffers, which must all be of one size.

    Args:
        parameters: A C parameter list. Pointers are global, and those only read should be `const`.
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
