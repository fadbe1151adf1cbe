"""Generating and launching the kernels that arrays and algorithms share."""
