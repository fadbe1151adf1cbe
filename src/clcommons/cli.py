"""The `clcommons` command."""

import argparse
import enum
import glob
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Sequence

import clcommons as cl
from clcommons.devices.discovery import indexed_devices
from clcommons.programs.build import cache
from clcommons.raw import loader

_TRIAL_SECONDS = 120
_TRIAL = """
import numpy as np, clcommons as cl
source = "kernel void square(global int *x) { x[get_global_id(0)] *= x[get_global_id(0)]; }"
with cl.with_default(), cl.Program(source) as program, cl.wrap(range(256), np.int32) as x:
    program["square"](256, x)
    assert (x.read() == np.arange(256) ** 2).all(), "the kernel gave a wrong result"
"""


def _plain(value: object) -> object:
    """An answer as JSON has it."""
    if isinstance(value, enum.Flag):
        return [str(flag.name).lower() for flag in value]
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if isinstance(value, cl.Platform):
        return {key: _plain(answer) for key, answer in value.info().items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(f"{cell!s:{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def show_devices(arguments: argparse.Namespace) -> int:
    devices = indexed_devices()
    if arguments.json:
        listed = [
            {"index": index} | {key: _plain(value) for key, value in device.info().items()}
            for index, device in devices.items()
        ]
        print(json.dumps(listed, indent=2))
        return 0
    best = cl.best_device()
    rows: list[Sequence[object]] = [
        ("", "index", "type", "name", "platform", "OpenCL", "units", "memory")
    ]
    for index, device in devices.items():
        kind = "/".join(str(flag.name) for flag in device.type if flag is not cl.DeviceType.DEFAULT)
        version, memory = device.version.split()[1], f"{device.global_mem_size / 2**30:.1f} GiB"
        names = device.name.strip(), device.platform.name
        rows.append(
            ("*" * (device == best), index, kind, *names, version, device.max_compute_units, memory)
        )
    _print_table(rows)
    print("* is the default. CLCOMMONS_DEVICE chooses another.")
    return 0


def _trial(index: str) -> str | None:
    """Why a device cannot run a kernel. It is tried in another process, as a driver may crash."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _TRIAL],
            env=os.environ | {"CLCOMMONS_DEVICE": index},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"no result in {_TRIAL_SECONDS} s"
    reasons = [f"exit status {done.returncode}", *done.stderr.strip().splitlines()[-3:]]
    return "\n    ".join(reasons) if done.returncode else None


def doctor(arguments: argparse.Namespace) -> int:
    print(f"clcommons {cl.__version__}, Python {sys.version.split()[0]}, {sys.platform}")
    for name in sorted(os.environ):
        if name.startswith(("CLCOMMONS_", "OCL_ICD_", "OPENCL_")):
            print(f"{name}={os.environ[name]}")
    vendors = os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")
    registered = sorted(glob.glob(os.path.join(glob.escape(vendors), "*.icd")))
    print(f"Registered drivers: {', '.join(registered) or 'none in ' + vendors}", flush=True)
    devices = indexed_devices()
    print("Tried:", *loader.attempts, sep="\n  ")
    print("Devices:")
    working = 0
    for index, device in devices.items():
        problem = _trial(index)
        working += problem is None
        verdict = "runs a kernel" if problem is None else f"FAILS: {problem}"
        driver = f"{device.platform.name} {device.driver_version}"
        print(f"  {index} {device.name.strip()} ({driver}): {verdict}")
    if not working:
        print(f"No device works. {loader.ADVICE}")
        return 1
    print(f"The default: {cl.best_device().name.strip()}")
    return 0


def build(arguments: argparse.Namespace) -> int:
    defines = {
        name: value if sign else 1
        for name, sign, value in (d.partition("=") for d in arguments.define)
    }
    with warnings.catch_warnings(record=True) as remarks, cl.with_default():
        warnings.simplefilter("always", cl.CompilerWarning)
        with cl.Program.from_file(
            arguments.file,
            options=arguments.options,
            defines=defines,
            include_dirs=arguments.include,
        ) as program:
            for remark in remarks:
                print(remark.message, file=sys.stderr)
            for name in program:
                print(program[name].signature)
            if not list(program):
                print("clcommons: it builds, but has no kernels", file=sys.stderr)
    return 0


def manage_cache(arguments: argparse.Namespace) -> int:
    if arguments.action == "clear":
        cache.shrink(0)
    sizes = [size for _, size, _ in cache.entries()]
    used = f"{sum(sizes) / 2**20:.1f} of {cache.MAX_BYTES >> 20} MiB"
    print(f"{cache.folder()}: {len(sizes)} entries, {used}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="clcommons", description="OpenCL devices, kernels and caches."
    )
    parser.add_argument("--version", action="version", version=cl.__version__)
    commands = parser.add_subparsers(required=True, title="commands", dest="command")

    command = commands.add_parser("devices", help="list the devices")
    command.add_argument("--json", action="store_true", help="give every answer of each")
    command.set_defaults(run=show_devices)

    command = commands.add_parser(
        "doctor", help="show what was found, and run a kernel on each device"
    )
    command.set_defaults(run=doctor)

    command = commands.add_parser(
        "build", help="build a program, and show its kernels or its errors"
    )
    command.add_argument("file", nargs="+", help="OpenCL C source")
    command.add_argument("-D", dest="define", action="append", default=[], metavar="NAME[=VALUE]")
    command.add_argument("-I", dest="include", action="append", default=[], metavar="FOLDER")
    command.add_argument("--options", default="", help="for the compiler: --options=-cl-std=CL2.0")
    command.set_defaults(run=build)

    command = commands.add_parser("cache", help="show or clear the program cache")
    command.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    command.set_defaults(run=manage_cache)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0 for success, 1 for a failure and 2 for wrong usage."""
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader has had enough
        return 1
    except (cl.Error, OSError, ValueError) as error:
        print(f"clcommons: {error}", file=sys.stderr)
        return 1
