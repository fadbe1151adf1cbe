"""C types as the device compiler lays them out, and which dtypes agree with them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clcommons import dtypes
from clcommons.conversion import DType, leaves

FIRST_MARK, LAST_MARK = -3, -122
"""The members of a record are set to these numbers in turn. A number of one type read as another,
or at another place, is never the one that is due."""


class Element(NamedTuple):
    """A built-in type by its `name`, a record by its `sample`, or without a `size` unknown."""

    name: str = ""
    size: int = 0
    sample: bytes = b""

    @property
    def lanes(self) -> int:
        return dtypes.BUILT_IN[self.name][1]

    @property
    def scalar(self) -> DType:
        return dtypes.built_in(dtypes.BUILT_IN[self.name][0])

    def holds(self, dtype: DType) -> bool:
        """Whether memory of `dtype` reads as the same numbers through a pointer to this type."""
        if not self.size or dtype == np.uint8 or (dtype.kind == "V" and dtype.names is None):
            return True
        if self.name:
            return self._is_made_of(dtype)
        if dtype.names is None and not self.size % dtype.itemsize:
            dtype = np.dtype((dtype, (self.size // dtype.itemsize,)))
        return dtype.itemsize == self.size and self._lies_like(dtype)

    def _is_made_of(self, dtype: DType) -> bool:
        scalar, numbers = self.scalar, list(_numbers(dtype))
        if scalar.itemsize == 1 and dtype.kind in "bS":
            return True
        if any(n[1:] != (scalar, index * scalar.itemsize) for index, n in enumerate(numbers)):
            return False
        if self.lanes == 1 or len(numbers) == 1:
            return dtype.itemsize == len(numbers) * scalar.itemsize
        return dtype.itemsize == self.size and len(numbers) >= self.lanes

    def _lies_like(self, dtype: DType) -> bool:
        numbers = sorted(_numbers(dtype), key=lambda number: number[2])
        if any(a[2] + a[1].itemsize > b[2] for a, b in itertools.pairwise(numbers)):
            return True  # a union, of which the sample shows one member only
        mark = FIRST_MARK + 1
        for name, number, offset in numbers:
            if mark == LAST_MARK or offset + number.itemsize > len(self.sample):
                break
            readable = number if number.kind == "f" else f"i{number.itemsize}"
            value = np.frombuffer(self.sample, readable, 1, offset)[0]
            if value == mark - 1 or (value == 1 and number.itemsize == 1):  # a bool is 1
                mark -= 1
            elif value != mark or mark > FIRST_MARK:  # the lanes of a vector share one mark
                is_padding = name.startswith(("pad", "_")) and not self._has(mark - 1, offset)
                if not is_padding:
                    return False
        return True

    def _has(self, mark: int, offset: int) -> bool:
        """Whether a member of any type starts at `offset` with `mark`."""
        forms = [np.array(mark, code).tobytes() for code in ("i1", "f2", "f4", "f8")]
        return self.sample.startswith(tuple(forms), offset)


def built_in_element(name: str) -> Element:
    return Element(name, dtypes.built_in(name).itemsize)


def _numbers(dtype: DType) -> Iterator[tuple[str, DType, int]]:
    for name, leaf, offset in leaves(dtype):
        if leaf.kind == "c":
            part = np.dtype(f"f{leaf.itemsize // 2}")
            yield from ((name, part, offset), (name, part, offset + part.itemsize))
        elif leaf.kind in "SU":
            unit = np.dtype("i1" if leaf.kind == "S" else "u4")
            yield from ((name, unit, offset + at) for at in range(0, leaf.itemsize, unit.itemsize))
        elif leaf.kind in "mM":
            yield name, np.dtype(np.int64), offset
        elif leaf.kind != "V":
            yield name, leaf, offset
