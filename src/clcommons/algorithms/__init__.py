"""Parallel building blocks on typed buffers.

Results follow NumPy, and are the same bits on every run. Each takes `queue=`, works on slices,
and keeps program order as a plain verb does.
"""

from clcommons.algorithms.each import Elementwise, elementwise
from clcommons.algorithms.reductions import Reduction, argmax, argmin, dot, max, min, reduction, sum
from clcommons.algorithms.scans import compress, scan
from clcommons.algorithms.sorting import sort

__all__ = [
    "Elementwise", "Reduction", "argmax", "argmin", "compress", "dot", "elementwise", "max", "min",
    "reduction", "scan", "sort", "sum",
]  # fmt: skip
