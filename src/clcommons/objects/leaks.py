"""Counting the wrappers that still own a reference."""

import collections
import contextlib
import gc
import os
import sys
from collections.abc import Iterator

from clcommons.errors import LeakError
from clcommons.objects import workers

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

LIVE: dict[int, tuple[type, object, "Origin | None"]] = {}
"""The class, resource and origin of each owning wrapper, by its id."""

trackers: list[object] = []


def depth_inside() -> int:
    """How many frames, from the caller's outward, are the library's own."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, contextlib.__file__)):
        frame, depth = frame.f_back, depth + 1
    return depth


class Origin:
    """The line outside clcommons that made a wrapper, and who was tracking then."""

    def __init__(self) -> None:
        frame = sys._getframe(depth_inside())
        self.place = f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}"
        self.trackers = tuple(trackers)


def live_objects() -> dict[str, int]:
    """How many wrappers of each type own a reference. It is empty when nothing is held.

    Views borrow, so they do not count. Nor do platforms and root devices.
    """
    return dict(collections.Counter(kind.__name__ for kind, _, _ in LIVE.copy().values()))


def _made_under(tracker: object) -> collections.Counter[str]:
    return collections.Counter(
        f"{kind.__name__} made at {origin.place}"
        for kind, _, origin in LIVE.copy().values()
        if origin is not None and tracker in origin.trackers
    )


@contextlib.contextmanager
def track_leaks() -> Iterator[None]:
    """Raise `LeakError` if an object made in this block, on any thread, is held at its end.

    Examples:
        >>> with cl.track_leaks():
        ...     forgotten = cl.Buffer(16)
        Traceback (most recent call last):
        clcommons.errors.LeakError: 1 object was not released:
          Buffer made at ...
    """
    tracker = object()
    trackers.append(tracker)
    try:
        yield
    finally:
        trackers.remove(tracker)
    if _made_under(tracker):
        gc.collect()
        workers.postponed_releases.drain()
    if leaked := _made_under(tracker):
        count = leaked.total()
        lines = [f"\n  {what}{f' ({n} times)' if n > 1 else ''}" for what, n in leaked.items()]
        subject = "1 object was" if count == 1 else f"{count} objects were"
        raise LeakError(f"{subject} not released:{''.join(lines)}")
