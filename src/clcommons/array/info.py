"""The standard's inspection functions."""

from typing import Any

import numpy as np

from clcommons.array.device import NAMES, ArrayDevice, chosen_device
from clcommons.conversion import DType
from clcommons.devices.discovery import devices

_MAX_DIMENSIONS = 32


class __array_namespace_info__:
    """What this namespace and its devices can do."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features of the standard that there are."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": _MAX_DIMENSIONS,
        }

    def default_device(self) -> ArrayDevice:
        """The device of the current context."""
        return chosen_device()

    def devices(self) -> tuple[Any, ...]:
        """What `device=` can take: the default device, and then the others."""
        default = chosen_device()
        return default, *(device for device in devices() if default != device)

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes that Python's numbers get on a device."""
        kinds = {
            "real floating": float,
            "complex floating": complex,
            "integral": int,
            "indexing": int,
        }
        return {name: chosen_device(device).checked(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes that a device has, by name, and only those of `kind` if given."""
        chosen = chosen_device(device)
        return {
            name: dtype
            for name in NAMES
            if name != "float16" and chosen.narrowed(dtype := np.dtype(name)) == dtype
            if kind is None or np.isdtype(dtype, kind)
        }
