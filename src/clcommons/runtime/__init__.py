"""Platforms, devices, contexts, queues and events, and the ownership that they share."""
