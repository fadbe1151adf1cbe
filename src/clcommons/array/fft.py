"""The standard's `fft` extension, at any length and along any axes.

On a GPU with the `[fft]` extra the transforms are VkFFT's, and otherwise NumPy's on the host. `n`
and `s` crop the input or pad it with zeros. `norm` names the direction that divides by the length,
or is `"ortho"`.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from clcommons.array import host, vkfft
from clcommons.array.array_object import Array, is_contiguous, new_stored, node_of, stored_node
from clcommons.array.creation import arange, asarray, zeros
from clcommons.array.elementwise import conj, where
from clcommons.array.manipulation import moveaxis, roll
from clcommons.array.shapes import Shape, normalize_axis_tuple, reduced_axes
from clcommons.codegen.expression import stored

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfftn", "rfft", "rfftfreq", "rfftn",
]  # fmt: skip

type Numbers = Sequence[int] | None

_OPPOSITE = {"backward": "forward", None: "forward", "forward": "backward", "ortho": "ortho"}
_MOST_FOR_VKFFT = 2**31 - 1  # elements, which pyvkfft counts in an int
_MOST_AXES_FOR_VKFFT = 8


def _lengths(x: Array, s: Numbers, axes: Numbers, is_half: bool) -> dict[int, int]:
    """The length of the transform along each axis. `is_half` if `x` is half of a spectrum."""
    axes = range(-len(s), 0) if axes is None and s is not None else axes
    chosen = normalize_axis_tuple(tuple(range(x.ndim) if axes is None else axes), x.ndim)
    if s is not None and len(s) != len(chosen):
        raise ValueError(f"s and axes have different lengths: {tuple(s)} and {chosen}")
    lengths = {axis: x.shape[axis] for axis in chosen}
    if s is not None:
        lengths |= {axis: operator.index(n) for axis, n in zip(chosen, s, strict=True) if n != -1}
    elif is_half and chosen:
        lengths[chosen[-1]] = 2 * (x.shape[chosen[-1]] - 1)
    if min(lengths.values(), default=1) < 1:
        raise ValueError(f"invalid number of FFT data points ({min(lengths.values())}) specified")
    return lengths


def _shape(x: Array, lengths: dict[int, int]) -> Shape:
    return tuple(map(lengths.get, range(x.ndim), x.shape))


def _halved(lengths: dict[int, int]) -> dict[int, int]:
    last = next(reversed(lengths))
    return lengths | {last: lengths[last] // 2 + 1}


def _resized(x: Array, shape: Shape) -> Array:
    if shape == x.shape:
        return x
    kept = tuple(slice(min(pair)) for pair in zip(shape, x.shape, strict=True))
    resized = zeros(shape, dtype=x.dtype, device=x.device)
    resized[kept] = x[kept]
    return resized


def _by_vkfft(x: Array, out: Array, axes: Shape, is_inverse: bool, divides: bool) -> Array:
    """Fill `out`. A real transform must be along the last axis. VkFFT takes no axis of length 1."""
    whole = out if out.dtype.kind == "f" else x
    long = [axis for axis, length in enumerate(whole.shape) if length > 1]
    if not (places := tuple(place for place, axis in enumerate(long) if axis in axes)):
        return x.copy()
    node = stored_node(x)
    node = node if is_contiguous(node) and not node.offset else stored_node(x.copy())
    source, target = (
        stored(n.buffer, n.dtype, tuple([n.shape[axis] for axis in long]))
        for n in (node, node_of(out))
    )
    evaluator, queue = out.device.evaluator, out.device.evaluator.queue
    plan = vkfft.plan_for(evaluator, queue, target if whole is out else source, places, divides)
    plan.run(source, target, is_inverse, queue)
    evaluator.wait_for_host_memory([source])
    return out


def _on_device(
    x: Array, dtype: Any, shape: Shape, axes: Shape, is_inverse: bool, divides: bool
) -> Array:
    """The transform of `x`, with this dtype and shape."""
    last = axes[-1]
    if x.dtype != dtype and last != x.ndim - 1:
        order = [*range(last), *range(last + 1, x.ndim), last]
        moved = tuple(shape[axis] for axis in order), tuple(map(order.index, axes))
        return moveaxis(
            _on_device(moveaxis(x, last, -1), dtype, *moved, is_inverse, divides), -1, last
        )
    if dtype.kind == "f":
        # NumPy ignores the imaginary parts that a real signal's spectrum cannot have.
        x = _by_vkfft(x, new_stored(x.device, x.shape, x.dtype), axes[:-1], True, divides)
        x.imag[..., :: x.shape[-1] - 1 + shape[-1] % 2] = 0
        axes = (last,)
    return _by_vkfft(x, new_stored(x.device, shape, dtype), axes, is_inverse, divides)


def _transform(name: str, x: Array, s: Numbers, axes: Numbers, norm: str) -> Array:
    """NumPy's n-dimensional transform `name`."""
    if norm not in _OPPOSITE:
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    x, is_inverse = asarray(x), name.startswith("i")
    if name == "rfftn" and x.dtype.kind == "c":
        raise TypeError(f"a real transform takes real numbers, not {x.dtype}")
    inexact = x.dtype if x.dtype.kind in "fc" else x.device.float
    spectrum = np.promote_types(inexact, np.complex64)
    signal = np.finfo(spectrum).dtype if "r" in name else spectrum
    if not (lengths := _lengths(x, s, axes, name == "irfftn")):
        return x.astype(spectrum)
    sides = [(signal, lengths), (spectrum, _halved(lengths) if "r" in name else lengths)]
    (given, before), (dtype, after) = sides[::-1] if is_inverse else sides
    x, shape = _resized(x.astype(given, copy=False), _shape(x, before)), _shape(x, after)
    if (
        host.is_host(x.device)
        or not 0 < max(x.size, math.prod(shape)) <= _MOST_FOR_VKFFT
        or x.ndim > _MOST_AXES_FOR_VKFFT
        or (given != dtype and [*lengths.values()][-1] < 3)
        or not vkfft.library()
    ):
        options = {"s": [*lengths.values()], "axes": [*lengths], "norm": norm}
        function = functools.partial(getattr(np.fft, name), **options)
        return host.call_into(new_stored(x.device, shape, dtype), function, x)
    divides = is_inverse and _OPPOSITE[norm] == "forward"
    result = _on_device(x, dtype, shape, tuple(lengths), is_inverse, divides)
    count = math.prod(lengths.values())
    if norm == "ortho" or (norm == "forward" and not is_inverse):
        result *= count**-0.5 if norm == "ortho" else 1 / count
    return result


def _along_one(name: str, x: Array, n: int | None, axis: int, norm: str) -> Array:
    if n is not None and n < 1:
        raise ValueError(f"invalid number of FFT data points ({n}) specified")
    return _transform(name, x, None if n is None else [n], [axis], norm)


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The discrete Fourier transform along an axis."""
    return _along_one("fftn", x, n, axis, norm)


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The inverse of `fft`."""
    return _along_one("ifftn", x, n, axis, norm)


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """`fft` of real numbers, without the negative frequencies."""
    return _along_one("rfftn", x, n, axis, norm)


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The inverse of `rfft`. `n` is the result's length, and even by default."""
    return _along_one("irfftn", x, n, axis, norm)


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The real spectrum of a Hermitian signal, from its first half."""
    return irfft(conj(x), n=n, axis=axis, norm=_OPPOSITE.get(norm, norm))


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Array:
    """The inverse of `hfft`."""
    return conj(rfft(x, n=n, axis=axis, norm=_OPPOSITE.get(norm, norm)))


def fftn(x: Array, /, *, s: Numbers = None, axes: Numbers = None, norm: str = "backward") -> Array:
    """The discrete Fourier transform along several axes."""
    return _transform("fftn", x, s, axes, norm)


def ifftn(x: Array, /, *, s: Numbers = None, axes: Numbers = None, norm: str = "backward") -> Array:
    """The inverse of `fftn`."""
    return _transform("ifftn", x, s, axes, norm)


def rfftn(x: Array, /, *, s: Numbers = None, axes: Numbers = None, norm: str = "backward") -> Array:
    """`fftn` of real numbers, without the last axis's negative frequencies."""
    return _transform("rfftn", x, s, axes, norm)


def irfftn(
    x: Array, /, *, s: Numbers = None, axes: Numbers = None, norm: str = "backward"
) -> Array:
    """The inverse of `rfftn`."""
    return _transform("irfftn", x, s, axes, norm)


def _frequencies(steps: Array, n: int, d: float, dtype: Any) -> Array:
    return asarray(steps * (1 / (n * float(d))), dtype=dtype)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
    steps = arange(operator.index(n), device=device)
    return _frequencies(where(steps < (n + 1) // 2, steps, steps - n), n, d, dtype)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(arange(operator.index(n) // 2 + 1, device=device), n, d, dtype)


def _shifted(x: Array, axes: Any, sign: int) -> Array:
    chosen = reduced_axes(axes, (x := asarray(x)).ndim)
    return roll(x, tuple(sign * (x.shape[axis] // 2) for axis in chosen), axis=chosen)


def fftshift(x: Array, /, *, axes: int | Numbers = None) -> Array:
    """A spectrum with the frequency zero at its centre."""
    return _shifted(x, axes, 1)


def ifftshift(x: Array, /, *, axes: int | Numbers = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
