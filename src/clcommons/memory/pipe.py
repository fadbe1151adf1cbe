"""Pipes: queues of packets between kernels."""

from typing import TYPE_CHECKING

from clcommons.checks import to_size
from clcommons.conversion import DType
from clcommons.enums import MemFlags, MemObjectType
from clcommons.errors import UnsupportedError
from clcommons.memory.allocation import check_size
from clcommons.memory.base import Memory
from clcommons.memory.buffer import type_name
from clcommons.memory.layout import dense_layout
from clcommons.memory.storage import Storage
from clcommons.raw import lib
from clcommons.raw.calls import NULL, CData, create
from clcommons.runtime.context import Context, chosen_context, require
from clcommons.runtime.query import POINTER_PROPERTIES, UINT, Query
from clcommons.runtime.site import Site

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_FLAGS = int(MemFlags.READ_WRITE | MemFlags.HOST_NO_ACCESS)
_MAX_PACKETS = 2**31 - 1


class PipeStorage(Storage):
    __slots__ = ()
    kind = MemObjectType.PIPE


class Pipe(Memory):
    """A first-in, first-out queue that one kernel writes and another reads. The host cannot.

    Args:
        max_packets: How many packets it holds.
        dtype: The type of a packet.
    """

    __slots__ = ()
    _wraps = (MemObjectType.PIPE,)
    _prefix = "CL_PIPE_"
    _getter = lib.clGetPipeInfo

    packet_size = Query(UINT)
    max_packets = Query(UINT)
    properties = Query(POINTER_PROPERTIES, (3, 0))

    def __init__(
        self, max_packets: int, dtype: "DTypeLike", *, context: Context | None = None
    ) -> None:
        self._begin()
        count, context = to_size(max_packets, "max_packets", 1), chosen_context(context)
        layout = dense_layout(count, dtype)
        packet = layout.nbytes // count
        with context._resource.lock:
            site = context._live()
            require(site, (2, 0), "a pipe")
            for device in site.devices.values():
                if device._version() < (2, 0) or not device.max_pipe_args:
                    raise UnsupportedError(f"{device.name} has no pipes")
                if packet > device.pipe_max_packet_size:
                    limit = device.pipe_max_packet_size
                    raise ValueError(f"dtype has {packet} bytes, and the limit is {limit}")
            check_size(site, layout.nbytes)
            if count > _MAX_PACKETS:
                raise ValueError(f"max_packets is {count}, and the limit is {_MAX_PACKETS}")
            handle = create(lib.clCreatePipe, site.handle, _FLAGS, packet, count, NULL)
            self._own(PipeStorage(handle, site, layout, _FLAGS))

    @classmethod
    def _foreign_storage(
        cls, handle: CData, site: Site, kind: MemObjectType, flags: int
    ) -> Storage:
        count = UINT.ask(cls._getter, handle, lib.CL_PIPE_MAX_PACKETS)
        packet = UINT.ask(cls._getter, handle, lib.CL_PIPE_PACKET_SIZE)
        return PipeStorage(handle, site, dense_layout((count, packet), None), flags)

    @property
    def dtype(self) -> DType:
        """The type of a packet."""
        return self._layout.dtype

    def _describe(self) -> str:
        return f"of {self.max_packets} {type_name(self.dtype)}"
