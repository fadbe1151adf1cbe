"""NumPy's `bincount` and `histogram`, which the standard lacks."""

import functools
import operator
from typing import Any

import numpy as np

from clcommons import algorithms
from clcommons.array import host
from clcommons.array.array_object import Array, device_of, node_of, stored_node
from clcommons.array.creation import asarray, positions, zeros
from clcommons.array.elementwise import where
from clcommons.array.gathering import scatter, search_sorted
from clcommons.array.manipulation import roll
from clcommons.array.sets import starts_a_run
from clcommons.array.sorting import sort_in_place
from clcommons.codegen.expression import INT64, Node, pointer, typed
from clcommons.codegen.numbers import check_numeric
from clcommons.codegen.operations import COUNT

_UINT32 = np.dtype(np.uint32)
_MOST_COUNTERS = 1 << 18
_RUN_BITS = 14  # this many neighbours share a set of counters, as a CPU's work-item takes them


def _counts(bins: Array, length: int) -> Array:
    """Several sets of counters are kept and added, since few would make every thread wait."""
    if bins.size >= 2**32:
        raise ValueError(f"fewer than 2^32 elements can be counted at once, not {bins.size}")
    most = min(_MOST_COUNTERS // length, bins.size >> _RUN_BITS, 64)
    sets = 1 << max(most, 1).bit_length() - 1
    counters = zeros((sets, length), dtype=_UINT32, device=bins.device)
    places = (positions(bins.device, bins.shape) >> _RUN_BITS & sets - 1) * length + bins
    args = pointer(stored_node(counters), True), node_of(places)
    bins.device.evaluator.run(Node(typed(COUNT, _UINT32, _UINT32, INT64), args, bins.shape))
    counts: Array = counters.sum(0, INT64)
    return counts


def _totals(bins: Array, weights: Array, length: int) -> Array:
    """Each bin's weights are sorted together, since atomic additions differ from run to run."""
    totals = zeros(length, dtype=weights.dtype, device=bins.device)
    if bins.size:
        keys, sums = bins.astype(np.min_scalar_type(length)).ravel(), weights.flatten()
        sort_in_place(keys, sums)
        starts = starts_a_run(keys)
        with sums.wrap() as buffer, starts.wrap() as segments:
            algorithms.scan(buffer, out=buffer, segments=segments)
        scatter(totals, keys.astype(INT64), sums, roll(starts, -1))
    return totals


def _checked_weights(weights: Any, x: Array, dtype: Any) -> Array:
    checked = asarray(weights, dtype=dtype, device=x.device)
    if checked.shape != x.shape:
        raise ValueError(f"weights has shape {checked.shape}, and the data has {x.shape}")
    return checked


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    """How often each integer from 0 occurs in a vector, or the sum of its `weights`."""
    x = asarray(x, device=device_of(x, weights))
    if x.dtype.kind not in "biu":
        raise TypeError(f"bincount takes integers, not {x.dtype}")
    if x.ndim != 1 or operator.index(minlength) < 0:
        raise ValueError(f"bincount cannot take the shape {x.shape} with minlength={minlength}")
    operands = [x] if weights is None else [x, _checked_weights(weights, x, float)]
    if host.is_quicker(x):  # a CPU's atomic additions are slow
        counts: Array = host.call(functools.partial(np.bincount, minlength=minlength), *operands)
        return counts
    stored_node(x)  # what is checked must be what is counted
    if x.size and x.dtype.kind == "i" and x.min() < 0:
        raise ValueError("bincount takes no negative numbers")
    length, bins = max(int(x.max()) + 1 if x.size else 0, minlength), x.astype(INT64)
    if weights is not None:
        return _totals(bins, operands[1], length)
    return _counts(bins, length) if length else zeros(0, dtype=INT64, device=x.device)


def _on_host(bins: Any, limits: Any) -> tuple[Any, Any]:
    if isinstance(bins, str):
        raise TypeError(f"bins must be a count or the edges; the rule {bins!r} needs all the data")
    if limits is not None:  # their dtypes help to decide that of the edges
        limits = [np.asarray(end)[()] if type(end) is Array else end for end in limits]
    return np.asarray(bins) if type(bins) is Array else bins, limits


def _edges(a: Array, bins: Any, limits: Any) -> Any:
    """NumPy finds the edges, from the data's extremes alone."""
    is_needed = a.size and limits is None and not np.ndim(bins)
    extremes = np.array([a.min().item(), a.max().item()] if is_needed else [], a.dtype)
    return np.histogram_bin_edges(extremes, bins, limits)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, Array]:
    """The counts of all elements in bins, and the edges of those, as in NumPy.

    Args:
        a: Real numbers. Those outside the bins, and NaNs, are left out.
        bins: How many equal bins, or the ascending edges. The last bin includes its upper edge.
        range: The outer edges of equal bins. The default is the extremes of `a`.
        density: Scale the counts so that their integral is 1.
        weights: What each element adds in place of 1.
    """
    a = asarray(a, device=device_of(a, weights))
    check_numeric(a.dtype, "the array for histogram", "biuf")
    a = a.astype(np.uint8) if a.dtype.kind == "b" else a
    bins, limits = _on_host(bins, range)
    if host.is_quicker(a):
        operands = [a] if weights is None else [a, _checked_weights(weights, a, None)]
        options: dict[str, Any] = {"bins": bins, "range": limits, "density": density}
        counts, edges = host.call(
            lambda x, w=None: np.histogram(x, weights=w, **options), *operands
        )
        return counts, edges
    found = _edges(a, bins, limits)
    edges = asarray(found, dtype=a.device.narrowed(found.dtype), device=a.device)
    length = len(found) - 1
    # The first and the last place are for the elements outside.
    places = where(a == edges[-1], length, search_sorted(edges, a, True))
    if weights is None:
        counts = _counts(places, length + 2)[1:-1]
    else:
        counts = _totals(places, _checked_weights(weights, a, None), length + 2)[1:-1]
    if density:
        counts = counts / (edges[1:] - edges[:-1]).astype(float) / counts.sum()
    return counts, edges
