"""The methods that NumPy's users expect of an array, as calls of the standard's functions."""

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from clcommons.array.device import ArrayDevice
from clcommons.array.shapes import Axes, Shape
from clcommons.conversion import Array as HostArray
from clcommons.conversion import DType


def namespace() -> Any:
    """The standard's functions, most of which are built on `Array`."""
    return sys.modules[__package__]


def deliver(result: Any, out: Any) -> Any:
    """`result`, or `out` with its values."""
    if out is None:
        return result
    if isinstance(out, NumPyMethods):
        return out._update(result.to_device(out.device))
    np.copyto(out, result.__array__())
    return out


def _method(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under the name that `help` and the errors of a wrong call are to show."""
    function.__name__, function.__qualname__ = name, f"Array.{name}"
    function.__doc__ = f"`{name}`, with NumPy's signature."
    return function


def _function(name: str) -> Callable[..., Any]:
    """A method that is the function of that name, which takes just the array."""

    def method(self: "NumPyMethods") -> Any:
        return getattr(namespace(), name)(self)

    return _method(name, method)


def _reduction(name: str, takes_dtype: bool = False) -> Callable[..., Any]:
    """A method with NumPy's signature."""

    def with_dtype(
        self: "NumPyMethods",
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
    ) -> Any:
        return deliver(
            getattr(namespace(), name)(self, axis=axis, dtype=dtype, keepdims=keepdims), out
        )

    def without(
        self: "NumPyMethods", axis: Axes = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        return deliver(getattr(namespace(), name)(self, axis=axis, keepdims=keepdims), out)

    return _method(name, with_dtype if takes_dtype else without)


def _spread(name: str) -> Callable[..., Any]:
    """`var` or `std` as a method with NumPy's signature."""

    def method(
        self: "NumPyMethods",
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Any:
        function = getattr(namespace(), name)
        return deliver(
            function(self._as(dtype), axis=axis, correction=ddof, keepdims=keepdims), out
        )

    return _method(name, method)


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
        def __mul__(self, other: Any, /) -> Any: ...
        def __truediv__(self, other: Any, /) -> Any: ...
        def _update(self, result: Any) -> Self: ...
        def _is_contiguous(self) -> bool: ...

    @property
    def T(self) -> Self:
        """A view with the axes reversed."""
        return self.transpose()

    mT = property(_function("matrix_transpose"), doc="A view with the last two axes swapped.")
    real = property(_function("real"), doc="A view of the real parts.")
    imag = property(_function("imag"), doc="A view of the imaginary parts.")

    sum, prod = _reduction("sum", True), _reduction("prod", True)
    min, max = _reduction("min"), _reduction("max")
    argmin, argmax = _reduction("argmin"), _reduction("argmax")
    all, any = _reduction("all"), _reduction("any")
    conj = conjugate = _function("conj")
    nonzero = _function("nonzero")

    def mean(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        """`mean`, with NumPy's signature."""
        mean = namespace().mean(self._as(dtype), axis=axis, keepdims=keepdims)
        return deliver(mean._as(dtype), out)

    var, std = _spread("var"), _spread("std")

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        """`cumulative_sum`, by default of the flattened array."""
        return deliver(namespace().cumulative_sum(self._along(axis), axis=axis, dtype=dtype), out)

    def cumprod(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        """`cumulative_prod`, by default of the flattened array."""
        return deliver(namespace().cumulative_prod(self._along(axis), axis=axis, dtype=dtype), out)

    def argsort(self, axis: int | None = -1, kind: str | None = None, *, stable: Any = None) -> Any:
        """`argsort`, which is always stable."""
        return namespace().argsort(self._along(axis), axis=axis or 0)

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: Any = None) -> None:
        """Sort in place."""
        self[...] = namespace().sort(self, axis=axis)

    def take(self, indices: Any, axis: int | None = None, out: Any = None) -> Any:
        """`take`, by default from the flattened array."""
        return deliver(namespace().take(self._along(axis), indices, axis=axis), out)

    def repeat(self, repeats: Any, axis: int | None = None) -> Any:
        """`repeat`, with NumPy's signature."""
        return namespace().repeat(self, repeats, axis=axis)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """`clip`, with NumPy's signature."""
        return deliver(namespace().elementwise.clip_promoted(self, min, max), out)

    def round(self, decimals: int = 0, out: Any = None) -> Any:
        """`round`, to a number of decimal places."""
        scale, xp = 10.0 ** abs(decimals), namespace()
        if decimals < 0:
            return deliver((xp.round(self / scale) * scale).astype(self.dtype), out)
        is_scaled = decimals and self.dtype.kind in "fc"
        return deliver(xp.round(self * scale) / scale if is_scaled else xp.round(self), out)

    def dot(self, other: Any, out: Any = None) -> Any:
        """NumPy's `dot`."""
        other = namespace().asarray(other, device=self.device)
        if not (self.ndim and other.ndim):
            return deliver(self * other, out)
        return deliver(
            namespace().tensordot(self, other, axes=([-1], [-1 - (other.ndim > 1)])), out
        )

    def astype(self, dtype: Any, *, copy: bool = True) -> Self:
        """The values as another dtype."""
        converted: Self = namespace().astype(self, dtype, copy=copy)
        return converted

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
        reshaped: Self = namespace().reshape(self, shape[0] if len(shape) == 1 else shape)
        return reshaped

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
            if len(axes) == 1 and not isinstance(axes[0], int | np.integer)
            else axes or None
        )
        view: Self = namespace().permute_dims(
            self, range(self.ndim)[::-1] if order is None else order
        )
        return view

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """A view with two axes swapped."""
        order = list(range(self.ndim))
        order[axis1], order[axis2] = order[axis2], order[axis1]
        return self.transpose(order)

    def squeeze(self, axis: Axes = None) -> Any:
        """`squeeze`, by default of all axes of length 1."""
        ones = tuple(index for index, length in enumerate(self.shape) if length == 1)
        return namespace().squeeze(self, ones if axis is None else axis)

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
