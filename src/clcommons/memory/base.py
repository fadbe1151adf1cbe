"""What buffers, images and pipes have in common: they are all a `cl_mem`."""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Self

from clcommons.enums import MemFlags, MemObjectType
from clcommons.memory.layout import Layout
from clcommons.memory.storage import Storage
from clcommons.raw import lib
from clcommons.raw.calls import CData, address_of
from clcommons.runtime.handle import Fact, Handle
from clcommons.runtime.inhabitant import Inhabitant
from clcommons.runtime.lane import Access
from clcommons.runtime.query import BOOL, PROPERTIES, UINT, Decoder, Query, enum_of
from clcommons.runtime.resource import each
from clcommons.runtime.site import Site

_MAX_VIEWS = 128
_WRAPPERS: dict[object, type["Memory"]] = {}


def _whole_of(memory: "Memory") -> "Memory | None":
    storage: Any = memory._resource
    if isinstance(storage.parent, Storage):
        storage = storage.parent
    elif memory._layout.nbytes == storage.layout.nbytes:
        return None
    return Memory._wrap_resource(storage)


class Memory(Inhabitant[Storage]):
    """A memory object."""

    __slots__ = ("_layout", "_life", "_views")
    _c_type = "cl_mem"
    _state_type = Storage
    _prefix = "CL_MEM_"
    _getter = lib.clGetMemObjectInfo
    _wraps: ClassVar[tuple[object, ...]] = ()
    _layout: Layout
    _life: int
    _views: dict[object, tuple[Layout, Any]] | None  # not `None` once it has had a view

    context = Inhabitant._context_query()
    type: Query[MemObjectType] = Fact("_resource.kind")
    flags: Query[MemFlags] = Fact("_resource.named_flags")
    offset: Query[int] = Fact("_layout.offset")
    associated_memobject = Query(_whole_of)
    map_count = Fact(lambda memory: len(memory._resource.maps))
    host_ptr = Query(Decoder("void *", address_of))
    reference_count = Query(UINT)
    uses_svm_pointer = Query(BOOL, (2, 0))
    properties = Query(PROPERTIES, (3, 0))
    _size_in_bytes: Query[int] = Fact("_layout.nbytes", key="size")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _WRAPPERS.update(dict.fromkeys(vars(cls).get("_wraps", ()), cls))

    def _own(self, storage: Storage) -> Self:
        """Become the first owner of the whole of `storage`."""
        self._layout = storage.layout
        self._life = storage.life
        self._tickets = storage.tickets
        self._views = None
        return self._adopt(storage)

    def _sibling(self, layout: Layout | None = None) -> Self:
        sibling = self._blank()
        sibling._layout = layout or self._layout
        sibling._life = self._life
        sibling._tickets = []
        sibling._views = None
        return sibling

    def _view(self, name: Hashable, derive: Callable[[Layout], Layout]) -> Self:
        """Loops take the same views again, so those of one `name` share a layout and tickets."""
        owner: Any = self if self._owner is None else self._owner
        views, key = owner._views, (self._layout, name)
        if views is None or len(views) > _MAX_VIEWS:
            views = owner._views = {}
        layout, tickets = views.get(key) or views.setdefault(key, (derive(self._layout), []))
        view = self._sibling(layout)._borrow(self._live(), self)
        view._tickets = tickets
        return view

    @classmethod
    def _wrap_resource(cls, resource: Storage) -> "Memory":
        wrapper = _WRAPPERS.get(type(resource)) or _WRAPPERS[resource.kind]
        return wrapper._blank()._own(resource)

    @classmethod
    def _foreign_state(cls, handle: CData, site: Site) -> Storage:
        kind = enum_of(MemObjectType).ask(lib.clGetMemObjectInfo, handle, lib.CL_MEM_TYPE)
        flags = enum_of(MemFlags).ask(lib.clGetMemObjectInfo, handle, lib.CL_MEM_FLAGS)
        return _WRAPPERS[kind]._foreign_storage(
            handle, site, kind, int(flags or MemFlags.READ_WRITE)
        )

    @classmethod
    def _foreign_storage(
        cls, handle: CData, site: Site, kind: MemObjectType, flags: int
    ) -> Storage:
        raise NotImplementedError

    def _access(self, writes: bool) -> Access:
        """Check, under the lock, that a command may use this memory."""
        storage, layout = self._live(), self._layout
        if storage.maps:
            storage.close_failed_maps()
            for mapping in storage.maps:
                if writes or mapping.writes:
                    raise mapping.in_the_way()
        if writes and storage.frozen:
            raise ValueError("this Buffer shares a read-only array, so nothing may write to it")
        return storage, layout.offset, layout.stop, writes

    def _collected(self) -> None:
        """Unlike a release, this leaves the wrapper's mappings to their arrays."""
        for mapping in self._resource.maps:
            if mapping.owner == id(self):
                mapping.owner = None
        Handle._collected(self)

    def _let_go(self) -> None:
        storage = self._resource
        if self._views is not None:
            storage.usage.revoke()
        try:
            if storage.maps:
                each(
                    lambda mapping: mapping.close(),
                    [m for m in storage.maps if m.owner == id(self)],
                )
        finally:
            Handle._let_go(self)

    def _identity(self) -> object:
        layout = self._layout
        steps = [s for n, s in zip(layout.shape, layout.strides, strict=True) if n > 1]
        return self._resource, self._life, layout.offset, layout.shape, layout.dtype, *steps
