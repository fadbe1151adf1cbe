"""Times contenders in turns, and checks the work of every turn.

Each turn has a number that no other turn has. The number goes into the contender's input before the
clock starts, and must show in its output after the clock stops. What an earlier turn or another
contender left in memory therefore cannot pass for a result.
"""

import gc
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import clcommons as cl

NUMBERS = itertools.count(1)


class Contender(NamedTuple):
    """One library's way to do some work. Arrays may be NumPy's, CuPy's, PyOpenCL's or our buffers.

    Attributes:
        work: What is timed. It takes the turn's number, and waits until the device has finished.
        source: An array whose last element is set to the number before the turn.
        output: The array that holds the result, or a function that gets the result from what
            `work` returns. By default it is what `work` returns.
    """

    work: Callable[[int], Any]
    source: Any = None
    output: Any = None


def repeated(count, operation, finish=lambda: None):
    """Work that does `operation()` `count` times, finishes, and returns the last result."""

    def work(_number):
        for _ in range(count - 1):
            operation()
        result = operation()
        finish()
        return result

    return work


def set_last(array, number):
    value = np.array([number], array.dtype)
    if isinstance(array, np.ndarray):
        array[-1:] = value
    elif isinstance(array, cl.Buffer):
        array[-1:].write(value)
        cl.current_queue().finish()  # so that none of the write is left for the timed part
    else:
        array[-1:].set(value)


def on_host(array):
    if isinstance(array, cl.Buffer):
        return array.read()
    return array.get() if hasattr(array, "get") else np.asarray(array)


class Expected(NamedTuple):
    """What a turn must give.

    Attributes:
        value: A function of the turn's number. It gives the result, or one element of an array.
        index: Which element that is.
        array: What all the other elements must be, or a function of the number that gives it. Only
            a contender's first turn is compared with it, since that takes longer than the work.
    """

    value: Callable[[int], Any] = lambda number: number
    index: int = -1
    array: np.ndarray | Callable[[int], Any] | None = None

    def check(self, name, result, number, is_first):
        found = result
        if getattr(result, "shape", ()):
            index = self.index % len(result)
            found = on_host(result[index : index + 1])[0]
        wanted = self.value(number)
        assert found == wanted, f"{name} did not do its work: it gave {found}, not {wanted}"
        if is_first and self.array is not None:
            array = self.array(number) if callable(self.array) else self.array
            is_right = on_host(result) == array
            is_right[self.index] = True
            assert is_right.all(), f"{name} did only part of its work"


def take_turn(name, contender, expected, is_first=False):
    """The seconds that one checked turn took."""
    work, source, output = contender
    number = next(NUMBERS)
    if source is not None:
        set_last(source, number)
    started = time.perf_counter()
    result = work(number)
    seconds = time.perf_counter() - started
    if output is not None:
        result = output(result) if callable(output) else output
    expected.check(name, result, number, is_first)
    return seconds


def median_seconds(entries, expected, rounds, seconds):
    """The median time of each `(name, contender)`, over at least `rounds` and `seconds`."""
    for entry in entries:
        take_turn(*entry, expected, is_first=True)  # not counted: it builds kernels and fills pools
    gc.collect()
    times = [[] for _ in entries]
    ours, *rivals = range(len(entries))
    deadline = time.perf_counter() + seconds
    while len(times[ours]) < rounds or time.perf_counter() < deadline:
        rivals.append(rivals.pop(0))  # so that clcommons does not always follow the same rival
        for index in (*rivals, ours):
            times[index].append(take_turn(*entries[index], expected))
    return [statistics.median(taken) for taken in times]
