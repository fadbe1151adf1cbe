"""The stack of scopes of each thread and each asyncio task."""

from contextvars import ContextVar, Token
from typing import TYPE_CHECKING

from clcommons.errors import NoContextError

if TYPE_CHECKING:
    from clcommons.runtime.context import Context
    from clcommons.runtime.platform import Platform
    from clcommons.runtime.queue import Queue
    from clcommons.runtime.site import Site


class Scope:
    """What is current. `chosen` is the platform that `with_platform` confines discovery to."""

    __slots__ = ("chosen", "context", "is_abandoned", "platform", "queue", "site")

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
        self.is_abandoned = False
        self.site: Site | None = None if context is None else context._resource


stack: ContextVar[tuple[Scope, ...]] = ContextVar("clcommons scopes", default=())
outermost = [Scope()]
"""The scope of the whole process, which `set_default` replaces."""


def current() -> Scope:
    for scope in reversed(stack.get()):
        if not scope.is_abandoned:
            return scope
    return outermost[0]


def enter(scope: Scope) -> Token[tuple[Scope, ...]]:
    return stack.set((*(other for other in stack.get() if not other.is_abandoned), scope))


def leave(scope: Scope, entry: Token[tuple[Scope, ...]]) -> None:
    # Generators end their scopes in any order, so the stack is not simply reset.
    others = tuple([other for other in stack.get() if other is not scope])
    try:
        stack.reset(entry)
    except ValueError:
        # Another task is closing the generator, and cannot reach the stack of the one that ran it.
        scope.is_abandoned, scope.queue = True, None
    stack.set(others)


def missing() -> NoContextError:
    return NoContextError(
        "there is no current context: enter `with clcommons.with_default():`, call "
        "`clcommons.set_default()`, or pass `context=`"
    )
