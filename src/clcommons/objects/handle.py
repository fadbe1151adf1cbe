"""The wrapper that every OpenCL object is: one owner of one reference."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn, Self, cast

from clcommons.checks import with_article
from clcommons.errors import Error, ReleasedError, error_for
from clcommons.objects import workers
from clcommons.objects.leaks import LIVE, Origin, trackers
from clcommons.objects.query import Decoder, Query, Queryable
from clcommons.objects.releasing import postpone
from clcommons.objects.resource import KNOWN, Resource
from clcommons.raw import core, ffi
from clcommons.raw.calls import CData, address_of


class CachedQuery[T](Query[T]):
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

    __slots__ = ("__weakref__", "_owner", "_released", "_resource")
    _c_type: ClassVar[str]
    _state_type: ClassVar[type[Resource]]
    _owner: "Handle[Any] | None"
    _released: bool
    _resource: R

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, attribute in list(vars(cls).items()):
            if isinstance(attribute, CachedQuery):
                setattr(cls, name, attribute.as_property())
        if theirs := vars(cls).get("__del__"):

            def __del__(self: Self) -> None:
                try:
                    theirs(self)
                finally:
                    Handle.__del__(self)  # or another object would come to have its entry in LIVE

            cls.__del__ = __del__

    def _begin(self) -> None:
        """Refuse a second call of a constructor, which would revive the views of the first."""
        if core.is_initialised(self):
            raise TypeError(f"this {type(self).__name__} has already been initialised")

    _adopt = core.adopt  # become an owner of a resource, under its lock
    __del__ = core.finalise

    def _borrow(self, resource: R, owner: Any) -> Self:
        """Stand for `resource` for as long as `owner`, which keeps it alive, is not released."""
        self._resource = resource
        self._owner = owner if owner._owner is None else owner._owner
        self._released = False
        return self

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
            owner = "Context" if type(self._owner) is Handle else type(self._owner).__name__
            raise ReleasedError(
                f"this {type(self).__name__} is of a {owner} that has been released"
            )
        return self._resource

    def _answer[T](self, query: Query[T]) -> T:
        with self._resource.lock:
            resource = self._live()
            return query.recall(self) if query.recall else query.ask(self, resource.handle)

    @property
    def released(self) -> bool:
        """Whether this wrapper, or the one that it is a view of, has been released."""
        return self._released or (self._owner is not None and self._owner._released)

    def release(self) -> None:
        """Give this wrapper's reference back, without waiting. A second call does nothing."""
        core.release(self)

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
        """A wrapper for a handle from elsewhere. It takes a reference of its own.

        Args:
            int_ptr: The handle as an integer. It must be valid, since a driver cannot check that.

        Raises:
            ValueError: `int_ptr` is null.
            TypeError: The handle is known to be of another kind of object.
        """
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


# What the rest of the package does with wrappers. These are functions so that users do not see them
# among an object's methods.


def state_of[R: Resource](wrapper: Handle[R]) -> R:
    """The resource of a live wrapper. It stays valid while its lock, taken earlier, is held."""
    if wrapper._released or wrapper._owner is not None:
        return wrapper._live()
    return wrapper._resource


def lock_of(wrapper: Handle[Any]) -> core.Lock:
    lock: core.Lock = wrapper._resource.lock
    return lock


def state_in[R: Resource](context: Resource, wrapper: Handle[R], parameter: str) -> R:
    """`state_of` the argument for `parameter`, which must belong to `context`."""
    resource = state_of(wrapper)
    if resource.lock is not context.lock:
        raise ValueError(f"{parameter}: this {type(wrapper).__name__} is of another context")
    return resource


@contextlib.contextmanager
def held[R: Resource](wrapper: Handle[R]) -> Iterator[R]:
    """The resource, valid for the block without its lock: for calls that take long."""
    with lock_of(wrapper):
        resource = state_of(wrapper)
        resource.hold()
    try:
        yield resource
    finally:
        with resource.lock:
            resource.drop()


def new_owner[H: Handle[Any]](kind: type[H], resource: Resource) -> H:
    """A wrapper of `kind`, or of the subclass that suits `resource`. Call it under the lock."""
    return cast(H, kind._wrap_resource(resource))


def new_view[H: Handle[Any]](kind: type[H], resource: Resource, lender: Handle[Any]) -> H:
    """A wrapper that owns nothing, and works until `lender` is released."""
    return kind._blank()._borrow(resource, lender)


def from_handle[H: Handle[Any]](kind: type[H], handle: CData) -> H:
    """A wrapper that takes a reference of its own to a handle."""
    return cast(H, kind._from_handle(handle))


def wrapper_of[H: Handle[Any]](c_type: str, kind: Callable[[], type[H]]) -> Decoder[Any]:
    """Decodes a handle into an owner or `None`. `kind` is late, so that a class can name itself."""
    return Decoder(c_type, lambda handle: from_handle(kind(), handle) if handle else None)


def new_lender() -> Handle[Any]:
    """A wrapper of nothing. Views that it lends work until it is released."""
    lender: Handle[Any] = Handle._blank()
    lender._resource, lender._owner, lender._released = None, None, False
    return lender


def swap_resources(a: Handle[Any], b: Handle[Any]) -> None:
    """Make each of two owners own what the other did, under their lock."""
    for wrapper, resource in ((a, b._resource), (b, a._resource)):
        kind, _, origin = LIVE[id(wrapper)]
        LIVE[id(wrapper)], wrapper._resource = (kind, resource, origin), resource


def _postpone(wrapper: Handle[Any], is_collected: bool) -> None:
    postpone(lock_of(wrapper), functools.partial(core.release_postponed, wrapper, is_collected))


core.register(
    Handle=Handle,
    Origin=Origin,
    live=LIVE,
    trackers=trackers,
    postpone=_postpone,
    warn=workers.warn,
    error_for=error_for,
    is_finalizing=sys.is_finalizing,
)
