"""What buffers, images and pipes have in common: they are all a `cl_mem`."""

from typing import Any, ClassVar, Self

from clcommons.enums import MemFlags, MemObjectType
from clcommons.errors import Error
from clcommons.execution.context_state import ContextState
from clcommons.execution.hazards import Access
from clcommons.execution.wrappers import ContextObject, context_query
from clcommons.memory.layout import Layout
from clcommons.memory.storage import Storage
from clcommons.objects.handle import CachedQuery, new_owner, state_of
from clcommons.objects.query import BOOL, PROPERTIES, UINT, Decoder, Query, enum_of
from clcommons.raw import core, lib
from clcommons.raw.calls import CData, address_of

_WRAPPERS: dict[object, type["Memory"]] = {}


def still_mapped(for_writing: bool) -> Error:
    return Error(
        f"this memory is still mapped for {'writing' if for_writing else 'reading'}: release "
        "the mapping, or leave its `with` block, first",
        lib.CL_INVALID_OPERATION,
    )


class Memory(ContextObject[Storage]):
    """A memory object."""

    __slots__ = ("_layout", "_life")
    _c_type = "cl_mem"
    _state_type = Storage
    _prefix = "CL_MEM_"
    _getter = lib.clGetMemObjectInfo
    _wraps: ClassVar[tuple[object, ...]] = ()
    _layout: Layout
    _life: int

    def _whole(self) -> "Memory | None":
        storage: Any = self._resource
        if isinstance(storage.parent, Storage):
            return new_owner(Memory, storage.parent)
        return None if self._layout.nbytes == storage.layout.nbytes else new_owner(Memory, storage)

    def _map_count(self) -> int:
        mappings = self._resource.hazards.mappings
        return len(mappings.readers.entries) + len(mappings.writers.entries) if mappings else 0

    context = context_query()
    type: Query[MemObjectType] = CachedQuery("_resource.kind")
    flags: Query[MemFlags] = CachedQuery("_resource.named_flags")
    offset: Query[int] = CachedQuery(
        lambda self: self._layout.offset - self._resource.layout.offset
    )
    associated_memobject = Query(_whole)
    map_count = CachedQuery(_map_count)
    host_ptr = Query(Decoder("void *", address_of))
    reference_count = Query(UINT)
    uses_svm_pointer = Query(BOOL, (2, 0))
    properties = Query(PROPERTIES, (3, 0))
    _size_in_bytes: Query[int] = CachedQuery("_layout.nbytes", key="size")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _WRAPPERS.update(dict.fromkeys(vars(cls).get("_wraps", ()), cls))

    def _own(self, storage: Storage) -> Self:
        """Become an owner of the whole of `storage`."""
        self._layout = storage.layout
        self._life = storage.life
        return self._adopt(storage)

    def _sibling(self, layout: Layout | None = None) -> Self:
        sibling = self._blank()
        sibling._layout, sibling._life = layout or self._layout, self._life
        return sibling

    @classmethod
    def _wrap_resource(cls, resource: Storage) -> "Memory":
        wrapper = _WRAPPERS.get(type(resource)) or _WRAPPERS[resource.kind]
        return object.__new__(wrapper)._own(resource)

    @classmethod
    def _foreign_state(cls, handle: CData, context: ContextState) -> Storage:
        kind = enum_of(MemObjectType).ask(lib.clGetMemObjectInfo, handle, lib.CL_MEM_TYPE)
        flags = enum_of(MemFlags).ask(lib.clGetMemObjectInfo, handle, lib.CL_MEM_FLAGS)
        return _WRAPPERS[kind]._foreign_storage(
            handle, context, kind, int(flags or MemFlags.READ_WRITE)
        )

    @classmethod
    def _foreign_storage(
        cls, handle: CData, context: ContextState, kind: MemObjectType, flags: int
    ) -> Storage:
        raise NotImplementedError

    def extract(self) -> CData:
        """The CFFI handle, borrowed."""
        self._live().hazards.announce_write()
        return super().extract()

    def _access(self, writes: bool) -> Access:
        check_usable(self._live(), writes)
        return Access(self._resource, self._layout.offset, self._layout.stop, writes)

    def _identity(self) -> object:
        layout = self._layout
        steps = [s for n, s in zip(layout.shape, layout.strides, strict=True) if n > 1]
        return self._resource, self._life, layout.offset, layout.shape, layout.dtype, *steps


core.register(Memory=Memory)


def check_usable(storage: Storage, writes: bool) -> None:
    """Raise unless a user's command may use `storage` now. Call it under the lock."""
    mappings = storage.hazards.mappings
    if mappings and (writes or mappings.writers.entries):
        raise still_mapped(bool(mappings.writers.entries))
    if writes and storage.hazards.is_read_only:
        raise ValueError("this Buffer shares a read-only array, so nothing may write to it")


def layout_of(memory: Memory) -> Layout:
    return memory._layout


def view_of[M: Memory](memory: M, layout: Layout) -> M:
    return memory._sibling(layout)._borrow(state_of(memory), memory)


class InternalView(Memory):
    """The library's own way to some memory, which works while that is mapped or has no owner.

    Whoever makes one holds the storage until releasing it.
    """

    __slots__ = ("nbytes",)

    def __init__(self, memory: Memory) -> None:
        storage, self._layout = state_of(memory), layout_of(memory)
        self._life, self.nbytes = storage.life, self._layout.nbytes
        self._borrow(storage, storage.context.lender)

    def _access(self, writes: bool) -> Access:
        return Access(self._resource, self._layout.offset, self._layout.stop, writes)
