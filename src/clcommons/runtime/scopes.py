"""The stack of scopes of each thread and each asyncio task."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from clcommons.errors import NoContextError

if TYPE_CHECKING:
    from clcommons.runtime.context import Context
    from clcommons.runtime.platform import Platform
    from clcommons.runtime.queue import Queue
    from clcommons.runtime.site import Site


class Scope:
    """What is current. `chosen` is the platform that `with_platform` confines discovery to."""

    __slots__ = ("chosen", "context", "platform", "queue", "site")

    def __init__(
        self,
        chosen: "Platform | None" = None,
        platform: "Platform | None" = None,
        context: "Context | None" = None,
        queue: "Queue | None" = None,
    ) -> None:
        self.chosen = chosen
        self.platform = platform
        self.context = context
        self.queue = queue
        self.site: Site | None = None if context is None else context._resource


stack: ContextVar[tuple[Scope, ...]] = ContextVar("clcommons scopes", default=())
outermost = [Scope()]
"""The scope of the whole process, which `set_default` replaces."""


def current() -> Scope:
    return (stack.get() or outermost)[-1]


def enter(scope: Scope) -> None:
    stack.set((*stack.get(), scope))


def leave(scope: Scope) -> None:
    # Generators end their scopes in any order, and in any task, so a reset would not do.
    stack.set(tuple([other for other in stack.get() if other is not scope]))


def missing() -> NoContextError:
    return NoContextError(
        "there is no current context: enter `with clcommons.with_default():`, call "
        "`clcommons.set_default()`, or pass `context=`"
    )
