"""Checking a kernel's arguments and work sizes, and launching it."""
