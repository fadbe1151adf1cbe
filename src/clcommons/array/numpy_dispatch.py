"""NumPy's ufuncs and functions, called on an array. They run on its device, or raise."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from clcommons.array import (
    creation,
    data_types,
    elementwise,
    fft,
    histograms,
    host,
    indexing,
    linalg,
    manipulation,
    products,
    searching,
    sets,
    sorting,
    statistical,
    utility,
)
from clcommons.array.array_object import Array, apply, as_operand, device_of, stored_node
from clcommons.array.creation import asarray, asarrays
from clcommons.array.methods import deliver
from clcommons.array.promotion import NUMBER_TYPES
from clcommons.array.shapes import reduced_axes
from clcommons.codegen.operations import UFUNCS
from clcommons.objects.handle import state_of

_UFUNCS: dict[Any, Callable[..., Array]] = {
    getattr(np, name): lambda *operands, name=name: apply(name, *operands) for name in UFUNCS
} | {np.matmul: products.matmul, np.vecdot: products.vecdot}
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
    operands = [as_operand(x, device) for x in inputs]
    if "dtype" in named or Array not in map(type, operands):
        # `dtype` is the result's, and NumPy knows which inputs lead to that.
        kinds: list[Any] = [
            x.dtype if type(x) is Array else NUMBER_TYPES[type(x)] for x in operands
        ]
        wanted = device.checked(named["dtype"]) if "dtype" in named else None
        dtypes = ufunc.resolve_dtypes((*kinds, None), signature=(*[None] * len(kinds), wanted))
        operands = [
            asarray(x, dtype=device.narrowed(dtype), device=device)
            for x, dtype in zip(operands, dtypes, strict=False)
        ]
    result = _UFUNCS[ufunc](*operands)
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


def _keywords(
    function: Callable[..., Any], count: int, *names: str, **defaults: Any
) -> Callable[..., Any]:
    """`function`, to which NumPy's arguments after the first `count` go by these names."""
    with_defaults = functools.partial(function, **defaults)

    def call(*arguments: Any, **named: Any) -> Any:
        if len(arguments) > count + len(names):
            raise _unsupported(f"{function.__name__} with {len(arguments)} arguments")
        given = dict(zip(names, arguments[count:], strict=False))
        return with_defaults(*arguments[:count], **given, **named)

    return call


def _unique(
    ar: Array, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    wanted = return_index, return_inverse, return_counts
    values, *others = sets.unique_all(ar) if any(wanted) else [sets.unique_values(ar)]
    count = int((values == values).sum()) + 1  # NumPy keeps one NaN
    if not others:
        return values[:count]
    indices, inverse, counts = others
    counts[count - 1 : count] = counts[count - 1 :].sum()
    results = indices[:count], inverse.clip(None, count - 1), counts[:count]
    return values[:count], *itertools.compress(results, wanted)


def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    return _method("clip")(a, min if a_min is None else a_min, max if a_max is None else a_max, out)


def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = reduced_axes(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"a norm of order {ord!r} is along one axis or two, not {len(axes)}")
    norm = linalg.matrix_norm(manipulation.moveaxis(x, axis or axes, (-2, -1)), ord=ord)
    return manipulation.expand_dims(norm, axes) if keepdims else norm


def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return linalg.diagonal(manipulation.moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None
) -> Array:
    if np.ndim(start) or np.ndim(stop):
        raise _unsupported("linspace between arrays")
    device = device_of(start, stop)
    if dtype is None:
        dtype = device.narrowed(
            np.result_type(*[getattr(x, "dtype", x) for x in (start, stop)], 0.0)
        )
    return creation.linspace(start, stop, num, dtype=dtype, device=device, endpoint=endpoint)


def _host_value(option: Any) -> Any:
    return np.asarray(option) if type(option) is Array else option


def _on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Array, *arguments: Any, **named: Any) -> Any:
        """An option may be an array too, such as a tolerance that was computed from `a`."""
        options = [*map(_host_value, arguments)]
        named = {name: _host_value(value) for name, value in named.items()}
        return host.call(lambda values: function(values, *options, **named), a)

    return call


def _transform(function: Callable[..., Array], **defaults: Any) -> Callable[..., Any]:
    names = ("s", "axes", "norm") if function.__name__.endswith("n") else ("n", "axis", "norm")
    return _keywords(function, 1, *names, **defaults)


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
    "cross": _keywords(linalg.cross, 2),
    "diag": lambda v, k=0: _diagonal(v, k) if v.ndim == 2 else creation.diag(v, k),
    "diagonal": _diagonal,
    "trace": lambda a, offset=0, axis1=0, axis2=1, dtype=None, out=None: _diagonal(
        a, offset, axis1, axis2
    ).sum(-1, dtype, out),
    "linspace": _linspace,
    "isclose": _isclose,
    "allclose": lambda *arguments, **named: bool(_isclose(*arguments, **named).all()),
    "array_equal": _array_equal,
    "unique": _unique,
    "clip": _clip,
    "flatnonzero": searching.flat_nonzero,
    "ptp": lambda a, axis=None: a.max(axis) - a.min(axis),
    "vstack": lambda tup: manipulation.concat([np.atleast_2d(x) for x in tup]),
    "hstack": lambda tup: manipulation.concat(
        [np.atleast_1d(x) for x in tup], axis=int(np.ndim(tup[0]) > 1)
    ),
    "transpose": lambda a, axes=None: a.transpose(axes),
    "where": lambda condition, *choices: (
        elementwise.where(condition, *choices) if choices else searching.nonzero(condition)
    ),
    "sort": lambda a, axis=-1, kind=None, *, stable=None: sorting.sort(
        a.reshape(-1) if axis is None else a, axis=axis or 0
    ),
    "reshape": manipulation.reshape,
    "concatenate": _keywords(manipulation.concat, 1, "axis"),
    "stack": _keywords(manipulation.stack, 1, "axis"),
    "roll": _keywords(manipulation.roll, 2, "axis"),
    "flip": _keywords(manipulation.flip, 1, "axis"),
    "diff": _keywords(utility.diff, 1, "n", "axis", "prepend", "append"),
    "count_nonzero": _keywords(statistical.count_nonzero, 1, "axis"),
    # To these two, NumPy gives a Python number its own dtype, where the standard gives the array's.
    "searchsorted": lambda a, v, side="left", sorter=None: searching.searchsorted(
        *asarrays(a, v), side=side, sorter=sorter
    ),
    "isin": lambda element, test_elements, assume_unique=False, invert=False: sets.isin(
        *asarrays(element, test_elements), invert=invert
    ),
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
    manipulation.unstack, sets.unique_all, sets.unique_counts, sets.unique_inverse,
    histograms.bincount, histograms.histogram,
    sets.unique_values, statistical.cumulative_sum, statistical.cumulative_prod,
]  # fmt: skip
_FUNCTIONS |= {function.__name__: function for function in _ALIKE}
for _name in ("fft", "ifft", "rfft", "irfft"):
    _FUNCTIONS[f"fft.{_name}"] = _transform(getattr(fft, _name))
    _FUNCTIONS[f"fft.{_name}n"] = _transform(getattr(fft, f"{_name}n"))
    _FUNCTIONS[f"fft.{_name}2"] = _transform(getattr(fft, f"{_name}n"), axes=(-2, -1))
_FUNCTIONS |= {f"fft.{f.__name__}": _transform(f) for f in (fft.hfft, fft.ihfft)}
_FUNCTIONS |= {f"fft.{f.__name__}": _keywords(f, 1, "axes") for f in (fft.fftshift, fft.ifftshift)}
_FUNCTIONS |= {f"linalg.{name}": getattr(linalg, name) for name in linalg.__all__}
_FUNCTIONS["linalg.norm"] = _norm
# These run on the host in any case, and have more options or other defaults than in the standard.
for _name in ("eig", "eigh", "eigvals", "eigvalsh", "matrix_rank", "pinv", "qr", "svd"):
    _FUNCTIONS[f"linalg.{_name}"] = _on_host(getattr(np.linalg, _name))


def call_function(function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if name not in _FUNCTIONS:
        raise _unsupported(name)
    return _FUNCTIONS[name](*arguments, **named)
