"""What every OpenCL object has: a wrapper, a shared resource, queries and leak tracking."""
