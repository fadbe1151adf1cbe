"""Finding the files that a build may read, and showing the compiler their folders.

The compiler alone decides which files are included. This list only has to contain all of those,
since it keys the caches and keeps the headers as they were for later questions about types.
"""

import filecmp
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from clcommons.programs.build.declarations import without_comments

MAX_CHARACTERS = 1 << 26

_OPERAND = (
    r"(?:(?:#|%:|\?\?=)\s*(?:include(?:_next)?|import|embed)\b|__has_(?:include|embed)\w*\s*\()\s*"
)
_FILE_NAME = r'"([^"\n]*)"|<([^>\n]*)>'


def may_include(text: str) -> bool:
    """Whether the compiler could read a file because of `text`."""
    joined = text.replace("\\\n", "")
    return "include" in joined or "import" in joined or "embed" in joined


def _names_in(text: str) -> tuple[list[str], bool]:
    """The file names that `text` may include, and whether the list is sure to be complete."""
    code = without_comments(text)
    operands = re.findall(f"{_OPERAND}(?:{_FILE_NAME})?", code)
    in_macros = re.findall(_FILE_NAME, "\n".join(re.findall(r"#\s*define\b.*", code)))
    names = ["".join(found) for found in operands]
    is_complete = all(name and not os.path.isabs(name) for name in names)
    return names + ["".join(found) for found in in_macros if "." in "".join(found)], is_complete


def find(
    texts: Iterable[str], paths: Iterable[str], folders: Sequence[str]
) -> tuple[dict[str, str], list[str], bool]:
    """Follow the includes of `texts` and of the files at `paths`, in every branch of every `#if`.

    Returns:
        The text of each file by its path, the folders that matter, and whether no other file can
        be read. That is not known when a macro gives a header's name.
    """
    files: dict[str, str] = {}
    used: set[str] = set()
    is_complete = True
    pending: list[tuple[str, list[str]]] = [(text, []) for text in texts]

    def add(path: str) -> None:
        nonlocal is_complete
        folder, name = os.path.split(path)
        real = os.path.join(os.path.realpath(folder), name)
        # A copy of the headers could not reproduce a `..` that leaves a linked folder.
        is_complete &= ".." not in path or real == os.path.normpath(path)
        path = real if ".." in path else os.path.normpath(path)
        if path in files:
            return
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                files[path] = file.read(MAX_CHARACTERS)
        except OSError:  # the compiler reports it, if it needs the file
            files[path] = ""
        is_complete &= 0 < len(files[path]) < MAX_CHARACTERS or not os.path.getsize(path)
        pending.append((files[path], [os.path.dirname(path)]))

    for path in paths:
        add(path)
    while pending:
        text, beside = pending.pop()
        names, are_all = _names_in(text)
        is_complete &= are_all
        for name in set(names):
            for folder in [*beside, *folders]:
                if os.path.isfile(path := os.path.join(folder, name)):
                    used.add(folder)
                    add(path)
    return files, [folder for folder in folders if folder in used or not is_complete], is_complete


def hidden_by(folder: str, texts: Mapping[str, str], folders: Sequence[str]) -> str | None:
    """A header that a compiler would take from `folder` by mistake, if it searched there first.

    Args:
        texts: Each file's text by its path, or by the empty string for the text that has none.
    """
    for path, text in texts.items():
        for name in _names_in(text)[0]:
            beside = os.path.join(os.path.dirname(path), name)
            is_beside = path and f"<{name}>" not in text and os.path.isfile(beside)
            if os.path.isfile(wrong := os.path.join(folder, name)) and not is_beside:
                candidates = (os.path.join(other, name) for other in folders)
                if not filecmp.cmp(next(filter(os.path.isfile, candidates), wrong), wrong, False):
                    return wrong
    return None


def is_plain(path: str) -> bool:
    """Whether `as_option` can make `path` one word of a driver's options."""
    return os.name == "nt" or bool(re.fullmatch(r"(?a)[\w./\\:+~-]+", path))


def as_option(folder: str) -> str:
    """PoCL knows no quoting, but Windows' drivers do, and no path there can have a quote."""
    return f'-I"{os.path.join(folder, ".")}"' if os.name == "nt" else f"-I{folder}"


def alias(target: str, link: str) -> str:
    """A plain path for the folder `target`: its own, or else `link` after making that."""
    if is_plain(target):
        return target
    os.symlink(target, link)
    return link


def under(root: str, path: str) -> str:
    """Where the copy of the file or folder at `path` lies in the folder `root`."""
    return os.path.join(
        root, path.replace(":", "", 1).lstrip("/\\") if os.name == "nt" else path[1:]
    )


def write(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
