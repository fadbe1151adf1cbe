"""The program cache on disk. It is disposable: whatever goes wrong with it is a miss.

An entry is a file named by its key: a digest of the key and all that follows, a line of JSON, and
the blobs whose lengths that gives.
"""

__lazy_modules__ = ["hashlib", "json"]


import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from clcommons.execution.context_state import ContextState

FORMAT = 2
MAX_BYTES = 256 << 20
_SUFFIXES = (".clcommons", ".clcommons-partial")
_DIGEST_SIZE = 32
# Settings through which drivers change what they compile.
_DRIVER_SETTINGS = ("POCL_", "OCLGRIND_", "CL_CONFIG_", "AMD_OCL_", "IGC_", "RUSTICL_")


def folder() -> str:
    """`CLCOMMONS_CACHE_DIR`, or the place that the system has for a user's caches."""
    if chosen := os.environ.get("CLCOMMONS_CACHE_DIR"):
        return chosen
    variable, usual = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return os.path.join(os.environ.get(variable) or os.path.expanduser(usual), "clcommons")


def key_for(context: ContextState, *what: str) -> str:
    hardware = [
        (device.name, device.vendor_id, device.version, device.driver_version, device.extensions)
        for device in context.devices.values()
    ]
    settings = sorted((k, os.environ[k]) for k in os.environ if k.startswith(_DRIVER_SETTINGS))
    described = json.dumps(
        [FORMAT, context.platform.name, context.platform.version, hardware, settings, what]
    )
    return hashlib.sha256(described.encode()).hexdigest()


def _digest(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def _is_ours(status: os.stat_result) -> bool:
    """An entry is code that will run, so nobody else may have been able to write it."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def load(key: str) -> tuple[Any, list[bytes]] | None:
    """The facts and the blobs that were stored under `key`."""
    path = os.path.join(folder(), key + _SUFFIXES[0])
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_BYTES or not _is_ours(status):
                return None
            digest, body = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    if digest != _digest(key, body):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by the last use
    header, _, rest = body.partition(b"\n")
    facts, lengths = json.loads(header)
    blobs, start = [], 0
    for length in lengths:
        blobs.append(rest[start : start + length])
        start += length
    return facts, blobs


def store(key: str, facts: object, blobs: Sequence[bytes] = ()) -> None:
    header = json.dumps([facts, [len(blob) for blob in blobs]]).encode()
    body = b"".join([header, b"\n", *blobs])
    partial = os.path.join(folder(), os.urandom(16).hex() + _SUFFIXES[1])
    try:
        os.makedirs(folder(), 0o700, exist_ok=True)
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_digest(key, body) + body)
        os.replace(partial, os.path.join(folder(), key + _SUFFIXES[0]))
        shrink(MAX_BYTES)
    except OSError:
        with contextlib.suppress(OSError):
            os.remove(partial)


def entries() -> list[tuple[float, int, str]]:
    """The time of last use, the size and the path of each entry, oldest first."""
    found = []
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError),
        os.scandir(folder()) as listing,
    ):
        for entry in listing:
            with contextlib.suppress(FileNotFoundError):  # another process has evicted it
                if entry.name.endswith(_SUFFIXES) and entry.is_file():
                    found.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return sorted(found)


def shrink(nbytes: int) -> None:
    """Remove the entries that have gone unused longest, until no more than `nbytes` are left."""
    total = 0
    for _, size, path in reversed(entries()):
        total += size
        if total > nbytes or not nbytes:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
