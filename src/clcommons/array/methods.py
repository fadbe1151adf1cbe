"""The methods that NumPy's users expect of an array, as calls of the standard's functions."""

import operator
import sys
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from clcommons.array.device import ArrayDevice
from clcommons.array.shapes import Axes, Shape
from clcommons.conversion import Array as HostArray
from clcommons.conversion import DType


def namespace() -> Any:
    """The standard's functions, most of which are built on `Array`."""
    return sys.modules[__package__]


def deliver[A: NumPyMethods](result: A, out: Any) -> A:
    """`result`, or `out` with its values."""
    if out is None:
        return result
    if isinstance(out, NumPyMethods):
        out._update(namespace().asarray(result, device=out.device))
    else:
        np.copyto(out, result.__array__())
    return cast(A, out)


class NumPyMethods:
    """The base of `Array` for all that needs no knowledge of how it is stored."""

    __slots__ = ()

    if TYPE_CHECKING:  # what `Array` supplies

        @property
        def shape(self) -> Shape: ...
        @property
        def dtype(self) -> DType: ...
        @property
        def ndim(self) -> int: ...
        @property
        def size(self) -> int: ...
        @property
        def device(self) -> ArrayDevice: ...
        @property
        def released(self) -> bool: ...
        def __array__(self) -> HostArray: ...
        def __getitem__(self, key: Any, /) -> Self: ...
        def __setitem__(self, key: Any, value: Any, /) -> None: ...
        def __mul__(self, other: Any, /) -> Self: ...
        def __truediv__(self, other: Any, /) -> Self: ...
        def _update(self, result: Any) -> Self: ...
        def _is_contiguous(self) -> bool: ...

    @property
    def T(self) -> Self:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Self:
        """A view with the last two axes swapped."""
        return self._call("matrix_transpose")

    @property
    def real(self) -> Self:
        """A view of the real parts."""
        return self._call("real")

    @property
    def imag(self) -> Self:
        """A view of the imaginary parts."""
        return self._call("imag")

    def _call(self, name: str, *arguments: Any, out: Any = None, **named: Any) -> Self:
        """The standard's function `name` of this array."""
        result: Self = getattr(namespace(), name)(self, *arguments, **named)
        return deliver(result, out)

    def sum(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Self:
        """The sum along some axes, or of all."""
        return self._call("sum", axis=axis, dtype=dtype, keepdims=keepdims, out=out)

    def prod(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Self:
        """The product along some axes, or of all."""
        return self._call("prod", axis=axis, dtype=dtype, keepdims=keepdims, out=out)

    def min(self, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Self:
        """The least element, or NaN if there is one."""
        return self._call("min", axis=axis, keepdims=keepdims, out=out)

    def max(self, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Self:
        """The greatest element, or NaN if there is one."""
        return self._call("max", axis=axis, keepdims=keepdims, out=out)

    def argmin(self, axis: int | None = None, out: Any = None, keepdims: bool = False) -> Self:
        """The index of the first least element: along an axis, or in the flattened array."""
        return self._call("argmin", axis=axis, keepdims=keepdims, out=out)

    def argmax(self, axis: int | None = None, out: Any = None, keepdims: bool = False) -> Self:
        """The index of the first greatest element: along an axis, or in the flattened array."""
        return self._call("argmax", axis=axis, keepdims=keepdims, out=out)

    def all(self, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Self:
        """Whether every element is true."""
        return self._call("all", axis=axis, keepdims=keepdims, out=out)

    def any(self, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Self:
        """Whether some element is true."""
        return self._call("any", axis=axis, keepdims=keepdims, out=out)

    def mean(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Self:
        """The arithmetic mean along some axes, or of all."""
        return deliver(self._as(dtype)._call("mean", axis=axis, keepdims=keepdims)._as(dtype), out)

    def var(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Self:
        """The variance, in which the squares are divided by their count less `ddof`."""
        return self._as(dtype)._call("var", axis=axis, correction=ddof, keepdims=keepdims, out=out)

    def std(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Self:
        """The square root of `var`."""
        return self._as(dtype)._call("std", axis=axis, correction=ddof, keepdims=keepdims, out=out)

    def conj(self) -> Self:
        """The complex conjugates."""
        return self._call("conj")

    conjugate = conj

    def nonzero(self) -> tuple[Self, ...]:
        """For each axis, the indices of the elements that are not zero."""
        return tuple(namespace().nonzero(self))

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Self:
        """`cumulative_sum`, by default of the flattened array."""
        return self._along(axis)._call("cumulative_sum", axis=axis, dtype=dtype, out=out)

    def cumprod(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Self:
        """`cumulative_prod`, by default of the flattened array."""
        return self._along(axis)._call("cumulative_prod", axis=axis, dtype=dtype, out=out)

    def argsort(
        self, axis: int | None = -1, kind: str | None = None, *, stable: Any = None
    ) -> Self:
        """`argsort`, which is always stable."""
        return self._along(axis)._call("argsort", axis=axis or 0)

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: Any = None) -> None:
        """Sort in place."""
        self[...] = self._call("sort", axis=axis)

    def take(self, indices: Any, axis: int | None = None, out: Any = None) -> Self:
        """`take`, by default from the flattened array."""
        return self._along(axis)._call("take", indices, axis=axis, out=out)

    def repeat(self, repeats: Any, axis: int | None = None) -> Self:
        """`repeat`, with NumPy's signature."""
        return self._call("repeat", repeats, axis=axis)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Self:
        """`clip`, with NumPy's signature."""
        clipped: Self = namespace().elementwise.clip_promoted(self, min, max)
        return deliver(clipped, out)

    def round(self, decimals: int = 0, out: Any = None) -> Self:
        """`round`, to a number of decimal places."""
        scale = 10.0 ** abs(decimals)
        if decimals < 0:
            return deliver(((self / scale).round() * scale).astype(self.dtype), out)
        if decimals and self.dtype.kind in "fc":
            return deliver((self * scale).round() / scale, out)
        return self._call("round", out=out)

    def dot(self, other: Any, out: Any = None) -> Self:
        """NumPy's `dot`."""
        other = namespace().asarray(other, device=self.device)
        if not (self.ndim and other.ndim):
            return self._call("multiply", other, out=out)
        return self._call("tensordot", other, axes=([-1], [-1 - (other.ndim > 1)]), out=out)

    def astype(self, dtype: Any, *, copy: bool = True) -> Self:
        """The values as another dtype."""
        return self._call("astype", dtype, copy=copy)

    def _as(self, dtype: Any) -> Self:
        return self if dtype is None else self.astype(dtype, copy=False)

    def _along(self, axis: int | None) -> Self:
        return self.reshape(-1) if axis is None and self.ndim != 1 else self

    def copy(self) -> Self:
        """A copy, in C order."""
        return self.astype(self.dtype)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return namespace().asarray, (np.asarray(self),)

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def reshape(self, *shape: Any) -> Self:
        """`reshape`, with the lengths one by one or as a tuple."""
        return self._call("reshape", shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> Self:
        """The elements along one axis: a view if they are contiguous, and else a copy."""
        flat = self.reshape(-1)
        return flat if flat._is_contiguous() else flat.copy()

    def flatten(self) -> Self:
        """A copy along one axis."""
        return self.copy().reshape(-1)

    def transpose(self, *axes: Any) -> Self:
        """`permute_dims`, which by default reverses the axes."""
        order = (
            axes[0]
            if len(axes) == 1 and not isinstance(axes[0], (int, np.integer))
            else axes or None
        )
        return self._call("permute_dims", range(self.ndim)[::-1] if order is None else order)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """A view with two axes swapped."""
        order = list(range(self.ndim))
        order[axis1], order[axis2] = order[axis2], order[axis1]
        return self.transpose(order)

    def squeeze(self, axis: Axes = None) -> Self:
        """`squeeze`, by default of all axes of length 1."""
        ones = tuple(index for index, length in enumerate(self.shape) if length == 1)
        return self._call("squeeze", ones if axis is None else axis)

    def tolist(self) -> Any:
        """The values as nested lists of Python's numbers."""
        return self.__array__().tolist()

    def item(self, *index: Any) -> Any:
        """One element as a Python number: the only one, or the one at a flat or a full index."""
        key: Any = index[0] if len(index) == 1 else index
        chosen = self[key or ...] if isinstance(key, tuple) else self.reshape(-1)[key]
        if chosen.size != 1:
            raise ValueError(
                f"an array of shape {self.shape} is not one number; use any(), all() or an index"
            )
        return chosen.__array__().item()

    def _number(self) -> Any:
        if self.shape:
            raise TypeError(
                f"only a 0-d array converts to a number, and this has shape {self.shape}"
            )
        return self.__array__().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"only an array of integers can be an index, not one of {self.dtype}")
        return operator.index(self._number())

    def _summary(self) -> tuple[HostArray, dict[str, Any]]:
        """Enough of the values to print, and NumPy's options that print them as the whole."""
        options = np.get_printoptions()
        if self.size <= options["threshold"]:
            return self.__array__(), {}
        edge, part = options["edgeitems"], self
        for axis, length in enumerate(self.shape):
            if length > 2 * edge + 1:  # one more is kept, which the ellipsis hides
                part = part.take([*range(edge + 1), *range(length - edge, length)], axis)
        return part.__array__(), {"threshold": 0}

    def __repr__(self) -> str:
        if self.released:
            return "<Array released>"
        values, options = self._summary()
        text = np.array2string(values, separator=", ", prefix="Array(", **options)
        shape = f"shape={self.shape}, " if options or (not self.size and self.ndim > 1) else ""
        return f"Array({text}, {shape}dtype={self.dtype})"

    def __str__(self) -> str:
        values, options = self._summary()
        return np.array2string(values, **options) if self.shape else str(values)

    def __format__(self, specification: str) -> str:
        return format(self.__array__(), specification) if specification else str(self)
