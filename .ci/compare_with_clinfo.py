"""Check that `clcommons devices --json` agrees with clinfo on its numbers and texts."""

import json
import subprocess
import sys


def output(*command):
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


theirs = [d for platform in output("clinfo", "--json")["devices"] for d in platform["online"]]
ours = output(sys.executable, "-m", "clcommons", "devices", "--json")
compared = 0
for mine, other in zip(ours, theirs, strict=True):
    for key, value in mine.items():
        expected = other.get(f"CL_DEVICE_{key.upper()}")
        # PoCL sizes these two by the memory that is free at the moment.
        is_steady = key not in ("global_mem_size", "max_mem_alloc_size")
        if is_steady and isinstance(value, int | str) and isinstance(expected, int | str):
            compared += 1
            if value != expected and expected != f"CL_{value}".upper():
                sys.exit(f"{key} is {value!r}, and clinfo has {expected!r}")
print(f"{compared} values agree with clinfo")
sys.exit(compared < 50)
