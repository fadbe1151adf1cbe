"""Buffers, images, samplers, shared virtual memory and pipes."""
