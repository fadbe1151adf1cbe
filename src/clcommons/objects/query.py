"""Info queries. One line declares a typed attribute and its `info` key."""

__lazy_modules__ = ["difflib"]

import contextlib
import difflib
from collections.abc import Callable
from enum import IntEnum, IntFlag
from typing import Any, ClassVar, NamedTuple, Self, overload

from clcommons.errors import UnsupportedError, error_for
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, CFunction

Version = tuple[int, int]

_CANNOT_ANSWER = frozenset({
    lib.CL_INVALID_VALUE, lib.CL_INVALID_OPERATION, lib.CL_INVALID_COMMAND_QUEUE,
    lib.CL_INVALID_PROGRAM, lib.CL_INVALID_PROGRAM_EXECUTABLE, lib.CL_PROFILING_INFO_NOT_AVAILABLE,
    lib.CL_KERNEL_ARG_INFO_NOT_AVAILABLE, lib.CLC_NO_ENTRY_POINT,
})  # fmt: skip


class Decoder[T]:
    """A C type, and how one value of it or an array of them reads in Python."""

    def __init__(self, c_type: str, convert: Callable[[Any], T], many: bool = False) -> None:
        self.c_type = c_type
        self.convert = convert
        self.many = many
        self._layout: tuple[CData, int] | None = None

    def ask(self, getter: CFunction, *arguments: object) -> T:
        """Call a clGet...Info function, given its arguments up to the constant."""
        if self._layout is None:
            holder = ffi.typeof(self.c_type + ("[]" if self.many else "*"))
            self._layout = holder, ffi.sizeof(self.c_type)
        holder, size = self._layout
        if self.many:
            total = ffi.new("size_t *")
            if not (status := getter(*arguments, 0, NULL, total)):
                answer = ffi.new(holder, total[0] // size)
                if not (total[0] and (status := getter(*arguments, total[0], answer, NULL))):
                    return self.convert(answer)
        else:
            answer = ffi.new(holder)
            if not (status := getter(*arguments, size, answer, NULL)):
                return self.convert(answer[0])
        if status in _CANNOT_ANSWER:
            raise UnsupportedError(str(error_for(status, getter.__name__)), status, getter.__name__)
        raise error_for(status, getter.__name__)


class NameVersion(NamedTuple):
    """An extension, a feature or a language, with its (major, minor, patch) version."""

    name: str
    version: tuple[int, int, int]


def _text(characters: CData) -> str:
    return str(ffi.string(characters).decode(errors="replace"))


def _version(packed: int) -> tuple[int, int, int]:
    rest, patch = divmod(packed, 1 << lib.CL_VERSION_PATCH_BITS)
    return (*divmod(rest, 1 << lib.CL_VERSION_MINOR_BITS), patch)


def known[E: IntEnum | IntFlag](kind: type[E], value: int) -> E:
    """The member of `kind`, or the bare number where an extension has added one."""
    try:
        members = kind._value2member_map_  # several times quicker than the call
        return members[value] if value in members else kind(value)  # type: ignore[return-value]
    except ValueError:
        return value  # type: ignore[return-value]


def enum_of[E: IntEnum | IntFlag](kind: type[E]) -> Decoder[E]:
    return Decoder("cl_ulong" if issubclass(kind, IntFlag) else "cl_int", lambda v: known(kind, v))


def tuple_of[T](item: Decoder[T]) -> Decoder[tuple[T, ...]]:
    return Decoder(item.c_type, lambda items: tuple(map(item.convert, items)), many=True)


def _split(separator: str | None) -> Decoder[tuple[str, ...]]:
    return Decoder("char", lambda c: tuple(filter(None, _text(c).split(separator))), many=True)


UINT = Decoder("cl_uint", int)
ULONG = Decoder("cl_ulong", int)
SIZE = Decoder("size_t", int)
BOOL = Decoder("cl_bool", bool)
TEXT = Decoder("char", _text, many=True)
BYTES = Decoder("char", lambda data: bytes(ffi.buffer(data)), many=True)
WORDS = _split(None)
NAMES = _split(";")
SIZES = tuple_of(SIZE)
PROPERTIES = tuple_of(ULONG)
POINTER_PROPERTIES = tuple_of(Decoder("intptr_t", int))
HANDLE: Decoder[CData] = Decoder("void *", lambda handle: handle)
VERSION = Decoder("cl_version", _version)
NAME_VERSIONS = tuple_of(
    Decoder("cl_name_version", lambda item: NameVersion(_text(item.name), _version(item.version)))
)


class Query[T]:
    """An attribute that asks the driver. Its name, after its class's prefix, is the C constant.

    In place of a decoder it may have a function that answers from what the wrapper knows.
    """

    def __init__(
        self,
        source: Decoder[T] | Callable[[Any], T],
        since: Version = (1, 0),
        *,
        constant: str = "",
        key: str = "",
    ) -> None:
        self.source = source
        self.recall = None if isinstance(source, Decoder) or since > (1, 2) else source
        self.since = since
        self.constant = constant
        self.key = key

    def __set_name__(self, owner: type["Queryable"], name: str) -> None:
        self.key = self.key or name
        self.constant = self.constant or owner._prefix + self.key.upper()
        self.number: int = getattr(lib, self.constant)
        self.getter = owner._getter
        self.__doc__ = f"`{self.constant}`"

    @overload
    def __get__(self, subject: None, owner: object = None) -> Self: ...
    @overload
    def __get__(self, subject: "Queryable", owner: object = None) -> T: ...
    def __get__(self, subject: "Queryable | None", owner: object = None) -> Self | T:
        return self if subject is None else subject._answer(self)

    def ask(self, subject: "Queryable", *arguments: object) -> T:
        source = self.source
        if self.since > (1, 2) and self.since > subject._version():
            raise UnsupportedError(f"{self.key} needs OpenCL {self.since[0]}.{self.since[1]}")
        if not isinstance(source, Decoder):
            return source(subject)
        try:
            return source.ask(self.getter, *arguments, self.number)
        except UnsupportedError as error:
            message = f"this {type(subject).__name__} cannot answer {self.key}: {error}"
            raise UnsupportedError(message, error.code, error.call) from None


class Queryable:
    """Implements `Info` over a class's queries."""

    __slots__ = ()
    _prefix: ClassVar[str]
    _getter: ClassVar[CFunction]
    _queries: ClassVar[dict[str, Query[Any]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        declared = {query.key: query for query in vars(cls).values() if isinstance(query, Query)}
        cls._queries = cls._queries | declared

    def _answer[T](self, query: Query[T]) -> T:
        raise NotImplementedError

    def _version(self) -> Version:
        raise NotImplementedError

    @classmethod
    def info_keys(cls) -> tuple[str, ...]:
        """Every key of this class, whether or not a given driver can answer it."""
        return tuple(cls._queries)

    @overload
    def info(self) -> dict[str, Any]: ...
    @overload
    def info(self, key: str) -> Any: ...
    def info(self, key: str | None = None) -> Any:
        """Ask about this object.

        Args:
            key: One of `info_keys()`, or `None` for all that the driver can answer.

        Returns:
            The answer, or without a key a dict of them.

        Raises:
            ValueError: There is no such key.
            UnsupportedError: The driver cannot answer it.
        """
        if key is None:
            answers = {}
            for name, query in self._queries.items():
                with contextlib.suppress(UnsupportedError):
                    answers[name] = self._answer(query)
            return answers
        if key not in self._queries:
            close = difflib.get_close_matches(str(key).lower(), self._queries, 1)
            hint = f"did you mean {close[0]!r}?" if close else "info_keys() lists them"
            raise ValueError(f"{type(self).__name__} has no info key {key!r}; {hint}")
        return self._answer(self._queries[key])


def version_of(subject: Queryable) -> Version:
    """The version of OpenCL that a platform or a device has, or that an object's context has."""
    return subject._version()


class Snapshot(Queryable):
    """Answers that were all fetched at once, and that outlive the object they are about."""

    def __init__(self, version: Version, *arguments: object, without: str = "") -> None:
        self._as_of = version
        self._answers: dict[str, Any] = {}
        for key, query in self._queries.items():
            with contextlib.suppress(UnsupportedError):
                if key != without:
                    self._answers[key] = query.ask(self, *arguments)

    def _version(self) -> Version:
        return self._as_of

    def _answer[T](self, query: Query[T]) -> T:
        if query.key not in self._answers:
            raise UnsupportedError(f"the driver did not answer {query.key}")
        answer: T = self._answers[query.key]
        return answer

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value!r}" for key, value in self._answers.items())
        return f"{type(self).__name__}({fields})"


def corrected[S: Snapshot](snapshot: S, answers: dict[str, Any]) -> S:
    """`snapshot`, with better answers than the driver's."""
    snapshot._answers |= answers
    return snapshot
