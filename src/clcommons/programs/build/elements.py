"""C types as the device compiler lays them out, and which dtypes agree with them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clcommons import dtypes
from clcommons.conversion import Array, DType

_BITS = {code: 1 << place for place, code in enumerate(dtypes.SCALARS.values())}
_ANYTHING = (1 << len(_BITS)) - 1


class Element(NamedTuple):
    """A built-in type, a struct, a union or an array. Without a `size`, nothing is known of it.

    Attributes:
        name: The name of a built-in type.
        members: The name, the offset and the type of each member. An array has one, without a name.
        has_either_sign: It is an enum, a boolean, a pointer or text, whose sign means nothing.
    """

    name: str = ""
    size: int = 0
    members: "tuple[tuple[str, int, Element], ...]" = ()
    has_either_sign: bool = False

    @property
    def lanes(self) -> int:
        return dtypes.BUILT_IN[self.name][1]

    @property
    def scalar(self) -> DType:
        return dtypes.built_in(dtypes.BUILT_IN[self.name][0])

    @property
    def item(self) -> "Element":
        """What an array is made of, through all its dimensions, or else this type itself."""
        return self.members[0][2].item if self.members and not self.members[0][0] else self

    @property
    def alignment(self) -> int:
        """What its widest number would need, were it not packed."""
        return max((m.alignment for *_, m in self.members), default=self.size if self.name else 1)

    @property
    def is_packed(self) -> bool:
        is_off = any(m.is_packed or offset % m.alignment for _, offset, m in self.members)
        return bool(is_off or self.size % self.alignment)

    def mismatch(self, dtype: DType) -> str | None:
        """Why memory of `dtype` would not read as the same numbers through this type, if so."""
        given = _element_of(dtype)
        if not (self.name or self.members) or not (given.name or given.members):
            is_sized = not self.size or dtype.names is None or dtype.itemsize == self.size
            return None if is_sized else f"its items have {dtype.itemsize} bytes"
        if self.name:
            return None if self._is_made_of(given) else "its numbers are of another type"
        wanted = self.item if dtype.names is not None and self.item.size == given.size else self
        is_plain = dtype.names is None or (given.size < self.size and self.item.name != "")
        if is_plain and not wanted.size % given.size:
            given = Element("", wanted.size, (("", 0, given),))
        if given.size != wanted.size:
            return f"its items have {dtype.itemsize} bytes"
        return _misplaced(wanted, given, "") or _mistyped(wanted, given, "", True, is_plain)

    def _is_made_of(self, given: "Element") -> bool:
        """Whether `given` is nothing but numbers of this type's lanes, side by side."""
        numbers, width = list(_numbers(given, np.zeros(1, np.intp), "")), self.scalar.itemsize
        offsets = np.sort(np.concatenate([number.offsets for number in numbers]))
        wanted = _bits_of(self)
        if not all(number.bits & wanted and number.size == width for number in numbers):
            return False
        if not np.array_equal(offsets, np.arange(len(offsets)) * width):
            return False
        if self.lanes == 1 or len(offsets) == 1:
            return given.size == len(offsets) * width
        return given.size == self.size and len(offsets) >= self.lanes


def built_in_element(name: str, has_either_sign: bool = False) -> Element:
    return Element(name, dtypes.built_in(name).itemsize, (), has_either_sign)


def _element_of(dtype: DType) -> Element:
    size = dtype.itemsize
    if dtype.fields is not None:
        fields = [(name, *dtype.fields[name][:2]) for name in dtype.names or ()]
        members = [
            (name, offset, _element_of(kind)) for name, kind, offset in fields if kind.itemsize
        ]
        return Element("", size, tuple(members))
    if dtype.subdtype is not None:
        item = _element_of(dtype.base)
    elif dtype.kind == "c" and size <= 16:
        item = _element_of(np.dtype(f"f{size // 2}"))
    elif dtype.kind in "bSU":
        item = built_in_element("uint" if dtype.kind == "U" else "char", True)
    elif dtype.kind == "V":
        return Element("", size)
    elif size <= 8:
        return built_in_element("long" if dtype.kind in "mM" else dtypes.c_name(dtype))
    else:
        raise TypeError(f"OpenCL C has no type like {dtype}")
    return item if item.size == size else Element("", size, (("", 0, item),))


class _Number(NamedTuple):
    """One scalar member, with all the places at which the arrays around it repeat it."""

    path: str
    type: str
    size: int
    bits: int  # the scalar types that agree with it
    offsets: Array
    is_optional: bool  # one member of a union, or the unused fourth lane of a 3-vector


def _bits_of(element: Element) -> int:
    code = element.scalar.str[1:]
    return _BITS["i" + code[1]] | _BITS["u" + code[1]] if element.has_either_sign else _BITS[code]


def _numbers(
    element: Element, offsets: Array, path: str, is_optional: bool = False
) -> Iterator[_Number]:
    if element.name:
        width, bits = element.scalar.itemsize, _bits_of(element)
        lanes = (offsets[:, None] + np.arange(element.lanes) * width).ravel()
        yield _Number(path, element.name, width, bits, lanes, is_optional)
        if element.lanes == 3:
            yield _Number(f"{path}._", element.name, width, bits, offsets + 3 * width, True)
    elif not element.members:
        yield _Number(path, "unknown", element.size, _ANYTHING, offsets, is_optional)
    for name, offset, member in element.members:
        if not name:
            starts = np.arange(0, element.size, member.size)
            yield from _numbers(member, (offsets[:, None] + starts).ravel(), path, is_optional)
            continue
        is_in_union = any(
            other != name and start < offset + member.size and offset < start + sibling.size
            for other, start, sibling in element.members
        )
        yield from _numbers(member, offsets + offset, f"{path}.{name}", is_optional or is_in_union)


def _is_padding(number: _Number) -> bool:
    return number.path.rpartition(".")[2].startswith(("pad", "_"))


def _misplaced(wanted: Element, given: Element, path: str) -> str | None:
    """Compare the fields that have a member's name with that member."""
    members = wanted.item.members
    for name, offset, field in given.item.members:
        namesakes = [member for member in members if member[0] == name]
        for _, start, member in namesakes or [m for m in members if m[1] == offset][:1]:
            if start != offset and not name.startswith(("pad", "_")):
                return f"`{path}{name}` is at byte {start}, and the field of that name at {offset}"
            found = _misplaced(member, field, f"{path}{name}.")
            # The members of a union share their bytes, so only a name tells which one is meant.
            if (
                not found
                and namesakes
                and field.size <= member.size
                and not name.startswith(("pad", "_"))
            ):
                found = _mistyped(member, field, f".{path}{name}", False, False)
            if found:
                return found
    return None


def _mistyped(
    wanted: Element, given: Element, path: str, is_whole: bool, is_plain: bool
) -> str | None:
    """Compare each number with the member at its place. `is_whole` if none may be left out."""
    members = list(_numbers(wanted, np.zeros(1, np.intp), path))
    accepted = np.zeros(wanted.size, np.uint16)  # the types that may start at each byte
    used, filled, spare = np.zeros((3, wanted.size), bool)
    for member in members:
        places = member.offsets[:, None] + np.arange(member.size)
        if not (is_plain and member.path.endswith("._")):
            accepted[member.offsets] |= member.bits
        is_free = member.bits == _ANYTHING or (
            _is_padding(member) and not member.path.endswith("._")
        )
        (spare if is_free else used)[places] = True
    for number in _numbers(given, np.zeros(1, np.intp), path):
        places = number.offsets[:, None] + np.arange(number.size)
        filled[places] = True
        is_right = (accepted[number.offsets] & number.bits != 0) | spare[places].all(1)
        if _is_padding(number):
            is_right |= ~used[places].any(1)
        if number.bits != _ANYTHING and not is_right.all():
            byte = number.offsets[~is_right][0]
            there = [
                m for m in members if ((m.offsets <= byte) & (byte < m.offsets + m.size)).any()
            ]
            real = [f"`{m.type} {m.path[1:]}`" for m in there if not m.path.endswith("._")]
            expected = " or ".join(real) or "padding"
            return f"it has a {number.type} at byte {byte}, where the kernel has {expected}"
    for member in members if is_whole else ():
        if not (member.is_optional or _is_padding(member) or filled[member.offsets].all()):
            return f"it has no field for `{member.type} {member.path[1:]}`"
    return None
