"""The wrapper that every OpenCL object is: one owner of one reference."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn, Self

from clcommons.checks import with_article
from clcommons.errors import Error, ReleasedError
from clcommons.raw import ffi
from clcommons.raw.calls import CData, address_of, call
from clcommons.runtime.leaks import LIVE, Origin, trackers
from clcommons.runtime.query import Decoder, Query, Queryable, Version
from clcommons.runtime.releasing import exclusively, finalise
from clcommons.runtime.resource import KNOWN, Resource
from clcommons.runtime.tickets import NO_TICKETS, Ticket

KINDS: dict[str, type["Handle[Any]"]] = {}
"""The class that wraps each C type. Queries go through it, as they lead in both directions."""


def wrapper_of(c_type: str) -> Decoder[Any]:
    """Decodes a handle into a wrapper that owns a reference, or `None`."""
    return Decoder(c_type, lambda handle: KINDS[c_type]._from_handle(handle) if handle else None)


class Fact[T](Query[T]):
    """A query that needs no lock, answered by a function or by a path of attributes."""

    def __init__(self, source: str | Callable[[Any], T], *, key: str = "") -> None:
        super().__init__(
            operator.attrgetter(source) if isinstance(source, str) else source, key=key
        )

    def as_property(self) -> property:
        """The same attribute, which Python reads several times as quickly."""
        recall: Any = self.recall

        def answer(wrapper: "Handle[Any]") -> Any:
            if wrapper._released or wrapper._owner is not None:
                wrapper._live()
            return recall(wrapper)

        return property(answer, doc=self.__doc__)


class Handle[R: Resource](Queryable):
    """What all OpenCL objects have in common.

    A wrapper owns one reference, until `release()`, the end of its `with` block, or at the latest
    its garbage collection. A view owns none: it works for as long as its original does.
    """

    __slots__ = ("__weakref__", "_owner", "_released", "_resource", "_tickets")
    _c_type: ClassVar[str]
    _state_type: ClassVar[type[Resource]]
    _owner: "Handle[Any] | None"
    _released: bool
    _resource: R
    _tickets: list[Ticket]  # only of what takes part in launches

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, attribute in list(vars(cls).items()):
            if isinstance(attribute, Fact):
                setattr(cls, name, attribute.as_property())
        if "_c_type" in vars(cls):
            KINDS[cls._c_type] = cls
        if theirs := vars(cls).get("__del__"):

            def __del__(self: Self) -> None:
                try:
                    theirs(self)
                finally:
                    Handle.__del__(self)  # or another object would come to have its entry in LIVE

            cls.__del__ = __del__  # type: ignore[method-assign,assignment]

    def _begin(self) -> None:
        """A constructor's first step. A second life would revive the views of the first."""
        if hasattr(self, "_resource"):
            raise TypeError(f"this {type(self).__name__} has already been initialised")

    def _adopt(self, resource: R) -> Self:
        """Become an owner of `resource`, under its lock."""
        if resource.owners:
            call(resource.retain_call, resource.handle)
        self._resource = resource
        self._owner = None
        self._released = False
        resource.owners += 1
        resource.hold()
        LIVE[id(self)] = (type(self), resource, Origin() if trackers else None)
        return self

    def _borrow(self, resource: R, owner: Any) -> Self:
        """Stand for `resource` for as long as `owner`, which keeps it alive, is not released."""
        self._resource = resource
        self._owner = owner if owner._owner is None else owner._owner
        self._released = False
        return self

    def _trade(self, other: Self) -> None:
        """Swap resources with another owner, under their lock."""
        self._resource, other._resource = other._resource, self._resource
        for wrapper in (self, other):
            kind, _, origin = LIVE[id(wrapper)]
            LIVE[id(wrapper)] = (kind, wrapper._resource, origin)

    @classmethod
    def _blank(cls) -> Self:
        return object.__new__(cls)

    def _sibling(self) -> Self:
        """A wrapper like this one that has no resource yet."""
        return self._blank()

    def _live(self) -> R:
        """The resource. It stays valid while its lock, taken before this call, is held."""
        if self._released:
            raise ReleasedError(f"this {type(self).__name__} has been released")
        if self._owner is not None and self._owner._released:
            owner = type(self._owner).__name__ if isinstance(self._owner, Handle) else "Context"
            raise ReleasedError(
                f"this {type(self).__name__} is of a {owner} that has been released"
            )
        return self._resource

    def _within(self, site: Resource, parameter: str) -> R:
        """The resource, which must belong to the context `site`."""
        resource = self._live()
        if resource.lock is not site.lock:
            raise ValueError(f"{parameter}: this {type(self).__name__} is of another context")
        return resource

    @contextlib.contextmanager
    def _held(self) -> Iterator[R]:
        """The resource, valid for the block, without its lock: for calls that take long."""
        with self._resource.lock:
            resource = self._live()
            resource.hold()
        try:
            yield resource
        finally:
            with resource.lock:
                resource.drop()

    def _answer[T](self, query: Query[T]) -> T:
        with self._resource.lock:
            handle = self._live().handle
            return query.recall(self) if query.recall else query.ask(self, handle)

    def _version(self) -> Version:
        version: Version = self._resource.site.version  # type: ignore[attr-defined]
        return version

    @property
    def released(self) -> bool:
        """Whether this wrapper, or the one that it is a view of, has been released."""
        return self._released or (self._owner is not None and self._owner._released)

    def release(self) -> None:
        """Give this wrapper's reference back, without waiting. A second call does nothing."""
        self._released = True
        if LIVE.pop(id(self), None) is not None:
            exclusively(self._resource.lock, self._let_go, True)
        elif self._owner is not None:
            with self._resource.lock:
                self._tickets = NO_TICKETS

    def __del__(self, live: Any = LIVE, finalise: Any = finalise) -> None:
        if id(self) in live:
            finalise(self._resource.lock, self._collected)

    def _collected(self) -> None:
        self._released = True
        if LIVE.pop(id(self), None) is not None:
            self._let_go()

    def _let_go(self) -> None:
        resource, self._tickets = self._resource, NO_TICKETS
        resource.owners -= 1
        try:
            if resource.owners:
                call(resource.release_call, resource.handle)
            else:
                resource.abandon()
        finally:
            resource.drop()

    def retain(self) -> Self:
        """A second, independent owner of the same object."""
        with self._resource.lock:
            return self._sibling()._adopt(self._live())

    def wrap(self) -> Self:
        """The same as `retain()`, so that `cl.wrap(x)` always gives the caller its own object."""
        return self.retain()

    def extract(self) -> CData:
        """The CFFI handle, borrowed."""
        with self._resource.lock:
            resource = self._live()
            resource.export()
            return resource.handle

    @property
    def int_ptr(self) -> int:
        """The handle as an integer, borrowed."""
        return address_of(self.extract())

    @classmethod
    def from_int_ptr(cls, int_ptr: int) -> Self:
        """A wrapper for a handle from elsewhere. It takes a reference of its own."""
        if operator.index(int_ptr) <= 0:
            raise ValueError(f"int_ptr must be the address of a {cls._c_type}, not {int_ptr}")
        wrapper = cls._from_handle(ffi.cast(cls._c_type, int_ptr))
        if not isinstance(wrapper, cls):
            wrapper.release()
            raise TypeError(f"int_ptr is {with_article(type(wrapper))}, not {with_article(cls)}")
        return wrapper

    @classmethod
    def _from_handle(cls, handle: CData) -> "Handle[Any]":
        while (resource := KNOWN.get(handle)) is not None:
            if not isinstance(resource, cls._state_type):
                raise TypeError(f"this handle is not a {cls._c_type}")
            with resource.lock:
                if KNOWN.get(handle) is resource:
                    return cls._wrap_resource(resource)
        return cls._import(handle)

    @classmethod
    def _wrap_resource(cls, resource: Any) -> "Handle[Any]":
        return cls._blank()._adopt(resource)

    @classmethod
    def _import(cls, handle: CData) -> "Handle[Any]":
        """Wrap a handle that was made elsewhere."""
        raise NotImplementedError

    def _identity(self) -> object:
        return self._resource

    def __eq__(self, other: object) -> bool:
        return (
            self._identity() == other._identity() if isinstance(other, Handle) else NotImplemented
        )

    def __hash__(self) -> int:
        return hash(self._identity())

    def __enter__(self) -> Self:
        self._live()
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.release()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(
            f"{with_article(type(self))} cannot be copied or pickled: retain() gives a second "
            "owner, and another process must make its own"
        )

    def _describe(self) -> str:
        return ""

    def __repr__(self) -> str:
        try:
            self._live()
            details = self._describe()
        except Error as error:
            details = "released" if isinstance(error, ReleasedError) else "unusable"
        return f"<{' '.join(filter(None, [type(self).__name__, details]))}>"
