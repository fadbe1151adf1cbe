"""The `clcommons` command."""

import argparse
import enum
import json
import os
import sys
import warnings
from collections.abc import Sequence

import clcommons as cl
from clcommons.devices.discovery import indexed_devices
from clcommons.doctor import examine
from clcommons.programs.build import cache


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
    command.add_argument(
        "--full",
        action="store_true",
        help="check transfers, launches, algorithms and arrays too, for a bug report",
    )
    command.set_defaults(run=lambda arguments: examine(arguments.full))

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
