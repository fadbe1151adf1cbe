"""Rewriting a compiler's log to point into the user's own files."""

import re

from clcommons.programs.source import Source

# PoCL puts the severity first, and the others put the place first.
_DIAGNOSTIC = (
    r"(?m)^(?:(?P<early>error|warning|note): )?(?P<file>.+?):(?P<line>\d+):(?P<column>\d+)"
    r"(?: <Spelling=[^>]*>)?: (?:(?P<late>(?:fatal )?error|warning|note): )?(?P<message>.*)$"
)
_MAX_SHOWN = 20


def explain(log: str, source: Source | None, severity: str) -> str:
    """Each message of `log` with its file and its line. Empty if none has `severity`."""
    messages, is_relevant = [], False
    for found in re.finditer(_DIAGNOSTIC, log) if severity in log else ():
        level, index = found["early"] or found["late"], int(found["line"]) - 1
        if level is None:
            continue
        is_relevant |= severity in level
        if source is None or index >= len(source.lines) or found["file"].endswith(".h"):
            messages.append(found[0])
            continue
        line, column = source.lines[index], int(found["column"])
        indent = re.sub(r"[^\t]", " ", line.text.encode()[: column - 1].decode(errors="ignore"))
        messages.append(
            f"{line.file}:{line.number}:{column}: {level}: {found['message']}\n"
            f"    {line.text}\n    {indent}^"
        )
    if len(messages) > _MAX_SHOWN:
        messages[_MAX_SHOWN:] = [f"and {len(messages) - _MAX_SHOWN} more"]
    return "\n".join(messages) if is_relevant else ""
