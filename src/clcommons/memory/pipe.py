"""Pipes: queues of packets between kernels."""

from typing import TYPE_CHECKING

from clcommons.checks import to_size
from clcommons.conversion import DType
from clcommons.enums import MemFlags, MemObjectType
from clcommons.errors import UnsupportedError
from clcommons.execution.context_state import ContextState
from clcommons.execution.wrappers import Context, chosen_context
from clcommons.memory.allocation import check_size
from clcommons.memory.base import Memory
from clcommons.memory.buffer import type_name
from clcommons.memory.layout import dense_layout
from clcommons.memory.storage import Storage
from clcommons.objects.handle import (
    lock_of,
    state_of,
)
from clcommons.objects.query import POINTER_PROPERTIES, UINT, Query, version_of
from clcommons.raw import lib
from clcommons.raw.calls import NULL, CData, create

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
        context: The default is the current one.

    Raises:
        UnsupportedError: The device has no pipes.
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
        with lock_of(context):
            state = state_of(context)
            state.require((2, 0), "a pipe")
            for device in state.devices.values():
                if version_of(device) < (2, 0) or not device.max_pipe_args:
                    raise UnsupportedError(f"{device.name} has no pipes")
                if packet > device.pipe_max_packet_size:
                    limit = device.pipe_max_packet_size
                    raise ValueError(f"dtype has {packet} bytes, and the limit is {limit}")
            check_size(state, layout.nbytes)
            if count > _MAX_PACKETS:
                raise ValueError(f"max_packets is {count}, and the limit is {_MAX_PACKETS}")
            handle = create(lib.clCreatePipe, state.handle, _FLAGS, packet, count, NULL)
            self._own(PipeStorage(handle, state, layout, _FLAGS))

    @classmethod
    def _foreign_storage(
        cls, handle: CData, context: ContextState, kind: MemObjectType, flags: int
    ) -> Storage:
        count = UINT.ask(cls._getter, handle, lib.CL_PIPE_MAX_PACKETS)
        packet = UINT.ask(cls._getter, handle, lib.CL_PIPE_PACKET_SIZE)
        return PipeStorage(handle, context, dense_layout((count, packet), None), flags)

    @property
    def dtype(self) -> DType:
        """The type of a packet."""
        return self._layout.dtype

    def _describe(self) -> str:
        return f"of {self.max_packets} {type_name(self.dtype)}"
