"""Releasing things, and the scopes that do it."""

from typing import Any, overload

MAX_DEPTH = 100
_COLLECTIONS = (list, tuple, set, frozenset, dict)


def is_releasable(value: object) -> bool:
    """Whether `value` itself has a `release()` method."""
    return callable(getattr(value, "release", None)) and not isinstance(value, type)


def release(value: object) -> None:
    """Release `value`, or all that its nested lists, tuples, sets and dict values hold.

    Items go last to first, and plain values are ignored. A failure does not stop the rest: one
    error is raised as it is, several as an `ExceptionGroup`. Collections may nest 100 deep.

    Args:
        value: A `Releasable`, a collection, or anything else.

    Examples:
        >>> x, y = cl.Buffer(4), cl.Buffer(4)
        >>> cl.release([x, {"y": y}, None])
        >>> x.released, y.released
        (True, True)
    """
    errors: list[BaseException] = []
    _release(value, 0, {}, errors)
    if errors:
        try:
            raise errors[0] if len(errors) == 1 else BaseExceptionGroup("releases failed", errors)
        finally:
            del errors  # or the traceback would hold itself


def _release(value: Any, depth: int, seen: dict[int, object], errors: list[BaseException]) -> None:
    if id(value) in seen:
        return
    try:
        if type(value) is not list and is_releasable(value):
            seen[id(value)] = value
            value.release()
        elif isinstance(value, _COLLECTIONS):
            seen[id(value)] = value
            if depth > MAX_DEPTH:
                raise ValueError(f"cannot release collections nested over {MAX_DEPTH} deep")
            for item in reversed(list(value.values() if isinstance(value, dict) else value)):
                _release(item, depth + 1, seen, errors)
    except BaseException as error:
        errors.append(error)


class ReleaseScope[Y]:
    """What `with_release` and `let_release` return. Calling it adopts a resource."""

    __slots__ = ("_always", "_open", "_resources")

    def __init__(self, resources: tuple[object, ...], always: bool) -> None:
        self._resources = list(resources)
        self._always = always
        self._open = True

    def __call__[T](self, resource: T) -> T:
        if not self._open:
            release(resource)
            raise RuntimeError("this scope has ended, so it has released what it was given")
        self._resources.append(resource)
        return resource

    def __enter__(self) -> Y:
        if not self._open:
            raise RuntimeError("this scope has ended and cannot be entered again")
        given = self._resources
        return self if not given else given[0] if len(given) == 1 else tuple(given)  # type: ignore[return-value]

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> None:
        resources, self._resources, self._open = self._resources, [], False
        if self._always or kind is not None:
            release(resources)


@overload
def with_release() -> ReleaseScope[ReleaseScope[Any]]: ...
@overload
def with_release[T](resource: T, /) -> ReleaseScope[T]: ...
@overload
def with_release[T, *Rest](first: T, /, *rest: *Rest) -> ReleaseScope[tuple[T, *Rest]]: ...
def with_release(*resources: Any) -> ReleaseScope[Any]:  # type: ignore[misc]
    """A scope that releases its resources when it ends, last to first.

    It yields the one resource, a tuple of several, or for none a function that adopts one at a
    time, so that a later constructor may use an earlier result, or fail without leaking it.

    Args:
        resources: Anything that `release` takes.

    Examples:
        >>> with cl.with_release() as own:
        ...     x = own(cl.wrap([1, 2, 3]))
        ...     y = own(x.mimic())
        >>> x.released, y.released
        (True, True)
    """
    return ReleaseScope(resources, True)


@overload
def let_release() -> ReleaseScope[ReleaseScope[Any]]: ...
@overload
def let_release[T](resource: T, /) -> ReleaseScope[T]: ...
@overload
def let_release[T, *Rest](first: T, /, *rest: *Rest) -> ReleaseScope[tuple[T, *Rest]]: ...
def let_release(*resources: Any) -> ReleaseScope[Any]:  # type: ignore[misc]
    """Like `with_release`, but it releases only when the body raises. It suits constructors.

    Args:
        resources: Anything that `release` takes.

    Examples:
        >>> def zeros(count):
        ...     with cl.let_release(cl.Buffer(count, np.float32)) as buffer:
        ...         buffer.fill(0)
        ...         return buffer
        >>> with zeros(2) as buffer:
        ...     buffer.read()
        array([0., 0.], dtype=float32)
    """
    return ReleaseScope(resources, False)
