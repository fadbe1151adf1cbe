"""Contexts, queues and events, and the path of a command to the driver."""
