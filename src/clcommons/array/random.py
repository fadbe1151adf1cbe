"""Random numbers that are made on the device, inside the kernel that uses them.

Each element is part of a block of Philox4x32-10, whose counter comes from the element's flat index
and the number of the draw. So no state lives on the device, and no result depends on how the work
is divided.
"""

import itertools
import math
from typing import Any

import numpy as np

from clcommons.array import elementwise
from clcommons.array.array_object import Array, device_of, node_of, record
from clcommons.array.creation import asarray, positions
from clcommons.array.device import ArrayDevice, chosen_device
from clcommons.array.indexing import gather_along
from clcommons.array.methods import deliver
from clcommons.array.promotion import constant
from clcommons.array.shapes import Shape, broadcast, normalize_axis_index, to_shape
from clcommons.array.sorting import argsort
from clcommons.codegen import operations
from clcommons.codegen.expression import Node, typed
from clcommons.conversion import DType

__all__ = ["Generator", "default_rng"]

_UINT64 = np.dtype(np.uint64)


def _shape_for(size: Any, *parameters: Any) -> Shape:
    together = broadcast(*map(np.shape, parameters))
    shape = together if size is None else to_shape(size)
    if broadcast(shape, together) != shape:
        raise ValueError(f"parameters of shape {together} do not fit the size {shape}")
    return shape


def _float_type(device: ArrayDevice, dtype: Any) -> DType:
    chosen = device.checked(float if dtype is None else dtype)
    if chosen not in (np.float32, np.float64):
        raise TypeError(f"dtype must be float32 or float64, not {chosen}")
    return chosen


def _bound(x: Any, device: ArrayDevice) -> Any:
    """An array of integers, or one of Python's, which can be beyond any dtype."""
    if not np.ndim(x):
        return int(x)
    bounds = asarray(x, device=device)
    return bounds if bounds.dtype.kind in "iu" else bounds.astype(np.int64)


def _record(device: ArrayDevice, operation: Any, dtype: DType, *args: Node) -> Array:
    return record(device, typed(operation, dtype, *[_UINT64] * len(args)), args)


class Generator:
    """What `default_rng` returns. Its methods have the signatures of NumPy's.

    Each gives an array, of no axes if there is no `size`. Without a `dtype`, floats are the
    device's default ones. Threads may share a generator.
    """

    def __init__(self, seeds: np.random.SeedSequence, device: Any = None) -> None:
        self._seeds, self._device = seeds, device
        self._key = int(seeds.generate_state(1, np.uint64)[0])
        self._draws = itertools.count()

    def __reduce__(self) -> tuple[Any, ...]:
        drawn = next(self._draws)
        self._draws = itertools.count(drawn)
        return Generator, (self._seeds,), drawn

    def __setstate__(self, drawn: int) -> None:
        self._draws = itertools.count(drawn)

    def _device_for(self, *operands: Any) -> ArrayDevice:
        has_array = any(type(x) is Array for x in operands)
        return device_of(*operands) if has_array else chosen_device(self._device)

    def _draw(self, device: ArrayDevice, shape: Shape) -> tuple[Node, ...]:
        """The operands of new numbers: each element's index, the key and the number of the draw."""
        key, draw = constant(self._key, _UINT64), constant(next(self._draws), _UINT64)
        return node_of(positions(device, shape)), key, draw

    def _bits(self, device: ArrayDevice, shape: Shape) -> Array:
        return _record(device, operations.RANDOM_BITS, _UINT64, *self._draw(device, shape))

    def _fraction(self, device: ArrayDevice, shape: Shape, dtype: DType) -> Array:
        operation = operations.RANDOM_FLOAT if dtype == np.float32 else operations.RANDOM_DOUBLE
        return _record(device, operation, dtype, *self._draw(device, shape))

    def _request(
        self, size: Any, dtype: Any, out: Array | None
    ) -> tuple[ArrayDevice, Shape, DType]:
        device = self._device_for(out)
        if out is None:
            return device, _shape_for(size), _float_type(device, dtype)
        if size is not None and to_shape(size) != out.shape:
            raise ValueError(f"size is {size}, and out has shape {out.shape}")
        return device, out.shape, _float_type(device, out.dtype if dtype is None else dtype)

    def random(self, size: Any = None, dtype: Any = None, out: Array | None = None) -> Array:
        """Uniform numbers from 0 up to, but without, 1."""
        return deliver(self._fraction(*self._request(size, dtype, out)), out)

    def _normal(self, device: ArrayDevice, shape: Shape, dtype: DType) -> Array:
        """Box and Muller's transform."""
        if dtype == np.float32:
            draw = self._draw(device, shape)
            positive = _record(device, operations.RANDOM_POSITIVE, dtype, *draw)
            sine = _record(device, operations.RANDOM_SINE, dtype, *draw)
        else:
            positive = (self._bits(device, shape).astype(dtype) + 0.5) * 2.0**-64
            sine = elementwise.sin((self._fraction(device, shape, dtype) - 0.5) * math.tau)
        return elementwise.sqrt(-2 * elementwise.log(positive)) * sine

    def standard_normal(
        self, size: Any = None, dtype: Any = None, out: Array | None = None
    ) -> Array:
        """Normal numbers with the mean 0 and the standard deviation 1."""
        return deliver(self._normal(*self._request(size, dtype, out)), out)

    def _parameters(
        self, first: Any, second: Any, size: Any, dtype: Any
    ) -> tuple[ArrayDevice, Shape, DType, Any, Any]:
        device = self._device_for(first, second)
        dtype = _float_type(device, dtype)
        a, b = (
            float(x) if np.isscalar(x) else asarray(x, dtype=dtype, device=device)  # type: ignore[arg-type]
            for x in (first, second)
        )
        return device, _shape_for(size, a, b), dtype, a, b

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Array:
        """Uniform numbers from `low` to `high`."""
        device, shape, dtype, low, high = self._parameters(low, high, size, dtype)
        if type(width := high - low) is float and not math.isfinite(width):
            raise OverflowError(f"the range from {low} to {high} is not finite")
        return elementwise.add(self._fraction(device, shape, dtype) * width, low)

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None
    ) -> Array:
        """Normal numbers with the mean `loc` and the standard deviation `scale`."""
        device, shape, dtype, loc, scale = self._parameters(loc, scale, size, dtype)
        if np.any(scale < 0):
            raise ValueError("scale < 0")
        return elementwise.add(self._normal(device, shape, dtype) * scale, loc)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Array:
        """Uniform integers from `low` up to `high`, or from 0 up to `low`."""
        device = self._device_for(low, high)
        if (dtype := device.checked(dtype)).kind not in "biu":
            raise TypeError(f"integers cannot be of {dtype}")
        first, stop = (_bound(x, device) for x in ((0, low) if high is None else (low, high)))
        shape = _shape_for(size, first, stop)
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if np.any((first < least) | (stop > most + (not endpoint))):
            raise ValueError(f"low or high is out of bounds for {dtype}")
        if 0 not in shape and np.any(first > stop if endpoint else first >= stop):
            raise ValueError("low > high" if endpoint else "low >= high")
        start, end = (
            asarray(x % 2**64 if type(x) is int else x, dtype=_UINT64, device=device)
            for x in (first, stop)
        )
        count = end - start + bool(endpoint)  # it wraps around, and 0 stands for 2^64
        below = _record(
            device, operations.RANDOM_BELOW, _UINT64, *self._draw(device, shape), node_of(count)
        )
        return (below + start).astype(dtype)

    def permutation(self, x: Any, axis: int = 0, dtype: Any = None) -> Array:
        """The integers below `x`, or a copy of the array `x`, in a random order along an axis."""
        device = self._device_for(x)
        if not np.ndim(x):
            return asarray(argsort(self._bits(device, to_shape(x))), dtype=dtype)
        x = asarray(x, dtype=dtype, device=device)
        axis = normalize_axis_index(axis, x.ndim)
        order = argsort(self._bits(device, (x.shape[axis],)))
        return gather_along(x, order.reshape(-1, *[1] * (x.ndim - 1 - axis)), axis)

    def spawn(self, n_children: int) -> "list[Generator]":
        """New generators, independent of this one and of each other."""
        return [Generator(seeds, self._device) for seeds in self._seeds.spawn(n_children)]


def default_rng(seed: Any = None, *, device: Any = None) -> Generator:
    """A generator. A seed and a dtype give the same uniform numbers and integers on every device.

    Args:
        seed: What NumPy's `SeedSequence` takes, or one of those. `None` is a fresh one.
        device: Where its arrays go. The default is the current context at each call.

    Examples:
        >>> import clcommons.array as xp
        >>> x, y = xp.random.default_rng(1).random((2, 10_000), xp.float32)
        >>> round(4 * float(xp.mean(x * x + y * y < 1)), 1)
        3.1
    """
    if isinstance(seed, Generator):
        return seed
    is_sequence = isinstance(seed, np.random.SeedSequence)
    return Generator(seed if is_sequence else np.random.SeedSequence(seed), device)
