"""The six protocols that every object speaks. None of them needs a driver."""

from typing import Any, Protocol, overload, runtime_checkable


@runtime_checkable
class Releasable(Protocol):
    """Holds a resource that it can give back."""

    def release(self) -> object:
        """Give the resource back. A second call does nothing."""


@runtime_checkable
class Info(Protocol):
    """Answers questions about itself."""

    def info(self, key: str = ..., /) -> Any:
        """One answer, or without a key a dict of them all."""


@runtime_checkable
class Mappable[T](Protocol):
    """Has memory that the host can see for a while."""

    def mmap(self, flags: str = "rw", /) -> T:
        """Map it for reading (`"r"`), writing (`"w"`) or both."""

    def unmap(self, mapped: T, /) -> object:
        """End a mapping."""


@runtime_checkable
class Wrappable[T](Protocol):
    """Knows how to become a clcommons object."""

    def wrap(self) -> T:
        """A new object, which the caller owns."""


@runtime_checkable
class Wrapper(Protocol):
    """Stands for a native handle."""

    def extract(self) -> Any:
        """The handle, borrowed."""


@runtime_checkable
class Viewable[T](Protocol):
    """Can share its data."""

    def view(self) -> T:
        """An object over the same data, whose release leaves the original alone."""


def _method(value: object, name: str, protocol: str) -> Any:
    method = getattr(value, name, None)
    if not callable(method):
        raise TypeError(f"{type(value).__name__} is not {protocol}: it has no {name}() method")
    return method


@overload
def info(value: Info) -> dict[str, Any]: ...
@overload
def info(value: Info, key: str) -> Any: ...
def info(value: Info, key: str | None = None) -> Any:
    """All that `value` can answer as a dict, or the one answer to `key`.

    Args:
        value: Any object that speaks `Info`.
        key: The one answer that is wanted.

    Raises:
        TypeError: `value` has no `info` method.

    Examples:
        >>> cl.info(cl.current_device(), "max_work_item_dimensions")
        3
    """
    method = _method(value, "info", "Info")
    return method() if key is None else method(key)


def mmap[T](value: Mappable[T], flags: str = "rw") -> T:
    """Map `value` into host memory.

    Args:
        value: Any object that speaks `Mappable`.
        flags: `"r"`, `"w"` or `"rw"`.

    Returns:
        The mapping, for `unmap`.
    """
    mapped: T = _method(value, "mmap", "Mappable")(flags)
    return mapped


def unmap[T](value: Mappable[T], mapped: T) -> None:
    """End a mapping that `mmap` made.

    Args:
        value: What was mapped.
        mapped: What `mmap` gave.
    """
    _method(value, "unmap", "Mappable")(mapped)


def extract(value: Wrapper) -> Any:
    """The CFFI handle of `value`, for `clcommons.raw`. It is valid until `value` is released."""
    return _method(value, "extract", "a Wrapper")()


def view[T](value: Viewable[T]) -> T:
    """An object that shares the data of `value`. Releasing it never releases `value`."""
    shared: T = _method(value, "view", "Viewable")()
    return shared
