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
    scopes.enter(scope)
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
        scopes.leave(scope)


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


def _replace_default(scope: Scope) -> None:
    previous, scopes.outermost[0] = scopes.outermost[0], scope
    with with_release(previous.context, previous.queue), _entered(scope, previous.queue):
        pass


def set_default(devices: Devices = None, **queue_options: Any) -> Queue:
    """Make a context and a queue that are current in every thread, outside any other scope.

    It takes what `with_default` takes, and finishes and releases the previous pair.
    """
    scope = _new_scope(devices, queue_options)
    _replace_default(scope)
    assert scope.queue is not None
    return scope.queue


def clear_default() -> None:
    """Finish and release what `set_default` made."""
    _replace_default(Scope())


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
    site = expect(queue, Queue, "queue")._live().site
    scope = Scope(
        scopes.current().chosen, site.platform, Context._blank()._borrow(site, queue), queue
    )
    with _entered(scope, queue if wait else None):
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
