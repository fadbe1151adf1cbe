"""The one thread that hears from drivers. It runs no user's code and waits for no device."""

import itertools
import math
import time
from collections.abc import Callable

from clcommons.errors import check
from clcommons.objects import workers
from clcommons.raw import core, lib
from clcommons.raw.calls import CData

# Some drivers never call back for a failed command, so watched events are polled as well.
_SWEEP_SECONDS = 0.05
_WAKE_UP = 1
_SHORTEST_NAP = 200e-6

IN_USE: dict[object, object] = {}
"""Host memory that a driver may still touch, by the token or the event that will free it."""
core.register(in_use=IN_USE)

watches: dict[int, Callable[[], object]] = {}
"""What to call when a token comes from a driver, and from time to time until it is removed."""

tokens = itertools.count(_WAKE_UP + 1)
_hurried_since = -math.inf


def nap(since: float) -> float:
    """How long a wait that began at `since` may go without a look at a discrete GPU's event.

    NVIDIA's callbacks can be 20 ms late. Looking this often ends a wait within 3% of its work.
    """
    return max((time.monotonic() - since) / 32, _SHORTEST_NAP)


def watch(token: int, examine: Callable[[], object], is_urgent: bool) -> None:
    """Add to `watches`. After an urgent one they are examined often, and then ever less."""
    global _hurried_since
    watches[token] = examine
    if is_urgent:
        _hurried_since = time.monotonic()
    if is_urgent or len(watches) == 1:
        lib.clc_notify(_WAKE_UP)
    _thread.start()


def keep_until_destroyed(memory: CData, host: object) -> None:
    """Keep `host` alive until the driver has destroyed the memory object over it."""
    token = next(tokens)
    IN_USE[token] = host
    if status := lib.clc_notify_on_destruction(memory, token):
        del IN_USE[token]
        check(status, "clSetMemObjectDestructorCallback")
    _thread.start()


def _serve() -> None:
    swept = sweep_cost = 0.0
    while True:
        due = swept + max(min(_SWEEP_SECONDS, nap(_hurried_since)), 10 * sweep_cost)
        token = lib.clc_next_token(max(due - time.monotonic(), 0) if watches else 1.0)
        IN_USE.pop(token, None)
        _examine(token)
        if time.monotonic() >= due:
            swept = time.monotonic()
            for token in list(watches):
                _examine(token)
            sweep_cost = time.monotonic() - swept


def _examine(token: int) -> None:
    if examine := watches.get(token):
        workers.run_or_report(examine)


_thread = workers.LazyThread(_serve)
