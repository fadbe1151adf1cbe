"""What platforms and devices share: the driver owns them, and their answers seldom change."""

from typing import Any, Self

from clcommons.objects.handle import Handle, new_lender, new_view
from clcommons.objects.interrupts import Lock
from clcommons.objects.query import Query, Version
from clcommons.objects.resource import KNOWN, Resource
from clcommons.raw import lib, loader
from clcommons.raw.calls import CData

lock = Lock()
_FOR_EVER = new_lender()
_CHANGING = frozenset({"available", "reference_count"})


class HardwareState(Resource):
    """A platform or a device. All but sub-devices last for ever, and have one `wrapper`."""

    retain_call = lib.clRetainDevice
    release_call = lib.clReleaseDevice

    def __init__(self, handle: CData) -> None:
        super().__init__(handle, None)
        self.lock = lock
        self.wrapper: Any = None
        KNOWN[handle] = self


class Hardware(Handle[HardwareState]):
    _state_type = HardwareState
    version: Query[str]

    @classmethod
    def _import(cls, handle: CData) -> Self:
        with lock:
            state: Any = KNOWN.get(handle) or HardwareState(handle)
            if state.wrapper is None:
                wrapper = new_view(cls, state, _FOR_EVER)
                state.wrapper, state.kept = wrapper, True
            permanent: Self = state.wrapper
            return permanent

    @classmethod
    def _wrap_resource(cls, resource: HardwareState) -> Handle[Any]:
        wrapper: Handle[Any] = resource.wrapper or super()._wrap_resource(resource)
        return wrapper

    def _answer[T](self, query: Query[T]) -> T:
        # An entry in the instance's dict hides the query, so the next read is a plain attribute.
        answers: dict[str, T] = vars(self)
        if query.key in answers:
            return answers[query.key]
        answer = super()._answer(query)
        if self._resource.wrapper is self and query.key not in _CHANGING:
            answers[query.key] = answer
        return answer

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._queries:
            raise AttributeError(f"{name} is read-only")
        super().__setattr__(name, value)

    def _version(self) -> Version:
        return loader.parse_version(self.version)

    def retain(self) -> Self:
        return self if self._resource.wrapper is self else super().retain()

    def release(self) -> None:
        if self._resource.wrapper is not self:
            super().release()

    def __deepcopy__(self, memo: object) -> Self:
        return self.retain()

    def __copy__(self) -> Self:
        return self.retain()
