"""What a constructor's `flags` may say."""

import functools

from clcommons.enums import MemFlags, Named, member

# Plain integers, because arithmetic on flags is slow.
READ_WRITE, READ_ONLY, WRITE_ONLY = map(
    int, (MemFlags.READ_WRITE, MemFlags.READ_ONLY, MemFlags.WRITE_ONLY)
)
ACCESS = READ_WRITE | READ_ONLY | WRITE_ONLY
NO_HOST_READ = int(MemFlags.HOST_WRITE_ONLY | MemFlags.HOST_NO_ACCESS)
NO_HOST_WRITE = int(MemFlags.HOST_READ_ONLY | MemFlags.HOST_NO_ACCESS)
_HOST_ACCESS = NO_HOST_READ | NO_HOST_WRITE
CHOOSABLE = ACCESS | _HOST_ACCESS | int(MemFlags.ALLOC_HOST_PTR)


@functools.lru_cache(256, typed=True)
def _checked(flags: Named[MemFlags]) -> int:
    bits = int(member(MemFlags, flags, "flags"))
    if bits & ~CHOOSABLE:
        raise ValueError(
            f"flags cannot include {MemFlags(bits & ~CHOOSABLE).name}: "
            "clcommons.wrap(data) copies host data, and with copy=False shares it"
        )
    if (bits & ACCESS).bit_count() > 1 or (bits & _HOST_ACCESS).bit_count() > 1:
        raise ValueError(f"flags contradict each other: {MemFlags(bits).name}")
    return bits if bits & ACCESS else bits | READ_WRITE


def flag_bits(flags: Named[MemFlags]) -> int:
    if flags == "read_write":
        return READ_WRITE
    return _checked(flags if isinstance(flags, (str, int)) else member(MemFlags, flags, "flags"))
