"""Reading and writing at computed offsets. The caller sees that they are in range."""

import numpy as np

from clcommons.array.array_object import (
    Array,
    check_writable,
    is_contiguous,
    new_stored,
    node_of,
    record,
    stored_node,
)
from clcommons.array.creation import positions
from clcommons.array.promotion import BOOL, constant
from clcommons.array.shapes import broadcast
from clcommons.codegen.expression import INT64, Node, pointer, typed
from clcommons.codegen.operations import GATHER, RAISE_TO, SCATTER, SEARCH_LEFT, SEARCH_RIGHT
from clcommons.objects.handle import state_of

_UINT32 = np.dtype(np.uint32)
_SEARCHED_AS = {"bool": "uint8", "float16": "float32"}


def gather(x: Array, offsets: Array) -> Array:
    """The elements of `x` at these offsets from its first. It fuses as elementwise work does."""
    return record(
        x.device,
        typed(GATHER, x.dtype, x.dtype, INT64),
        (pointer(stored_node(x)), node_of(offsets)),
    )


def scatter(
    x: Array, offsets: Array, values: Array, where: Array | None = None, in_order: bool = False
) -> None:
    """Write `values` at offsets in `x`. Unless it is `in_order`, no two may go to the same."""
    target, evaluator = stored_node(x), x.device.evaluator
    check_writable(target)
    # This computes every operand that reads `x`, but for a view of it, which is copied.
    operands = [node_of(a) for a in (offsets, values, *([] if where is None else [where]))]
    copies = [
        a.copy()
        if node_of(a).buffer is not None and state_of(node_of(a).buffer) is state_of(target.buffer)
        else a
        for a in (offsets, values)
    ]
    operands[:2] = map(node_of, copies)
    state_of(target.buffer).hazards.announce_write()
    args = pointer(target, True), *operands, *([constant(True, BOOL)] if where is None else [])
    op = typed(SCATTER, BOOL, x.dtype, INT64, x.dtype, BOOL)
    evaluator.run(Node(op, args, broadcast(*(arg.shape for arg in args))), in_order)


def is_last_of_its_kind(keys: Array, count: int) -> Array:
    """For each of `keys`, which are below `count`, whether no later one is the same."""
    if keys.size >= 2**32:
        raise ValueError(f"an assignment takes fewer than 2^32 indices, not {keys.size}")
    device, lasts = keys.device, new_stored(keys.device, (count,), _UINT32)
    places = positions(device, keys.shape)
    table, zero = pointer(node_of(lasts), True), constant(0, _UINT32)
    clear = typed(SCATTER, BOOL, _UINT32, INT64, _UINT32, BOOL)
    device.evaluator.run(
        Node(clear, (table, stored_node(keys), zero, constant(True, BOOL)), keys.shape)
    )
    claim = typed(RAISE_TO, _UINT32, _UINT32, INT64, _UINT32)
    device.evaluator.run(Node(claim, (table, node_of(keys), node_of(places)), keys.shape))
    return gather(lasts, keys) == places


def search_sorted(items: Array, values: Array, is_right: bool) -> Array:
    """Where `values` belong among sorted real `items` of one axis."""
    dtype = items.device.narrowed(np.result_type(items.dtype, values.dtype))
    dtype = np.dtype(_SEARCHED_AS.get(dtype.name, dtype))
    table = items.astype(dtype, copy=not is_contiguous(stored_node(items)))
    op = typed(SEARCH_RIGHT if is_right else SEARCH_LEFT, INT64, dtype, INT64, dtype)
    return record(
        items.device,
        op,
        (pointer(stored_node(table)), constant(items.size, INT64), node_of(values)),
    )
