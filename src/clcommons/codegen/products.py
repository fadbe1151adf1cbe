"""The tiled product of matrices, for devices whose work-items cooperate."""

from clcommons import dtypes
from clcommons.codegen import loops, numbers
from clcommons.codegen.expression import Node
from clcommons.codegen.kernel_cache import KernelCache, Source, kernel_file
from clcommons.memory.buffer import Buffer, allocate

_ACROSS = 16
_SHORTEST_SPAN, _LONGEST_SPAN = 128, 1 << 30


def tiled_product(cache: KernelCache, a: Node, b: Node) -> Buffer:
    """Multiply stored stacks of matrices of 32- or 64-bit real numbers, into a flat buffer.

    A few tiles alone would leave most of the device idle, so then their terms are split into parts,
    which are added afterwards.
    """
    (matrices, m, terms), n, dtype = a.shape, b.shape[2], a.dtype

    def tiles(each: int) -> int:
        return matrices * -(-m // (cache.group // _ACROSS * each)) * -(-n // (_ACROSS * each))

    is_large = dtype.itemsize == 4 and min(m, n) > 64 and tiles(8) >= cache.compute_units * 0.75
    each = 8 if is_large else 4
    depth = 16 if cache.group == 256 else 8  # smaller groups mean less local memory
    parts = max(min(2 * cache.compute_units // tiles(each), terms // _SHORTEST_SPAN), 1)
    span = min(-(-terms // (parts * depth)) * depth, _LONGEST_SPAN)
    parts = -(-terms // span)
    name = dtypes.c_name(dtype)
    name = "u" * (dtype.kind == "i") + name  # only unsigned overflow is defined
    macros = {
        "T": name,
        "T4": f"{name}4",
        "EACH": each,
        "DEPTH": depth,
        "A_BY_TERMS": int(abs(a.strides[2]) <= abs(a.strides[1])),
        "B_BY_TERMS": int(abs(b.strides[1]) < abs(b.strides[2])),
    }

    def write() -> Source:
        defines = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
        return Source(defines + kernel_file("matmul.cl"))

    size = matrices * m * n
    out = allocate(cache.context, parts * size, dtype)
    cache.kernels(("matmul", *macros.values()), write)["matmul"](
        parts * tiles(each) * cache.group,
        *(a.buffer, a.offset, *a.strides),
        *(b.buffer, b.offset, b.strides[0], b.strides[2], b.strides[1]),
        *(out, matrices, m, n, terms, span),
    )
    if parts == 1:
        return out
    total, body = allocate(cache.context, size, dtype), loops.totals_body(out, size, parts)
    loops.reduce(cache, body, "sum", numbers.monoid("add", dtype), total, dtype, None)
    return total
