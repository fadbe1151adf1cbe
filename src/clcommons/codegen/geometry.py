"""Merging the axes of a loop, so that a kernel computes as few coordinates as it can."""

import functools
import math
from typing import NamedTuple

from clcommons.codegen.expression import Shape

GIVEN = 2
"""In a pattern, a stride that is an argument. Strides of 0 and 1 may be in the code instead."""

_LARGE = 2**31 - 2**24  # leaves room for a last work-group that passes the end
_SHORT = 4
_BLOCK_WIDTHS = range(64, 23, -1)  # the first that divides a row is used, so no block is ragged

type Axis = tuple[int, list[int]]  # a length, and each operand's stride


class Pattern(NamedTuple):
    """What a kernel's code depends on: each operand's stride along each kept or reduced axis."""

    kept: tuple[Shape, ...]
    reduced: tuple[Shape, ...]
    index_type: str


class Geometry(NamedTuple):
    """A loop over `kept` results, each of `reduced` elements.

    Attributes:
        numbers: The arguments: for each axis its length unless it is the first, and given strides.
        kept_run: The length of the last kept axis, if memory is contiguous along that rather than
            along a reduced one. Otherwise 0.
    """

    pattern: Pattern
    numbers: tuple[int, ...]
    kept: int
    reduced: int
    kept_run: int


def _merged(shape: Shape, axes: list[int], strides: list[Shape], idle_step: int = 1) -> list[Axis]:
    """Where no axis is longer than 1, the loop has one turn, and every stride is `idle_step`."""
    merged: list[Axis] = []
    for axis in axes:
        length, steps = shape[axis], [of_operand[axis] for of_operand in strides]
        if length == 1:
            continue
        if merged and merged[-1][1] == [step * length for step in steps]:
            length *= merged.pop()[0]
        merged.append((length, steps))
    return merged or [(1, [idle_step] * len(strides))]


def _in_strip_order(axes: list[Axis]) -> list[Axis]:
    """The order for a CPU, which works in strips along the last axis."""
    *outer, before, (length, steps) = axes
    if length <= _SHORT < before[0]:
        # For a point's coordinates or a pixel's channels, a pass for each is quicker.
        return [(length, steps), *outer, before]
    if any(abs(step) > abs(earlier) > 0 for step, earlier in zip(steps, before[1], strict=True)):
        # A transposed operand has a cache line for each element of a strip. The next strips need
        # the same lines, so all of those come before the next block of columns.
        for width in _BLOCK_WIDTHS:
            if length > width and not length % width:
                blocks = length // width, [step * width for step in steps]
                return [*outer, blocks, before, (width, steps)]
    return axes


@functools.lru_cache(4096)
def geometry(
    shape: Shape, axes: Shape | None, operands: tuple[tuple[Shape, Shape], ...], by_strips: bool
) -> Geometry:
    """The loop over `shape` that reduces `axes`, for operands of these shapes and strides."""
    strides = [
        (0,) * (len(shape) - len(own))
        + tuple(0 if n == 1 else s for n, s in zip(own, steps, strict=True))
        for own, steps in operands
    ]
    # A single element takes the kernel of a whole vector. The one result of a reduction must stay
    # out of its indices, or the compiler cannot see which random numbers share a block.
    kept_axes = [axis for axis in range(len(shape)) if axis not in (axes or ())]
    kept = _merged(shape, kept_axes, strides, idle_step=int(axes is None))
    if by_strips and axes is None and len(kept) > 1:
        kept = _in_strip_order(kept)
    reduced = [] if axes is None else _merged(shape, list(axes), strides)
    patterns, numbers = [], []
    for group in (kept, reduced):
        pattern = []
        for place, (length, steps) in enumerate(group):
            fixed = (0, 1) if place == len(group) - 1 else (0,)
            pattern.append(tuple(step if step in fixed else GIVEN for step in steps))
            numbers += [length] * (place > 0) + [step for step in steps if step not in fixed]
        patterns.append(tuple(pattern))
    counts = [math.prod(length for length, _ in group) for group in (kept, reduced)]
    reach = sum(
        length * max(map(abs, steps), default=0) - max(map(abs, steps), default=0)
        for length, steps in kept + reduced
    )
    index_type = "long" if max(reach, *counts, *map(abs, numbers)) >= _LARGE else "int"
    units = [
        sum(abs(step) == 1 for step in group[-1][1]) if group and group[-1][0] > 1 else 0
        for group in (kept, reduced)
    ]
    kept_run = kept[-1][0] if units[0] > units[1] else 0
    return Geometry(
        Pattern(patterns[0], patterns[1], index_type),
        tuple(numbers),
        counts[0],
        counts[1],
        kept_run,
    )
