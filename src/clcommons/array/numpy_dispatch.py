"""NumPy's ufuncs and functions, called on an array. They run on its device, or raise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clcommons.array import (
    creation,
    data_types,
    elementwise,
    histograms,
    indexing,
    manipulation,
    products,
    searching,
    sets,
    sorting,
    statistical,
    utility,
)
from clcommons.array.array_object import Array, apply, device_of, stored_node
from clcommons.array.creation import asarray
from clcommons.array.methods import deliver
from clcommons.codegen.operations import UFUNCS
from clcommons.objects.handle import state_of

_UFUNCS: dict[Any, Callable[..., Array]] = {
    getattr(np, name): lambda *operands, name=name: apply(name, *operands) for name in UFUNCS
} | {np.matmul: products.matmul, np.vecdot: products.vecdot}
_UFUNCS[np.fabs] = _UFUNCS[np.abs]
_REDUCTIONS: dict[tuple[Any, str], str] = {
    (np.add, "reduce"): "sum", (np.multiply, "reduce"): "prod", (np.maximum, "reduce"): "max",
    (np.minimum, "reduce"): "min", (np.logical_and, "reduce"): "all",
    (np.logical_or, "reduce"): "any", (np.add, "accumulate"): "cumsum",
    (np.multiply, "accumulate"): "cumprod",
}  # fmt: skip


def _unsupported(name: str) -> TypeError:
    return TypeError(
        f"numpy.{name} does not run on the device; numpy.asarray(x) takes the values to the host"
    )


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
    (out,) = named.pop("out", [None])[:1]
    named = {name: value for name, value in named.items() if value is not None or name == "axis"}
    if (ufunc, method) in _REDUCTIONS:
        reduction = getattr(
            asarray(inputs[0], device=device_of(*inputs, out)), _REDUCTIONS[ufunc, method]
        )
        return reduction(**({"axis": 0} | named), out=out)
    if method != "__call__" or ufunc not in _UFUNCS or named.keys() - {"dtype", "where"}:
        name = f"{ufunc.__name__}.{method}".removesuffix(".__call__")
        raise _unsupported(f"{name} with {[*named]}" if named else name)
    device = device_of(*inputs, out)
    if "dtype" in named or not any(type(x) is Array for x in inputs):
        inputs = tuple(asarray(x, dtype=named.get("dtype"), device=device) for x in inputs)
    result = _UFUNCS[ufunc](*inputs)
    if "where" in named and out is not None:
        result = elementwise.where(named["where"], result, out)
    return deliver(result, out)


def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    device = device_of(a, b)
    a, b = (
        x
        if type(x) is Array
        else asarray(x, dtype=device.narrowed(np.asarray(x).dtype), device=device)
        for x in (a, b)
    )
    b = b if b.dtype.kind in "fc" else b.astype(device.float)
    close: Array = (abs(a - b) <= atol + rtol * abs(b)) & elementwise.isfinite(b) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if np.shape(a1) != np.shape(a2):
        return False
    return bool(((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2).all())


def _may_share_memory(a: Any, b: Any) -> bool:
    blocks = [state_of(stored_node(x).buffer) for x in (a, b) if type(x) is Array]
    if len(blocks) == 2:
        return blocks[0] is blocks[1]
    return bool(blocks[0].may_hold(np.asarray(b if type(a) is Array else a)))


def _method(name: str) -> Callable[..., Any]:
    def call(a: Any, *arguments: Any, **named: Any) -> Any:
        return getattr(asarray(a, device=device_of(a, *arguments)), name)(*arguments, **named)

    return call


def _keywords(function: Callable[..., Any], count: int, *names: str) -> Callable[..., Any]:
    """`function`, to which NumPy's arguments after the first `count` go by these names."""

    def call(*arguments: Any, **named: Any) -> Any:
        if len(arguments) > count + len(names):
            raise _unsupported(f"{function.__name__} with {len(arguments)} arguments")
        return function(
            *arguments[:count], **dict(zip(names, arguments[count:], strict=False)), **named
        )

    return call


def _unique(ar: Array) -> Array:
    values = sets.unique_values(ar)
    return values[: int((values == values).sum()) + 1]  # NumPy keeps one NaN


_METHODS = (
    "sum prod min max argmin argmax all any mean var std cumsum cumprod argsort take repeat round "
    "dot copy ravel swapaxes squeeze nonzero astype"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {name: _method(name) for name in _METHODS.split()} | {
    "amin": _method("min"),
    "amax": _method("max"),
    "around": _method("round"),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
    "iscomplexobj": lambda x: x.dtype.kind == "c",
    "isrealobj": lambda x: x.dtype.kind != "c",
    "may_share_memory": _may_share_memory,
    "atleast_1d": lambda a: a if a.ndim else a[None],
    "atleast_2d": lambda a: a[(None,) * (2 - a.ndim)],
    "outer": lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    "isclose": _isclose,
    "allclose": lambda *arguments, **named: bool(_isclose(*arguments, **named).all()),
    "array_equal": _array_equal,
    "unique": _unique,
    "clip": lambda a, a_min=None, a_max=None, out=None: _method("clip")(a, a_min, a_max, out),
    "transpose": lambda a, axes=None: a.transpose(axes),
    "where": lambda condition, *choices: (
        elementwise.where(condition, *choices) if choices else searching.nonzero(condition)
    ),
    "sort": lambda a, axis=-1, kind=None: sorting.sort(
        a.ravel() if axis is None else a, axis=axis or 0
    ),
    "reshape": manipulation.reshape,
    "concatenate": _keywords(manipulation.concat, 1, "axis"),
    "stack": _keywords(manipulation.stack, 1, "axis"),
    "roll": _keywords(manipulation.roll, 2, "axis"),
    "flip": _keywords(manipulation.flip, 1, "axis"),
    "diff": _keywords(utility.diff, 1, "n", "axis", "prepend", "append"),
    "count_nonzero": _keywords(statistical.count_nonzero, 1, "axis"),
    "searchsorted": _keywords(searching.searchsorted, 2, "side", "sorter"),
    "take_along_axis": _keywords(indexing.take_along_axis, 2, "axis"),
    "tensordot": _keywords(products.tensordot, 2, "axes"),
    "tril": _keywords(creation.tril, 1, "k"),
    "triu": _keywords(creation.triu, 1, "k"),
    "full_like": _keywords(creation.full_like, 2, "dtype"),
}
_FUNCTIONS |= {
    f.__name__: _keywords(f, 1, "dtype")
    for f in (creation.empty_like, creation.zeros_like, creation.ones_like)
}
_ALIKE: list[Callable[..., Any]] = [
    creation.meshgrid, data_types.result_type, data_types.can_cast, elementwise.real,
    elementwise.imag, products.matrix_transpose, manipulation.broadcast_arrays,
    manipulation.broadcast_to, manipulation.expand_dims, manipulation.moveaxis, manipulation.tile,
    manipulation.unstack, sets.isin, sets.unique_all, sets.unique_counts, sets.unique_inverse,
    histograms.bincount, histograms.histogram,
    sets.unique_values, statistical.cumulative_sum, statistical.cumulative_prod,
]  # fmt: skip
_FUNCTIONS |= {function.__name__: function for function in _ALIKE}


def call_function(function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    if function.__module__ != "numpy" or function.__name__ not in _FUNCTIONS:
        raise _unsupported(f"{function.__module__}.{function.__name__}".removeprefix("numpy."))
    return _FUNCTIONS[function.__name__](*arguments, **named)
