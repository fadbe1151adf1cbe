"""Platforms and devices, finding them, and their drivers' quirks."""
