from typing import Any


def from_pyopencl(thing: Any) -> Any:
    return None
