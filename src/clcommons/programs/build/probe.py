"""Asking the device compiler what a typedef, an enum, a struct or a union is.

A kernel is appended to the program's own source. For a type and for each of its members, it reports
the size, the offset and the kind. C cannot list a struct's members, so their names are guessed from
the text, and the compiler refuses a wrong one. If the members that it confirms leave a gap, every
word of the text is tried.
"""

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clcommons import dtypes
from clcommons.errors import BuildError
from clcommons.execution.context_state import ContextState
from clcommons.execution.queue_state import own_queue
from clcommons.programs.build import cache, compiler
from clcommons.programs.build.declarations import Types
from clcommons.programs.build.diagnostics import messages_of
from clcommons.programs.build.elements import Element, built_in_element
from clcommons.programs.build.source import Source
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, CFunction, call, create

_BUILT_IN = ["", *dtypes.BUILT_IN]
_EXTENSIONS = {"half": "cl_khr_fp16", "double": "cl_khr_fp64"}
_QUIET = '# 1 "probe" 3\n'  # as a system header, of which the compiler gives no warnings
_BOOLEAN, _POINTER, _STRUCT, _UNION = 4, 5, 12, 13  # what __builtin_classify_type gives

type Question = tuple[str, str]
"""A type's name, and the path to one of its parts, such as `.bodies[0].mass`."""


class Answer(NamedTuple):
    built_in: int
    size: int
    offset: int
    alignment: int
    category: int
    is_array: int
    has_either_sign: int


# The comma drops qualifiers and `atomic`, and turns an array into a pointer. Not every device can
# load a half, so that is kept from the comma. Two enums are never compatible with each other,
# though each is with its integer type. The pointer is never followed, and names no address space,
# since `__typeof__` already has one on NVIDIA's compiler.
_MACROS = """
enum clc_unsigned { clc_zero };
enum clc_signed { clc_minus = -1 };
#define CLC_IS(a, b) __builtin_types_compatible_p(a, b)
#define CLC_IS_HALF(e) CLC_IS(__typeof__(e), half)
#define CLC_VALUE(e) ((void)0, __builtin_choose_expr(CLC_IS_HALF(e), 0, e))
#define CLC_ASK(type, path, offset) { \\
    type *clc_p; \\
    CLC_TELL((*clc_p)path, __typeof__(CLC_VALUE((*clc_p)path)), offset) }
#define CLC_TELL(e, t, offset) \\
    *clc_out++ = CLC_IS_HALF(e) ? CLC_HALF : CLC_CODE(t); \\
    *clc_out++ = sizeof(e); \\
    *clc_out++ = offset; \\
    *clc_out++ = __alignof__(e); \\
    *clc_out++ = CLC_IS(t, bool) ? 4 : __builtin_classify_type(CLC_VALUE(e)); \\
    *clc_out++ = __builtin_classify_type(CLC_VALUE(e)) == 5 && !CLC_IS(__typeof__(e), t); \\
    *clc_out++ = CLC_IS_ENUM(t, uint, enum clc_unsigned) || CLC_IS_ENUM(t, int, enum clc_signed);
#define CLC_IS_ENUM(t, base, other) (CLC_IS(t, base) && CLC_IS(other, base) && !CLC_IS(t, other))
"""


def _preamble() -> str:
    """The macros, with one that gives a type's place in the list of built-in types."""
    terms = dict.fromkeys(["", *_EXTENSIONS], "")
    for code, (name, (scalar, _)) in enumerate(dtypes.BUILT_IN.items(), 1):
        terms[scalar if scalar in _EXTENSIONS else ""] += f" + {code} * CLC_IS(t, {name})"
    text = f"#define CLC_HALF {_BUILT_IN.index('half')}\n"
    for scalar, extension in _EXTENSIONS.items():
        text += (
            f"#ifdef {extension}\n#pragma OPENCL EXTENSION {extension} : enable\n"
            f"#define CLC_{scalar}(t) {terms[scalar]}\n#else\n#define CLC_{scalar}(t)\n#endif\n"
        )
    code_of = f"CLC_IS(t, signed char){terms['']} CLC_half(t) CLC_double(t)"
    return f"{text}#define CLC_CODE(t) ({code_of}){_MACROS}"


def _line(name: str, path: str) -> str:
    # Rusticl's compiler never ends if the offset is a difference of pointers.
    items, _, member = path.partition(".")
    offset = f"__builtin_offsetof(__typeof__((*clc_p){items}), {member})" if member else "0"
    return f"CLC_ASK(__typeof__({name}), {path}, {offset})\n"


def _run(
    context: ContextState, sources: Sequence[Source], questions: list[Question]
) -> dict[Question, Answer]:
    """Ask at the end of the first source. The others are needed to link it.

    If the compiler refuses some questions, they are removed from the list and nothing is answered.
    """
    lines = "".join([_line(*question) for question in questions])
    # The driver's names are from after preprocessing, so macros must not apply to them again.
    defined = set(re.findall(r"#\s*define\s+(\w+)", sources[0].all_text))
    clashing = sorted(defined.intersection(re.findall(r"\w+", _preamble() + lines)))
    appendix = "".join([f"\n#undef {name}" for name in clashing]) + f"\n{_preamble()}"
    appendix += "__kernel void clc_probe(__global uint *clc_out) {\n"
    with contextlib.ExitStack() as stack:

        def own(handle: CData, release: CFunction) -> CData:
            stack.callback(context.give_back, release, handle)
            return handle

        parts: list[CData] = []
        for source in sources:
            given = stack.enter_context(source.staged(str))
            text = _QUIET + given.text
            if not parts:  # with `#line`, the questions have the same numbers on every driver
                first_line = (text + appendix).count("\n") + 2
                text += f'{appendix}#line {first_line} "probe"\n{lines}}}\n'
            parts.append(own(compiler.from_text(context, text), lib.clReleaseProgram))
            try:
                compiler.translate(context, parts[-1], source, given, len(sources) == 1, False)
            except BuildError as error:
                messages = messages_of(error.log)
                wrong = {int(m["line"]) - first_line for level, m in messages if "error" in level}
                kept = [asked for place, asked in enumerate(questions) if place not in wrong]
                questions[:] = kept if len(kept) < len(questions) else []
                return {}
        is_whole = len(parts) == 1
        program = (
            parts[0] if is_whole else own(compiler.link(context, parts, ()), lib.clReleaseProgram)
        )
        kernel = own(create(lib.clCreateKernel, program, b"clc_probe"), lib.clReleaseKernel)
        report = ffi.new(f"cl_uint[][{len(Answer._fields)}]", len(questions))
        nbytes = ffi.sizeof(report)
        memory = create(lib.clCreateBuffer, context.handle, lib.CL_MEM_READ_WRITE, nbytes, NULL)
        own(memory, lib.clReleaseMemObject)
        call(lib.clSetKernelArg, kernel, 0, ffi.sizeof("cl_mem"), ffi.new("cl_mem *", memory))
        with context.lock:
            queue = own_queue(context, "probes").handle
            call(lib.clEnqueueNDRangeKernel, queue, kernel, 1, NULL, [1], [1], 0, NULL, NULL)
            call(lib.clEnqueueReadBuffer, queue, memory, True, 0, nbytes, report, 0, NULL, NULL)
        return {asked: Answer(*row) for asked, row in zip(questions, report, strict=True)}


def _parts_of(answers: dict[Question, Answer]) -> dict[Question, list[tuple[str, Question]]]:
    """The name and the question of each confirmed member. An array's item has no name."""
    parts: dict[Question, list[tuple[str, Question]]] = {asked: [] for asked in answers}
    for name, path in answers:
        if found := re.fullmatch(r"(.*)(?:\.(\w+)|\[0\])", path):
            whole = answers.get((name, found[1]))
            if whole and (whole.category in (_STRUCT, _UNION) if found[2] else whole.is_array):
                parts[name, found[1]].append((found[2] or "", (name, path)))
    return parts


def _has_gap(whole: Answer, members: Iterable[Answer]) -> bool:
    """Whether a record has more room between its known members than their alignment explains."""
    end = whole.offset
    for member in sorted(members, key=lambda member: member.offset):
        if member.offset - end >= member.alignment:
            return True
        end = max(end, member.offset + member.size)
    return end == whole.offset or whole.offset + whole.size - end >= whole.alignment


def _ask(
    context: ContextState, sources: Sequence[Source], names: Sequence[str]
) -> dict[Question, Answer]:
    types = Types(sources[0].all_text)
    questions = [(name, path) for name in names for path in dict.fromkeys(["", *types.paths(name)])]
    answers: dict[Question, Answer] = {}
    asked: set[Question] = set()
    while questions:
        asked.update(questions)
        while questions and not (found := _run(context, sources, questions)):
            pass
        answers |= found
        questions, parts = [], _parts_of(answers)
        # A refused guess shows that a macro or a condition has misled the reading of that record.
        misread = {(name, path.rpartition(".")[0]) for name, path in asked - answers.keys()}
        for (name, path), answer in answers.items():
            members = [answers[part] for _, part in parts[name, path]]
            is_record = answer.category in (_STRUCT, _UNION)
            if answer.is_array:
                questions.append((name, f"{path}[0]"))
            elif is_record and (_has_gap(answer, members) or (name, path) in misread):
                questions += [(name, f"{path}.{word}") for word in types.possible_members()]
        questions = [question for question in questions if question not in asked]
    return answers


def resolve(
    context: ContextState, sources: Sequence[Source], names: Sequence[str]
) -> dict[str, Element]:
    """What each of `names` is at the end of the first source. The others are needed to link it."""
    key = cache.key_for(context, "types", *(source.digest for source in sources), *names)
    if entry := cache.load(key):
        answers = {(name, path): Answer(*answer) for name, path, answer in entry[0]}
    else:
        answers = _ask(context, sources, names)
        if answers and all(source.is_complete for source in sources):
            cache.store(key, [(*asked, answer) for asked, answer in answers.items()])
    parts = _parts_of(answers)

    def element(asked: Question) -> Element:
        answer = answers[asked]
        if answer.built_in:
            return built_in_element(_BUILT_IN[answer.built_in], bool(answer.has_either_sign))
        if answer.category in (_BOOLEAN, _POINTER) and not answer.is_array and asked[1]:
            return built_in_element({1: "uchar", 4: "uint", 8: "ulong"}[answer.size], True)
        members = [
            (name, answers[part].offset - answer.offset, element(part))
            for name, part in parts[asked]
            if answers[part].size
        ]
        return Element("", answer.size, tuple(members))

    return {name: element((name, "")) if (name, "") in answers else Element() for name in names}
