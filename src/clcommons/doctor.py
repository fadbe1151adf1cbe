"""`clcommons doctor`: a report on the drivers that were found, and on whether each device works."""

import glob
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import clcommons as cl
from clcommons.devices.discovery import indexed_devices
from clcommons.raw import loader

_SECONDS = 55
_SELF_TEST = ["-m", "clcommons.selftest"]


def _try(index: str, checks: list[str]) -> tuple[bool, list[str]]:
    """Whether a device passes, and what it printed. It gets a process, as a driver may crash."""
    command = [sys.executable, "-P", "-X", "utf8", *_SELF_TEST, *checks]
    environment = os.environ | {"CLCOMMONS_DEVICE": index}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, timeout=_SECONDS, check=False
        )
        output, errors = done.stdout, done.stderr
        ending = f"exit status {done.returncode}" if done.returncode else ""
    except subprocess.TimeoutExpired as expired:
        output, errors = expired.stdout or b"", expired.stderr or b""
        ending = f"no result in {_SECONDS} s"
    if ending:
        output += b"\n".join([f"FAILS: {ending}".encode(), *errors.strip().splitlines()[-3:]])
    return not ending, output.decode(errors="replace").splitlines()


def _limits(device: cl.Device) -> str:
    return (
        f"{device.version.strip()}; {device.max_compute_units} compute units; groups of "
        f"{device.max_work_group_size}; {device.local_mem_size >> 10} KiB local; "
        f"{device.max_mem_alloc_size >> 20} of {device.global_mem_size >> 20} MiB at once; "
        f"{'unified' if device.host_unified_memory else 'its own'} memory; "
        f"{'doubles' if device.double_fp_config else 'no doubles'}"
    )


def examine(is_full: bool) -> int:
    """Print the report, and give the command's status."""
    versions = f"clcommons {cl.__version__}, NumPy {np.__version__}"
    print(f"{versions}, Python {platform.python_version()}, {platform.platform()}")
    for name in sorted(os.environ):
        if name.startswith(("CLCOMMONS_", "OCL_ICD_", "OPENCL_", "POCL_", "RUSTICL_")):
            print(f"{name}={os.environ[name]}")
    if sys.platform == "linux":
        vendors = os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")
        registered = sorted(glob.glob(os.path.join(glob.escape(vendors), "*.icd")))
        print(f"Registered drivers: {', '.join(registered) or 'none in ' + vendors}", flush=True)
    devices = indexed_devices()
    print("Tried:", *loader.attempts, sep="\n  ")
    print("Devices:", flush=True)
    with ThreadPoolExecutor(len(devices) or 1) as threads:  # so that all share one time limit
        checks = [] if is_full else ["a kernel"]
        results = list(threads.map(lambda index: _try(index, checks), devices))
    for (index, device), (works, lines) in zip(devices.items(), results, strict=True):
        verdict = "FAILS" if not works else "passes every check" if is_full else "runs a kernel"
        driver = f"{device.platform.name} {device.driver_version}"
        details = [_limits(device), *lines] if is_full or not works else []
        print(f"  {index} {device.name.strip()} ({driver}): {verdict}", *details, sep="\n    ")
    working = sum(works for works, _ in results)
    if not working:
        print(f"No device works. {loader.ADVICE}")
        return 1
    print(f"The default: {cl.best_device().name.strip()}")
    return int(is_full and working < len(devices))
