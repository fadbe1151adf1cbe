"""The pinned block through which a context's short transfers reach a discrete GPU."""

from clcommons.conversion import Array
from clcommons.memory.commands import NON_BLOCKING_LIMIT
from clcommons.memory.layout import Layout
from clcommons.memory.pinning import PinnedBlock
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.runtime.lane import Lane

# Long enough for a short kernel. The context's other threads wait meanwhile.
_PATIENCE_SECONDS = 50e-6


class Shuttle(PinnedBlock):
    """It is used under the lock, for a transfer that has no other lane's work to follow."""

    _left_on: Lane | None = None  # from which a read that was given up may still arrive

    def carry(
        self, storage: Storage, layout: Layout, host: Array, upward: bool, lane: Lane
    ) -> bool:
        """Make a transfer, or tell that it must take the long way, which also explains failures."""
        pointer, nbytes = self.pointer, layout.nbytes
        if self._left_on is not None:
            if not self._left_on.busy:
                self._left_on = None
            elif self._left_on is not lane:
                return False
        if lane.busy:
            if upward or nbytes > NON_BLOCKING_LIMIT:
                return False
            self._left_on = lane
            if not lane.run_within(
                _PATIENCE_SECONDS, storage.transfer_steps(layout, pointer, False)
            ):
                return False
            self._left_on = None
        elif layout.contiguous and not storage.is_image:
            here = ffi.from_buffer(host)
            return not lib.clc_copy_through(
                lane.handle, storage.handle, layout.offset, nbytes, here, pointer, upward
            )
        else:
            if upward:
                ffi.memmove(pointer, host, nbytes)
            lane.run_now(storage.transfer_steps(layout, pointer, upward))
        if not upward:
            ffi.memmove(host, pointer, nbytes)
        return True
