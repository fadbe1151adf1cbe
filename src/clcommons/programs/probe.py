"""Asking the device compiler what a typedef, an enum or a struct is.

A kernel is appended to the program's own source. It reports each type's size, which built-in type
it is, and the bytes of a sample whose members hold known numbers.
"""

import contextlib
import re
import struct
from collections.abc import Sequence

from clcommons import dtypes
from clcommons.errors import BuildError
from clcommons.programs import cache, compiler
from clcommons.programs.elements import FIRST_MARK, LAST_MARK, Element, built_in_element
from clcommons.programs.source import Unit
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, CFunction, call, create
from clcommons.runtime.site import Site

_HEADER = struct.Struct("II")
_SAMPLE_BYTES = 4096  # a larger record is checked by its size alone
_STRIDE = _HEADER.size + _SAMPLE_BYTES
_BUILT_IN = ["", *dtypes.BUILT_IN]
_EXTENSIONS = {"half": "cl_khr_fp16", "double": "cl_khr_fp64"}
_QUIET = '# 1 "probe" 3\n'  # as a system header, of which the compiler says nothing


def _which_built_in(name: str) -> str:
    terms = []
    for code, (other, (scalar, lanes)) in enumerate(dtypes.BUILT_IN.items(), 1):
        term = f"+ {code} * __builtin_types_compatible_p({name}, {other})\n"
        if other == "char":
            term += f"+ {code} * __builtin_types_compatible_p({name}, signed char)\n"
        if scalar in _EXTENSIONS and (scalar, lanes) != ("half", 1):
            term = f"#ifdef {_EXTENSIONS[scalar]}\n{term}#endif\n"
        terms.append(term)
    return "".join(terms)


def _probe_text(names: Sequence[str]) -> str:
    # The marks are not constants, because NVIDIA's compiler misplaces those after a 3-vector.
    marks = ", ".join(f"clc_zero - {-mark}" for mark in range(FIRST_MARK, LAST_MARK - 1, -1))
    head = "".join(
        f"#ifdef {extension}\n#pragma OPENCL EXTENSION {extension} : enable\n#endif\n"
        for extension in _EXTENSIONS.values()
    )
    head += '#pragma clang diagnostic ignored "-Wint-conversion"\n'  # for members that are pointers
    body = "".join(
        f"""
        ((__global unsigned *)clc_out)[0] = 0\n{_which_built_in(name)};
        ((__global unsigned *)clc_out)[1] = sizeof({name});
        if (sizeof({name}) <= {_SAMPLE_BYTES}) {{
            struct {{ {name} clc_value; }} clc_sample = {{{marks}}};
            for (int clc_i = 0; clc_i < sizeof({name}); clc_i++)
                clc_out[{_HEADER.size} + clc_i] = ((volatile __private char *)&clc_sample)[clc_i];
        }}
        clc_out += {_STRIDE};"""
        for name in names
    )
    opening = "__kernel void clc_probe(__global char *clc_out) { int clc_zero = get_global_id(0);"
    return f"\n{head}{opening}{body}\n}}\n"


def _without_macros(text: str, options: str, appendix: str) -> str:
    """The driver's names are from after preprocessing, so macros must not apply to them again."""
    defined = {*re.findall(r"#\s*define\s+(\w+)", text), *re.findall(r"-D\s*(\w+)", options)}
    clashing = sorted(defined.intersection(re.findall(r"\w+", appendix)))
    return "".join(f"\n#undef {name}" for name in clashing) + appendix


def _run(site: Site, units: Sequence[Unit], appendix: str, nbytes: int) -> bytes:
    with contextlib.ExitStack() as stack:

        def own(handle: CData, release: CFunction) -> CData:
            stack.callback(site.give_back, release, handle)
            return handle

        parts: list[CData] = []
        translate = compiler.build if len(units) == 1 else compiler.compile_only
        for source, options in units:
            text = source.text + ("" if parts else _without_macros(source.text, options, appendix))
            parts.append(own(compiler.from_text(site, _QUIET + text), lib.clReleaseProgram))
            translate(site, parts[-1], options, None, False)
        is_whole = len(parts) == 1
        program = (
            parts[0] if is_whole else own(compiler.link(site, parts, ""), lib.clReleaseProgram)
        )
        kernel = own(create(lib.clCreateKernel, program, b"clc_probe"), lib.clReleaseKernel)
        memory = create(lib.clCreateBuffer, site.handle, lib.CL_MEM_READ_WRITE, nbytes, NULL)
        own(memory, lib.clReleaseMemObject)
        call(lib.clSetKernelArg, kernel, 0, ffi.sizeof("cl_mem"), ffi.new("cl_mem *", memory))
        report = ffi.new("char[]", nbytes)
        with site.lock:
            queue = site.own_lane("probes").handle
            call(lib.clEnqueueNDRangeKernel, queue, kernel, 1, NULL, [1], [1], 0, NULL, NULL)
            call(lib.clEnqueueReadBuffer, queue, memory, True, 0, nbytes, report, 0, NULL, NULL)
        return bytes(ffi.buffer(report))


def _ask(site: Site, units: Sequence[Unit], names: Sequence[str]) -> list[Element]:
    try:
        report = _run(site, units, _probe_text(names), len(names) * _STRIDE)
    except BuildError:  # an incomplete type, which must not spoil the rest
        return [_ask(site, units, [name])[0] for name in names] if len(names) > 1 else [Element()]
    return [_decode(report[start:]) for start in range(0, len(report), _STRIDE)]


def _decode(report: bytes) -> Element:
    code, size = _HEADER.unpack_from(report)
    if code:
        return built_in_element(_BUILT_IN[code])
    return Element("", size, report[_HEADER.size :][:size] if size <= _SAMPLE_BYTES else b"")


def resolve(site: Site, units: Sequence[Unit], names: Sequence[str]) -> dict[str, Element]:
    """What each of `names` is at the end of the first unit. The others are needed to link it."""
    texts = [text for source, options in units for text in (source.text, options)]
    key = cache.key_for(site, "types", *texts, *names)
    is_cacheable = all(unit.source.is_complete for unit in units)
    if is_cacheable and (entry := cache.load(key)):
        elements = [Element(*facts)._replace(sample=s) for facts, s in zip(*entry, strict=True)]
    else:
        elements = _ask(site, units, names)
        if is_cacheable and all(element.size for element in elements):
            cache.store(key, [e[:2] for e in elements], [e.sample for e in elements])
    return dict(zip(names, elements, strict=True))
