"""NumPy dtypes with the layout of OpenCL C's types.

Each scalar and vector type is an attribute: `cl.dtypes.uint`, `cl.dtypes.half`,
`cl.dtypes.float4`, `cl.dtypes.char16`. A vector is a record with the fields `x`, `y`, `z`, `w`,
or `s0` to `sf` when it is longer. As in C, a 3-vector takes the room of four.

Examples:
    >>> points = np.zeros(2, cl.dtypes.float3)
    >>> points["y"] = 1
    >>> points.itemsize
    16
"""

from __future__ import annotations

import functools
import re
import zlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from clcommons.conversion import Array, DType, convert

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__all__ = ["c_name", "declaration", "from_bytes", "packed", "struct", "to_bytes"]

SCALARS = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4",
    "long": "i8", "ulong": "u8", "half": "f2", "float": "f4", "double": "f8",
}  # fmt: skip
BUILT_IN = {
    f"{scalar}{lanes if lanes > 1 else ''}": (scalar, lanes)
    for scalar in SCALARS
    for lanes in (1, 2, 3, 4, 8, 16)
}
_SCALAR_NAMES = {code: name for name, code in SCALARS.items()} | {
    "b1": "uchar", "c8": "float2", "c16": "double2",
}  # fmt: skip


@functools.cache
def built_in(name: str) -> DType:
    """The dtype of a scalar or vector type."""
    scalar, lanes = BUILT_IN[name]
    lane = np.dtype(SCALARS[scalar])
    if lanes == 1:
        return lane
    names = "xyzw"[:lanes] if lanes <= 4 else [f"s{index:x}" for index in range(lanes)]
    size = lane.itemsize * (4 if lanes == 3 else lanes)
    return _record(name, [(n, lane, i * lane.itemsize) for i, n in enumerate(names)], size, size)


def __getattr__(name: str) -> DType:
    if name not in BUILT_IN:
        raise AttributeError(f"{name!r} is not an OpenCL C scalar or vector type")
    return built_in(name)


def __dir__() -> list[str]:
    return [*__all__, *BUILT_IN]


def _record(name: str, fields: list[tuple[str, DType, int]], size: int, alignment: int) -> DType:
    names, formats, offsets = zip(*fields, strict=True)
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
    record: DType = np.dtype(layout, metadata={"opencl_name": name, "opencl_alignment": alignment})
    return record


def _alignment(dtype: DType) -> int:
    base = dtype.base
    return int(base.metadata["opencl_alignment"]) if base.names and base.metadata else base.itemsize


def _resolve(given: DTypeLike) -> DType:
    if isinstance(given, str) and given in BUILT_IN:
        return built_in(given)
    dtype = np.dtype(given)
    c_name(dtype.base)
    return dtype


def _identifier(name: str, what: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{what} must be a C identifier, not {name!r}")
    return name


def c_name(dtype: DTypeLike) -> str:
    """The OpenCL C name of a dtype. Booleans are `uchar`, and complex numbers are 2-vectors.

    Args:
        dtype: A scalar or vector type, or what `struct` made.

    Raises:
        TypeError: OpenCL C has no such type.

    Examples:
        >>> cl.dtypes.c_name(np.uint32)
        'uint'
    """
    dtype = np.dtype(dtype)
    name = (dtype.metadata and dtype.metadata.get("opencl_name")) or _SCALAR_NAMES.get(
        dtype.str[1:]
    )
    if name is None or not dtype.isnative:
        raise TypeError(f"{dtype} is not an OpenCL C type; make records with cl.dtypes.struct")
    return str(name)


def struct(
    name: str, fields: Mapping[str, DTypeLike] | Iterable[tuple[Any, ...]], *, packed: bool = False
) -> DType:
    """A record in OpenCL C's layout.

    A field is `(name, type)` or `(name, type, shape)`, and a dict of names to types works too. A
    type is a dtype or an OpenCL C name, so `"float"` has 32 bits.

    Args:
        name: Its name in C.
        fields: A mapping or pairs of names and types. A type is a dtype or an OpenCL C name.
        packed: Leave out all padding.

    Raises:
        ValueError: A name is not a C identifier.
        TypeError: OpenCL C has no type for a field.

    Examples:
        >>> particle = cl.dtypes.struct("particle", [("mass", "float"), ("position", "float3")])
        >>> particle.itemsize, particle.fields["position"][1]
        (32, 16)
    """
    placed, end, widest = [], 0, 1
    for field, given, *shape in fields.items() if isinstance(fields, Mapping) else fields:
        dtype = np.dtype((_resolve(given), shape[0])) if shape else _resolve(given)
        alignment = 1 if packed else _alignment(dtype)
        end += -end % alignment
        placed.append((_identifier(field, "a field's name"), dtype, end))
        end += dtype.itemsize
        widest = max(widest, alignment)
    if not placed:
        raise ValueError("a struct needs at least one field")
    if name in BUILT_IN:
        raise ValueError(f"a struct cannot take the name of the built-in type {name}")
    return _record(_identifier(name, "a struct's name"), placed, end + -end % widest, widest)


def packed(*types: DTypeLike) -> DType:
    """A record without padding whose fields are `f0`, `f1` and so on.

    Args:
        types: The type of each field: a dtype or an OpenCL C name.

    Examples:
        >>> cl.dtypes.packed("char", "float").itemsize
        5
    """
    name = "_".join(["packed", *(c_name(_resolve(given)) for given in types)])
    return struct(name, [(f"f{index}", given) for index, given in enumerate(types)], packed=True)


def declaration(dtype: DTypeLike) -> str:
    """The C text that declares a struct, after the structs in it. It may be repeated safely.

    Args:
        dtype: What `struct` made. For any other type the text is empty.

    Examples:
        >>> print(cl.dtypes.declaration(cl.dtypes.struct("pair", {"key": "uint", "size": "float"})))
        #ifndef CLCOMMONS_DECLARED_pair_...
        #define CLCOMMONS_DECLARED_pair_...
        typedef struct {
            uint key;
            float size;
        } pair;
        #endif
        <BLANKLINE>
    """
    dtype = np.dtype(dtype)
    name = c_name(dtype)
    if name in BUILT_IN:
        return ""
    fields = {field: kind for field, (kind, *_) in (dtype.fields or {}).items()}
    inner = dict.fromkeys(declaration(field.base) for field in fields.values())
    members = "".join(
        f"    {c_name(field.base)} {member}{''.join(f'[{n}]' for n in field.shape)};\n"
        for member, field in fields.items()
    )
    is_packed = _alignment(dtype) < max(map(_alignment, fields.values()))
    text = f"typedef struct {'__attribute__((packed)) ' * is_packed}{{\n{members}}} {name};\n"
    # With the checksum, another struct of the same name is a compile error and is not skipped.
    guard = f"CLCOMMONS_DECLARED_{name}_{zlib.crc32(text.encode()):08x}"
    return f"{''.join(inner)}#ifndef {guard}\n#define {guard}\n{text}#endif\n"


def to_bytes(values: object, dtype: DTypeLike) -> bytes:
    """`values` as the device would hold them. Flat input fills records field by field.

    Args:
        values: Numbers or records.
        dtype: What they convert to, if that keeps their meaning.

    Examples:
        >>> cl.dtypes.to_bytes([1, 2, 3, 4], cl.dtypes.packed("uchar", "ushort")).hex()
        '010200030400'
    """
    return convert(values, _resolve(dtype), "values").tobytes()


def from_bytes(data: bytes | bytearray | memoryview, dtype: DTypeLike) -> Array:
    """A new array of the items that `data` holds.

    Args:
        data: A whole number of items.
        dtype: Their type.
    """
    return convert(bytearray(memoryview(data)), _resolve(dtype), "data")
