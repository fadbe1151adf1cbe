"""Making one self-contained text of a program's sources, defines and included files.

So no value or path goes through a driver's option parser, and the text alone keys the cache.
"""

import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from clcommons import dtypes

type Path = str | os.PathLike[str]

MAX_CHARACTERS = 1 << 26
MAX_INCLUDE_DEPTH = 100

# Left for `re` to compile at first use, which many programs never come to.
_COMMENT_OR_LITERAL = r"""(?s)//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_DIRECTIVE = r"""\s*#\s*(\w+)\s*("[^"]*"|<[^>]*>|!\s*defined[\s(]*\w+|\w*)"""
_MACRO = r"(?a)[A-Za-z_]\w*(\([\w, .]*\))?"


class Part(NamedTuple):
    """A text, under its path if it is a file's."""

    name: str
    text: str
    is_file: bool = False


class Line(NamedTuple):
    file: str
    number: int
    text: str


class Source(NamedTuple):
    """What the compiler gets. It `is_complete` unless the compiler may read further files."""

    lines: list[Line]
    is_complete: bool

    @property
    def text(self) -> str:
        return "".join([line.text + "\n" for line in self.lines])


class Unit(NamedTuple):
    """One text that went into a program, with the options that it was compiled with."""

    source: Source
    options: str


def read_part(path: Path) -> Part:
    with open(os.fspath(path), encoding="utf-8-sig", errors="replace") as file:
        return Part(os.fspath(path), file.read(MAX_CHARACTERS + 1), True)


def _blank_comments(text: str) -> str:
    return re.sub(
        _COMMENT_OR_LITERAL,
        lambda found: re.sub(r"[^\n]", " ", found[0]) if found[0][0] == "/" else found[0],
        text,
    )


def _c_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer | np.bool_):
        return f"{int(value)}{'UL' if int(value) >= 2**63 else ''}"
    if isinstance(value, float | np.floating):
        if math.isfinite(value):
            return f"{float(value)!r}{'' if isinstance(value, float) else 'f'}"
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "(-INFINITY)"
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return dtypes.c_name(value)
    raise TypeError(f"defines takes text, numbers, dtypes or None, not {type(value).__name__}")


def define_texts(defines: Mapping[str, object] | None) -> dict[str, str]:
    """Each macro's replacement as C text that cannot reach past its own line."""
    if not isinstance(defines, Mapping | None):
        raise TypeError(f"defines must be a dict, not {type(defines).__name__}")
    texts = {name: _c_text(value) for name, value in (defines or {}).items()}
    for name, text in texts.items():
        if not isinstance(name, str) or not re.fullmatch(_MACRO, name):
            raise ValueError(f"defines: {name!r} is not the name of a macro")
        if re.search(r"[\r\n\0]|(\\|\?\?/)\s*$", text) or "/*" in re.sub(
            _COMMENT_OR_LITERAL, "", text
        ):
            raise ValueError(f"defines: the value of {name} must end on its line, unlike {text!r}")
    return texts


class Recipe(NamedTuple):
    """What a program's source is made from."""

    parts: tuple[Part, ...]
    defines: dict[str, str]
    include_dirs: tuple[str, ...]

    def assemble(self, options: str, headers: Mapping[str, str] | None = None) -> Source:
        listed = re.findall(r"""(?:^|\s)-I\s*(?:"([^"]*)"|(\S+))""", options) if options else []
        folders = [*self.include_dirs, *("".join(found) for found in listed), os.curdir]
        assembly = _Assembly(folders, self.defines, headers or {})
        for part in self.parts:
            assembly.add(part, ())
        return Source(assembly.lines, assembly.is_complete and "-include" not in options)


def recipe(
    parts: Iterable[Part], defines: Mapping[str, object] | None, include_dirs: Path | Iterable[Path]
) -> Recipe:
    given = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
    folders = tuple(map(os.path.abspath, given))
    for folder in folders:
        if not os.path.isdir(folder):
            raise NotADirectoryError(f"include_dirs: there is no folder {folder}")
    return Recipe(tuple(parts), define_texts(defines), folders)


def _guard_of(code: list[str]) -> str | None:
    """The macro of an include guard that encloses the whole file."""
    found = [re.match(_DIRECTIVE, line) for line in code if line.strip()]
    directives = [
        (match[1], re.split(r"\W", match[2])[-1]) if match else ("", "") for match in found
    ]
    if len(directives) < 3 or directives[1] != ("define", directives[0][1]):
        return None
    if directives[0][0] != "ifndef" and not (found[0] and found[0][2].startswith("!")):
        return None
    depth = 0
    for word, _ in directives[:-1]:
        depth += word.startswith("if") - (word == "endif")
        if not depth or (depth == 1 and word.startswith("el")):
            return None
    return directives[0][1]


class _Assembly:
    """Puts files in place of `#include` lines. Conditions are left to the compiler."""

    def __init__(
        self, folders: list[str], defines: dict[str, str], headers: Mapping[str, str]
    ) -> None:
        self.folders, self.defines, self.headers = folders, defines, headers
        self.lines = [
            Line("<defines>", number, f"#define {name} {text}")
            for number, (name, text) in enumerate(defines.items(), 1)
        ]
        self.is_complete = True
        self._characters = 0
        self._guarded: list[set[str]] = [set()]  # what is surely in, for each open condition
        self._once: dict[str, str] = {}

    def add(self, part: Part, including: tuple[str, ...]) -> None:
        text = part.text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise ValueError(f"{part.name}: the source is over {MAX_CHARACTERS:,} characters long")
        if "\0" in text:
            raise ValueError(f"{part.name} has NUL bytes: it must be text, saved as UTF-8")
        lines = [Line(part.name, n, line) for n, line in enumerate(text.split("\n"), 1)]
        if "include" not in text and not including:
            self.lines += lines
            return
        self.is_complete &= "__has_include" not in text
        code = _blank_comments(text).split("\n")
        identity = os.path.realpath(part.name) if part.is_file else part.name
        guard = _guard_of(code) if including else None
        once = None
        if including and any(re.match(r"\s*#\s*pragma\s+once\b", line) for line in code):
            once = self._once.setdefault(identity, f"CLCOMMONS_ONCE_{len(self._once)}")
        if any(guards & {guard, once} for guards in self._guarded):
            return
        if identity in including or len(including) > MAX_INCLUDE_DEPTH:
            self.lines.append(lines[0]._replace(text="#error this file's includes never end"))
            return
        self._guarded[-1] |= set(filter(None, [guard, once]))
        if once:
            self.lines += [Line(part.name, 1, f"#{word} {once}") for word in ("ifndef", "define")]
        self._add_lines(part, lines, code, (*including, identity), guard)
        if once:
            self.lines.append(lines[-1]._replace(text="#endif"))

    def _add_lines(
        self,
        part: Part,
        lines: list[Line],
        code: list[str],
        including: tuple[str, ...],
        guard: str | None,
    ) -> None:
        depth = 0
        for line, bare in zip(lines, code, strict=True):
            found = re.match(_DIRECTIVE, bare)
            word, subject = (found[1], found[2]) if found else ("", "")
            depth += word.startswith("if")
            if not (guard and depth == 1):
                self._follow_condition(word)
            depth -= word == "endif"
            if word == "undef":
                self._guarded = [guards - {subject} for guards in self._guarded]
            included = self._find(subject, part) if word == "include" else None
            if found and (included or (word, subject) == ("pragma", "once")):
                self.lines.append(line._replace(text=line.text[: bare.index("#")]))
                if included:
                    self.add(included, including)
                line = line._replace(text=line.text[found.end() :])
            self.lines.append(line)

    def _follow_condition(self, word: str) -> None:
        if (word == "endif" or word.startswith("el")) and len(self._guarded) > 1:
            self._guarded.pop()
        if word.startswith(("if", "el")):
            self._guarded.append(set())

    def _find(self, subject: str, parent: Part) -> Part | None:
        quoted = self.defines.get(subject, subject).strip()
        name = quoted[1:-1].replace("\\", "/")
        if quoted[:1] in ('"', "<"):
            if name in self.headers:
                return Part(name, self.headers[name])
            beside = [os.path.dirname(parent.name)] if parent.is_file else []
            for folder in beside + self.folders:
                if os.path.isfile(path := os.path.join(folder, name)):
                    return read_part(path)
        # It may lie in a branch that is not taken, so the compiler decides.
        self.is_complete = False
        return None
