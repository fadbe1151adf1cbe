"""Buffers, images, shared virtual memory and pipes."""
