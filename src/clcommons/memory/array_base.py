"""NumPy arrays over memory that NumPy does not own."""

import numpy as np

from clcommons.conversion import Array
from clcommons.memory.layout import Layout


class ArrayBase:
    """The base of NumPy arrays over memory that `keep` keeps alive. It goes with the last one."""

    def __init__(self, address: int, nbytes: int, keep: object, writeable: bool = True) -> None:
        self.keep = keep
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, not writeable),
        }

    def array(self, layout: Layout) -> Array:
        """An array with the shape and strides of `layout`, from the first byte on."""
        return np.ndarray(layout.shape, layout.dtype, np.asarray(self), 0, layout.strides)
