"""Cutting a strided transfer into the rectangles that OpenCL's commands take."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from clcommons.memory.layout import Layout

type Pair = tuple[int, int]
type Axis = tuple[int, Pair]  # a length, and its stride on each side
type Part = tuple[bool, tuple[Any, ...]]
"""Whether it is a rectangle, and its arguments. Those of one run are two offsets and its size."""

_MAX_KNOWN, _MAX_KNOWN_PARTS = 256, 8
_known: dict[tuple[Layout, Layout, Pair], list[Part]] = {}
"""Loops repeat their slices, and cutting one takes longer than its command."""


class Rectangle(NamedTuple):
    """Rows of `width` bytes, along up to two `axes`, innermost first. Without any it is one run."""

    width: int
    offsets: Pair
    axes: list[Axis]

    def as_part(self) -> Part:
        """A rectangle's arguments are the origins, the region and the pitches."""
        if not self.axes:
            return False, (*self.offsets, self.width)
        (rows, row_pitches), (slices, slice_pitches) = [*self.axes, (1, (0, 0))][:2]
        origins, pitches = [], []
        for offset, row, plane in zip(self.offsets, row_pitches, slice_pitches, strict=True):
            z, rest = divmod(offset, plane) if plane else (0, offset)
            origins.append((rest % row, rest // row, z))
            pitches += [row, plane]
        return True, (*origins, (self.width, rows, slices), *pitches)


def parts(a: Layout, b: Layout, capacities: Pair) -> list[Part]:
    """Pair each element of `a` with one of `b`, in blocks of these sizes.

    The two have one shape, unless one of them is contiguous.
    """
    if (found := _known.get(key := (a, b, capacities))) is None:
        found = [rectangle.as_part() for rectangle in _cut(_whole(a, b), capacities)]
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        if len(found) <= _MAX_KNOWN_PARTS:
            _known[key] = found
    return found


def _whole(a: Layout, b: Layout) -> Rectangle:
    """All the elements, along as few axes as they can have."""
    if a.contiguous:
        a = Layout(b.shape, b.dtype, a.offset)
    if b.contiguous:
        b = Layout(a.shape, a.dtype, b.offset)
    axes: list[Axis] = [(a.dtype.itemsize, (1, 1))]
    for length, *strides in zip(a.shape[::-1], a.strides[::-1], b.strides[::-1], strict=True):
        inner, steps = axes[-1]
        if strides == [inner * step for step in steps]:
            axes[-1] = (inner * length, steps)
        elif length > 1:
            axes.append((length, (strides[0], strides[1])))
    return Rectangle(axes[0][0], (a.offset, b.offset), axes[1:])


def _cut(whole: Rectangle, capacities: Pair) -> Iterator[Rectangle]:
    width, offsets, axes = whole
    if not axes:
        yield whole
        return
    *inner, (length, strides) = axes
    taken = 0
    if not inner or (len(inner) == 1 and _are_pitches(inner[0], strides)):
        # NVIDIA's driver wants the padding after the last row to lie within the buffer too.
        taken = min(
            length, *((c - o) // s for c, o, s in zip(capacities, offsets, strides, strict=True))
        )
    if taken > 1:
        yield Rectangle(width, offsets, [*inner, (taken, strides)])
    for index in range(taken if taken > 1 else 0, length):
        start = offsets[0] + index * strides[0], offsets[1] + index * strides[1]
        yield from _cut(Rectangle(width, start, inner), capacities)


def _are_pitches(rows: Axis, planes: Pair) -> bool:
    pairs = zip(rows[1], planes, strict=True)
    return all(not plane % row and plane >= rows[0] * row for row, plane in pairs)
