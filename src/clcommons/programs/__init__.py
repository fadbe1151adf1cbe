"""Programs, their cache, and the checked launch of their kernels."""
