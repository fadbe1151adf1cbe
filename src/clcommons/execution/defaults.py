"""The scopes that choose the current platform, context and queue."""

import contextlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, cast

from clcommons.checks import expect
from clcommons.devices.device import Device
from clcommons.devices.discovery import best_device
from clcommons.devices.platform import Platform
from clcommons.enums import DeviceType
from clcommons.execution.queue_state import QueueState, default_queue
from clcommons.execution.submit import finish
from clcommons.execution.wrappers import Context, Queue, chosen_context
from clcommons.lifetime import let_release, with_release
from clcommons.objects import scopes
from clcommons.objects.handle import new_view, state_of
from clcommons.objects.scopes import Scope
from clcommons.raw import lib

type Devices = Device | Iterable[Device] | DeviceType | str | None


def _new_scope(devices: Devices, queue_options: dict[str, Any]) -> Scope:
    if devices is None or isinstance(devices, (str, DeviceType)):
        devices = best_device(devices or "all")
    with let_release(Context(devices)) as context:
        queue = Queue(context, **queue_options)
    default_queue(state_of(context), state_of(queue))
    return Scope(scopes.current().chosen, context.platform, context, queue)


@contextlib.contextmanager
def _entered(scope: Scope, to_finish: Queue | None = None) -> Iterator[None]:
    # The queue's state is taken first, so that it is finished even if its wrapper is released.
    queue: QueueState | None = to_finish._resource if to_finish else None
    entry = scopes.enter(scope)
    try:
        yield
    except Exception:
        # After an error nobody may be left to set a user event; and Ctrl-C means not to wait.
        if queue is not None and not queue.deferred:
            with contextlib.suppress(Exception):
                finish(queue)
        raise
    else:
        if queue is not None and not queue.closed and not lib.clc_forked:
            finish(queue)
    finally:
        scopes.leave(scope, entry)


@contextlib.contextmanager
def with_default(devices: Devices = None, **queue_options: Any) -> Iterator[Queue]:
    """Make a context and a queue, yield the queue, and on exit finish and release both.

    Args:
        devices: A device, several, or a type. The default is `best_device()`.
        queue_options: What `Queue` takes, such as `profiling=True`.

    Raises:
        NoDeviceError: There is no such device.

    Examples:
        >>> with cl.with_default() as queue:
        ...     cl.current_queue() is queue
        True
    """
    scope = _new_scope(devices, queue_options)
    with with_release(scope.context, scope.queue), _entered(scope, scope.queue):
        yield scope.queue


def with_cpu(**queue_options: Any) -> AbstractContextManager[Queue]:
    """`with_default` on the best CPU.

    Args:
        queue_options: What `Queue` takes.

    Raises:
        NoDeviceError: There is none.
    """
    return with_default("cpu", **queue_options)


def with_gpu(**queue_options: Any) -> AbstractContextManager[Queue]:
    """`with_default` on the best GPU.

    Args:
        queue_options: What `Queue` takes.

    Raises:
        NoDeviceError: There is none.
    """
    return with_default("gpu", **queue_options)


_owned_by_default: list[object] = []


def _replace_default(scope: Scope, owned: list[object]) -> None:
    previous, scopes.outermost[0] = scopes.outermost[0], scope
    going = [] if scope.queue is previous.queue else _owned_by_default.copy()
    _owned_by_default[: len(going)] = owned
    with with_release(going), _entered(scope, previous.queue):
        pass


def _scope_of(queue: Queue) -> Scope:
    context = state_of(expect(queue, Queue, "queue")).context
    return Scope(
        scopes.current().chosen, context.platform, new_view(Context, context, queue), queue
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
    return cast(Queue, scope.queue)


def clear_default() -> None:
    """Finish and release what `set_default` made."""
    _replace_default(Scope(), [])


@contextlib.contextmanager
def with_platform(platform: Platform) -> Iterator[Platform]:
    """Confine `devices`, `best_device` and `with_default` to one platform.

    Args:
        platform: What the scope yields.
    """
    outer = scopes.current()
    with _entered(
        Scope(expect(platform, Platform, "platform"), platform, outer.context, outer.queue)
    ):
        yield platform


@contextlib.contextmanager
def with_context(context: Context) -> Iterator[Context]:
    """Make a context and its default queue current.

    Args:
        context: The scope borrows it, and yields it.
    """
    platform = expect(context, Context, "context").platform
    with _entered(Scope(scopes.current().chosen, platform, context)):
        yield context


@contextlib.contextmanager
def with_queue(queue: Queue, wait: bool = False) -> Iterator[Queue]:
    """Make a queue and its context current.

    Args:
        queue: The scope borrows it, and yields it.
        wait: Finish the queue at the end.
    """
    with _entered(_scope_of(queue), queue if wait else None):
        yield queue


def current_platform() -> Platform:
    """The platform of the innermost scope."""
    platform: Platform | None = scopes.current().platform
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
