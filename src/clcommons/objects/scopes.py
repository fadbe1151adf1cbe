"""The stack of scopes of each thread and each asyncio task."""

from contextvars import ContextVar, Token
from typing import Any

from clcommons.errors import NoContextError
from clcommons.raw import core


class Scope:
    """The wrappers that are current. Any of them may be `None`.

    `chosen` is the platform that `with_platform` confines discovery to.
    """

    __slots__ = ("chosen", "context", "is_abandoned", "platform", "queue")

    def __init__(
        self, chosen: Any = None, platform: Any = None, context: Any = None, queue: Any = None
    ) -> None:
        self.chosen = chosen
        self.platform = platform
        self.context = context
        self.queue = queue
        self.is_abandoned = False


stack: ContextVar[tuple[Scope, ...]] = ContextVar("clcommons scopes", default=())
outermost = [Scope()]
"""The scope of the whole process, which `set_default` replaces."""
core.register(Scope=Scope, scope_stack=stack.get, outermost_scope=outermost)


def current() -> Scope:
    scopes = stack.get()
    while scopes and scopes[-1].is_abandoned:
        scopes = scopes[:-1]
    return scopes[-1] if scopes else outermost[0]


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
