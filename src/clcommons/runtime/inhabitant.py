"""What the objects in a context have in common."""

from collections.abc import Callable
from typing import Any

from clcommons.raw import ffi
from clcommons.raw.calls import CData, call
from clcommons.runtime.context import Context
from clcommons.runtime.handle import Handle
from clcommons.runtime.query import HANDLE, Query
from clcommons.runtime.resource import KNOWN, Resource
from clcommons.runtime.site import Site


def _context_of(inhabitant: "Inhabitant[Any]") -> Context:
    return Context._blank()._adopt(inhabitant._resource.site)


class Inhabitant[R: Resource](Handle[R]):
    """An object that belongs to a context."""

    __slots__ = ()

    @property
    def context_cache(self) -> dict[Any, Any]:
        """A dict that lasts as long as this object's context, for libraries to keep things in.

        Keep plain values and what `Program.shared` lends. An owner here would never be released.
        """
        cache: dict[Any, Any] = self._live().site.cache  # type: ignore[attr-defined]
        return cache

    @staticmethod
    def _context_query() -> Query[Context]:
        return Query(_context_of)

    @classmethod
    def _import(cls, handle: CData) -> Handle[Any]:
        query = cls._queries["context"]
        context = HANDLE.ask(query.getter, handle, query.number)
        with Context._from_handle(ffi.cast("cl_context", context)) as owner:
            return cls._take_in(handle, owner, lambda: cls._foreign_state(handle, owner._resource))

    @classmethod
    def _take_in(cls, handle: CData, parent: Handle[Any], make: Callable[[], R]) -> Handle[Any]:
        with parent._resource.lock:
            resource = KNOWN.get(handle)
            if resource is None:
                call(cls._state_type.retain_call, handle)
                try:
                    resource = make()
                except BaseException:
                    call(cls._state_type.release_call, handle)
                    raise
                resource.export()
            return cls._wrap_resource(resource)

    @classmethod
    def _foreign_state(cls, handle: CData, site: Site) -> R:
        """The state for a handle from elsewhere, to which a reference has been taken."""
        raise NotImplementedError
