"""Rewriting a compiler's log to point into the user's own files."""

import os
import re
from collections.abc import Iterator

from clcommons.programs.build.source import Source

# PoCL puts the severity first, and the others put the place first.
_DIAGNOSTIC = (
    r"(?m)^(?:(?P<early>error|warning|note): )?(?P<file>.+?):(?P<line>\d+):(?P<column>\d+)"
    r"(?: <Spelling=[^\n]*?:\d+>)?: (?:(?P<late>(?:fatal )?error|warning|note): )?(?P<message>.*)$"
)
_MAX_SHOWN = 20


def messages_of(log: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each message that has a place, with its severity."""
    for found in re.finditer(_DIAGNOSTIC, log):
        if level := found["early"] or found["late"]:
            yield level, found


def _locate(source: Source, file: str, number: int) -> tuple[str, int, str] | None:
    """The user's name for a file, the line's number there, and the file's text."""
    path = os.path.normpath(file)
    for part in source.parts:
        if path == part.path if part.path else file == part.label:
            return part.name, number, source.files.get(part.path, part.text)
    if text := source.named.get(file) or source.files.get(path):
        return path, number, text
    if file.endswith(".h") or os.path.isfile(file):
        return None
    # Oclgrind ignores `#line`, and counts the lines of the whole text.
    for part in source.parts:
        number -= 1
        length = 0 if part.path else part.text.count("\n") + 1
        if 0 < number <= length:
            return part.name, number, part.text
        number -= length
    return None


def explain(log: str, source: Source | None, severity: str) -> str:
    """Each message of `log` with its file and its line. Empty if none has `severity`."""
    messages: list[str] = []
    is_relevant = False
    for level, found in messages_of(log) if severity in log else ():
        is_relevant |= severity in level
        place = source and _locate(source, found["file"], int(found["line"]))
        name, number, text = place or (found["file"], int(found["line"]), "")
        message = f"{name}:{number}:{found['column']}: {level}: {found['message']}"
        if len(messages) < _MAX_SHOWN:
            for line in filter(None, text.split("\n")[number - 1 : number]):
                line = line.encode(errors="replace").decode()
                before = line.encode()[: int(found["column"]) - 1].decode(errors="ignore")
                message += f"\n    {line}\n    {re.sub(r'[^\t]', ' ', before)}^"
        messages.append(message)
    if len(messages) > _MAX_SHOWN:
        messages[_MAX_SHOWN:] = [f"and {len(messages) - _MAX_SHOWN} more"]
    return "\n".join(messages + _advice(log)) if is_relevant else ""


def _advice(log: str) -> list[str]:
    if not re.search(r"'pyopencl-[\w/.-]+' file not found", log):
        return []
    import importlib.util

    package = importlib.util.find_spec("pyopencl")
    if package is None or package.origin is None:
        return ["This header is PyOpenCL's: install that, and name its cl folder in include_dirs"]
    folder = os.path.join(os.path.dirname(package.origin), "cl")
    return [f"This header is PyOpenCL's: pass include_dirs={folder!r}"]
