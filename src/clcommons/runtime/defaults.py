"""The scopes that choose the current platform, context and queue."""

import contextlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from clcommons.checks import expect
from clcommons.enums import DeviceType
from clcommons.lifetime import let_release, with_release
from clcommons.raw import loader
from clcommons.runtime import scopes
from clcommons.runtime.context import Context, chosen_context
from clcommons.runtime.device import Device
from clcommons.runtime.discovery import best_device
from clcommons.runtime.platform import Platform
from clcommons.runtime.queue import Queue
from clcommons.runtime.scopes import Scope

type Devices = Device | Iterable[Device] | DeviceType | str | None


def _new_scope(devices: Devices, queue_options: dict[str, Any]) -> Scope:
    if devices is None or isinstance(devices, str | DeviceType):
        devices = best_device(devices or "all")
    with let_release(Context(devices)) as context:
        queue = Queue(context, **queue_options)
    site, lane = context._resource, queue._resource
    site.default = site.keep("default", lambda: lane)
    return Scope(scopes.current().chosen, site.platform, context, queue)


@contextlib.contextmanager
def _entered(scope: Scope, finish: Queue | None = None) -> Iterator[None]:
    entry = scopes.enter(scope)
    try:
        yield
    except Exception:
        # After an error nobody may be left to set a user event; and Ctrl-C means not to wait.
        if finish is not None and not finish._resource.backlog.commands:
            with contextlib.suppress(Exception):
                finish._resource.finish()
        raise
    else:
        if finish is not None and not finish._resource.closed and not loader.forked:
            finish._resource.finish()
    finally:
        scopes.leave(scope, entry)


@contextlib.contextmanager
def with_default(devices: Devices = None, **queue_options: Any) -> Iterator[Queue]:
    """Make a context and a queue, yield the queue, and on exit finish and release both.

    Args:
        devices: A device, several, or a type. The default is `best_device()`.
        queue_options: What `Queue` takes, such as `profiling=True`.

    Examples:
        >>> with cl.with_default() as queue:
        ...     cl.current_queue() is queue
        True
    """
    scope = _new_scope(devices, queue_options)
    assert scope.queue is not None
    with with_release(scope.context, scope.queue), _entered(scope, scope.queue):
        yield scope.queue


def with_cpu(**queue_options: Any) -> AbstractContextManager[Queue]:
    """`with_default` on the best CPU."""
    return with_default("cpu", **queue_options)


def with_gpu(**queue_options: Any) -> AbstractContextManager[Queue]:
    """`with_default` on the best GPU."""
    return with_default("gpu", **queue_options)


_owned_by_default: list[object] = []


def _replace_default(scope: Scope, owned: list[object]) -> None:
    previous, scopes.outermost[0] = scopes.outermost[0], scope
    going = [] if scope.queue is previous.queue else _owned_by_default.copy()
    _owned_by_default[: len(going)] = owned
    with with_release(going), _entered(scope, previous.queue):
        pass


def _scope_of(queue: Queue) -> Scope:
    site = expect(queue, Queue, "queue")._live().site
    return Scope(
        scopes.current().chosen, site.platform, Context._blank()._borrow(site, queue), queue
    )


def set_default(devices: Devices | Queue = None, **queue_options: Any) -> Queue:
    """Make a context and a queue current in every thread, outside any other scope.

    The previous default is finished, and released unless it was borrowed.

    Args:
        devices: What `with_default` takes, or a queue to borrow with its context.
        queue_options: What `Queue` takes, such as `profiling=True`.

    Returns:
        The queue.
    """
    if not isinstance(devices, Queue):
        scope = _new_scope(devices, queue_options)
        _replace_default(scope, [scope.context, scope.queue])
    elif queue_options:
        raise TypeError(
            f"a borrowed queue keeps its own options, so it cannot take {[*queue_options]}"
        )
    else:
        scope = _scope_of(devices)
        _replace_default(scope, [])
    assert scope.queue is not None
    return scope.queue


def clear_default() -> None:
    """Finish and release what `set_default` made."""
    _replace_default(Scope(), [])


@contextlib.contextmanager
def with_platform(platform: Platform) -> Iterator[Platform]:
    """Confine `devices`, `best_device` and `with_default` to one platform."""
    outer = scopes.current()
    with _entered(
        Scope(expect(platform, Platform, "platform"), platform, outer.context, outer.queue)
    ):
        yield platform


@contextlib.contextmanager
def with_context(context: Context) -> Iterator[Context]:
    """Make a context and its default queue current. The scope borrows it."""
    platform = expect(context, Context, "context").platform
    with _entered(Scope(scopes.current().chosen, platform, context)):
        yield context


@contextlib.contextmanager
def with_queue(queue: Queue, wait: bool = False) -> Iterator[Queue]:
    """Make a queue and its context current. The scope borrows it, and with `wait` finishes it."""
    with _entered(_scope_of(queue), queue if wait else None):
        yield queue


def current_platform() -> Platform:
    """The platform of the innermost scope."""
    platform = scopes.current().platform
    if platform is None:
        raise scopes.missing()
    return platform


def current_context() -> Context:
    """The context of the innermost scope, borrowed."""
    return chosen_context(None)


def current_queue() -> Queue:
    """The queue of the innermost scope, borrowed."""
    return scopes.current().queue or current_context().queue


def current_device() -> Device:
    """The device of the current queue."""
    return current_queue().device
