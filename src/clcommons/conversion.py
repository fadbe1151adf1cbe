"""Turning host values into a given dtype without changing what they mean."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type DType = np.dtype[Any]

# Booleans, integers, floats and complex numbers each fit the kinds after them.
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_PYTHON_NUMBERS = (int, float)
_PACKERS = {np.dtype(code): struct.Struct(f"={code}").pack for code in "bBhHiIqQfd"}


def _refuse_masked(data: object, what: str) -> None:
    is_nested = isinstance(data, (list, tuple)) and data and np.ndim(data[0])
    for part in data if is_nested else [data]:  # type: ignore[attr-defined]
        if hasattr(part, "_mask") and np.any(part._mask):
            raise TypeError(f"{what} has masked elements; choose their value with .filled()")


def as_array(data: object, what: str) -> Array:
    """`data` as an ndarray of its own dtype, sharing its memory where it has any."""
    if type(data) is not np.ndarray:
        _refuse_masked(data, what)
        if isinstance(data, bytes):
            data = memoryview(data)
        elif hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
            data = np.from_dlpack(data)
    array = np.asarray(data)
    if array.dtype.hasobject or isinstance(data, str):
        raise TypeError(
            f"{what} must hold numbers or records, not Python objects (got {type(data).__name__})"
        )
    return array


def is_native(dtype: DType) -> bool:
    """Unlike `dtype.isnative`, this looks into the arrays that are a record's fields."""
    return dtype.isnative and (dtype.names is None or dtype == dtype.newbyteorder("="))


def leaves(dtype: DType, start: int = 0, name: str = "") -> Iterator[tuple[str, DType, int]]:
    """The name, dtype and offset of each single number in a record, in field order."""
    if dtype.names is not None:
        for field in dtype.names:
            field_type, offset = dtype.fields[field][:2]  # type: ignore[index]
            yield from leaves(field_type, start + offset, field)
    elif dtype.subdtype is not None:
        for index in range(math.prod(dtype.shape)):
            yield from leaves(dtype.base, start + index * dtype.base.itemsize, name)
    else:
        yield name, dtype, start


def convert(data: object, dtype: DType, what: str) -> Array:
    """`data` as a C-contiguous array of `dtype`.

    Floats round to a narrower float. Anything else that would change a value is a `TypeError` or
    an `OverflowError`. Plain numbers fill records field by field, and bytes are taken as they are.
    """
    if type(data) is np.ndarray and data.dtype is dtype and data.flags.c_contiguous:
        return data
    if isinstance(data, (bytes, bytearray)):
        if len(data) % dtype.itemsize:
            raise ValueError(f"{what}: {len(data)} bytes are not a whole number of {dtype} items")
        return np.frombuffer(data, dtype)
    if isinstance(data, (list, tuple, range, int)) and dtype.kind in "iufcV":
        return _convert_python(data, dtype, what)
    array = as_array(data, what)
    if array.dtype != dtype:
        if dtype.names is not None:
            return _to_records(array, dtype, what)
        if array.size:
            return _cast(array, dtype, what)
    return np.asarray(array, dtype, order="C")


def _convert_python(data: object, dtype: DType, what: str) -> Array:
    _refuse_masked(data, what)
    array = np.asarray(data)
    if dtype.kind in "fc":
        if array.dtype.hasobject and all(isinstance(n, (int, float)) for n in array.flat):
            array = array.astype(float)  # integers past 64 bits
    elif array.dtype.kind in "fO":
        # NumPy would round large integers that stand beside floats, or beside negative ones.
        exact = np.array(data, object)
        if dtype.names is not None:
            return _to_records(exact, dtype, what)
        if all(isinstance(number, (int, np.integer)) for number in exact.flat):
            return _narrow(exact, dtype, what)
    return convert(array, dtype, what)


def _narrow(integers: Array, dtype: DType, what: str) -> Array:
    limits = np.iinfo(dtype)
    for extreme in (integers.min(), integers.max()) if integers.size else ():
        if not limits.min <= int(extreme) <= limits.max:
            raise OverflowError(f"{what}: {extreme} is outside {limits.min} to {limits.max}")
    return integers.astype(dtype, order="C")


def _cast(array: Array, dtype: DType, what: str) -> Array:
    source, target = _RANKS.get(array.dtype.kind), _RANKS.get(dtype.kind)
    if source is None or target is None:
        fits = source is target and np.can_cast(array.dtype, dtype)
    else:
        fits = source <= target or (source == 1 and bool(((array == 0) | (array == 1)).all()))
    if not fits:
        raise TypeError(
            f"{what} takes {dtype.name}, and {array.dtype} values do not convert to it without "
            "loss; convert them yourself if that is what you mean"
        )
    if source == target == 1 and not np.can_cast(array.dtype, dtype):
        return _narrow(array, dtype, what)
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype(dtype, order="C")
    except FloatingPointError:
        raise OverflowError(f"{what}: a value is too large for {dtype.name}") from None


def _to_records(array: Array, dtype: DType, what: str) -> Array:
    targets = list(leaves(dtype))
    given, wanted = array.dtype.names, dtype.names or ()
    if given is not None:
        if len(given) != len(wanted):
            raise TypeError(f"{what} takes records of {dtype}, not of {array.dtype}")
        records = np.zeros(array.shape, dtype)
        for source, name in zip(
            wanted if set(given) == set(wanted) else given, wanted, strict=True
        ):
            if array.dtype[source].shape != dtype[name].shape:
                raise TypeError(f"{what}: field {name!r} must have shape {dtype[name].shape}")
            records[name] = convert(array[source], dtype[name].base, f"{what}, field {name!r}")
        return records
    if array.ndim == 1 and array.size != len(targets) and array.size % len(targets) == 0:
        array = array.reshape(-1, len(targets))
    if array.shape[-1:] != (len(targets),):
        raise ValueError(f"{what} takes {len(targets)} numbers a record, not shape {array.shape}")
    records = np.zeros(array.shape[:-1], dtype)
    for index, (name, leaf, offset) in enumerate(targets if records.size else ()):
        column = array[..., index]
        np.ndarray(records.shape, leaf, records, offset, records.strides)[...] = convert(
            column.tolist() if column.dtype.hasobject else column, leaf, f"{what}, field {name!r}"
        )
    return records


def item_bytes(value: object, dtype: DType, what: str) -> bytes:
    """The bytes of `value` as one item of `dtype`."""
    if type(value) in _PYTHON_NUMBERS and (pack := _PACKERS.get(dtype)):
        try:
            return pack(value)
        except (struct.error, OverflowError):
            pass  # what follows says why
    if isinstance(value, np.number) and value.dtype == dtype:
        return value.tobytes()
    if dtype.names is not None and isinstance(value, (tuple, list)):
        value = list(_flattened(value))
    item = convert(value, dtype, what)
    if item.size != 1:
        raise TypeError(f"{what} takes one value, not {item.size}")
    return item.tobytes()


def _flattened(value: object) -> Iterator[object]:
    if isinstance(value, (np.ndarray, np.void)):
        value = value.tolist()
    if isinstance(value, (tuple, list)):
        for part in value:
            yield from _flattened(part)
    else:
        yield value
