"""The standard's `diff`."""

from typing import Any

from clcommons.array.array_object import Array
from clcommons.array.creation import asarray
from clcommons.array.manipulation import along, broadcast_to, concat
from clcommons.array.shapes import normalize_axis_index


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Array:
    """The differences of neighbours along an axis, `n` times over, after adding to either end."""
    if n < 0:
        raise ValueError(f"n must be 0 or more, not {n}")
    axis = normalize_axis_index(axis, (x := asarray(x)).ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [
            asarray(part, device=x.device) for part in (prepend, x, append) if part is not None
        ]
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(n):
        count = max(x.shape[axis] - 1, 0)
        later, earlier = along(x, axis, 1, count + 1), along(x, axis, 0, count)
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x
