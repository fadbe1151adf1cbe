"""What the compiler is given: a text, options, and the folders in which it finds headers."""

__lazy_modules__ = ["hashlib", "json"]


import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from clcommons.programs.build import headers
from clcommons.programs.build.headers import MAX_CHARACTERS
from clcommons.programs.build.options import Options, define_texts

type Path = str | os.PathLike[str]


class Part(NamedTuple):
    """One of a program's texts, with the name that messages give it, and its file if it has one."""

    name: str
    text: str
    path: str = ""

    @property
    def label(self) -> str:
        """The name in a form that every compiler repeats unchanged from a `#line`."""
        return "".join(
            [c if c.isascii() and c.isprintable() and c not in '"\\?' else "_" for c in self.name]
        )


def text_part(name: str, text: str, path: str = "") -> Part:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"{name}: the source is over {MAX_CHARACTERS:,} characters long")
    if "\0" in text:
        raise ValueError(f"{name} has NUL bytes: it must be text, saved as UTF-8")
    return Part(name, text, path)


def file_part(path: Path) -> Part:
    name = os.fspath(path)
    with open(name, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_CHARACTERS + 1)
    folder, file_name = os.path.split(name)
    return text_part(name, text, os.path.join(os.path.realpath(folder), file_name))


class Recipe(NamedTuple):
    """What a program's constructor was given."""

    parts: tuple[Part, ...]
    defines: dict[str, str]
    include_dirs: tuple[str, ...]


def recipe(
    parts: Iterable[Part], defines: Mapping[str, object] | None, include_dirs: Path | Iterable[Path]
) -> Recipe:
    given = [include_dirs] if isinstance(include_dirs, (str, os.PathLike)) else include_dirs
    folders = tuple(map(os.path.realpath, given))
    for folder in folders:
        if not os.path.isdir(folder):
            raise NotADirectoryError(f"include_dirs: there is no folder {folder}")
    return Recipe(tuple(parts), define_texts(defines), folders)


class Input(NamedTuple):
    """A source as one run of the compiler gets it. `links` maps temporary folders to real ones."""

    text: str
    flags: tuple[str, ...]
    links: dict[str, str]
    folders: tuple[str, ...] = ()  # those that `flags` names, in order


class Source:
    """A recipe with its options, and the headers as they are at this moment.

    Attributes:
        files: The text of each file that the compiler may read, by its path.
        named: The headers that were given as text, by the name that includes them.
        is_complete: Whether the compiler can read nothing but those.
    """

    def __init__(
        self, recipe: Recipe, options: Options, named: Mapping[str, str] | None = None
    ) -> None:
        self.recipe, self.options, self.named = recipe, options, dict(named or {})
        for name in self.named:
            if os.path.isabs(name) or ".." in name.replace("\\", "/").split("/"):
                raise ValueError(f"headers: {name!r} must be a name within a folder")
        macros = [*options.defines, *recipe.defines.items()]
        defines = Part("<defines>", "\n".join([f"#define {name} {text}" for name, text in macros]))
        self.parts = [_prepared(part) for part in [defines, *recipe.parts] if part.text]
        self.files: dict[str, str] = {}
        self.folders: list[str] = []
        self.is_complete = True
        texts = [*(part.text for part in self.parts), *self.named.values()]
        if any(map(headers.may_include, [*texts, options.text])):
            folders = [*recipe.include_dirs, *options.folders]
            with contextlib.suppress(FileNotFoundError):
                folders.append(os.getcwd())
            self.files, self.folders, self.is_complete = headers.find(
                [*texts, *(f"#define {flag}" for flag in options.flags)],
                [part.path for part in self.parts if part.path],
                list(dict.fromkeys(map(os.path.realpath, folders))),
            )
            self.is_complete &= not any(flag.startswith(("-i", "--i")) for flag in options.flags)
        self.text = self._text()
        self.digest = os.urandom(32).hex()
        if self.is_complete:
            everything = [
                self.text,
                options.flags,
                self.folders,
                sorted(self.files.items()),
                self.named,
            ]
            self.digest = hashlib.sha256(json.dumps(everything).encode()).hexdigest()

    @property
    def all_text(self) -> str:
        """All the code that the compiler may see, in no particular order."""
        flags = [
            f"#define {flag[2:].replace('=', ' ', 1)}"
            for flag in self.options.flags
            if flag[:2] == "-D"
        ]
        texts = [part.text for part in self.parts if not part.path]
        return "\n".join([*flags, *self.files.values(), *self.named.values(), *texts])

    def _text(self, root: str | None = None) -> str:
        pieces = []
        for part in self.parts:
            path = part.path and (headers.under(root, part.path) if root else part.path)
            if not path:
                pieces.append(f'#line 1 "{part.label}"\n{part.text}\n')
            else:
                pieces.append(f"#include <{path}>\n" if '"' in path else f'#include "{path}"\n')
        return "".join(pieces)

    def is_current(self) -> bool:
        """Whether a build of the same recipe would read the same headers now."""
        return self.digest == Source(self.recipe, self.options, self.named).digest

    @contextlib.contextmanager
    def staged(self, edit: Callable[[str], str] | None = None) -> Iterator[Input]:
        """The compiler's input, whose folders exist for the length of the block.

        Args:
            edit: If given, the compiler gets copies of the headers as they were when this source
                was made, and every text goes through this function.
        """
        is_copied = edit is not None and self.is_complete and bool(self.files)
        change = edit or str
        if not (is_copied or self.named) and all(map(headers.is_plain, self.folders)):
            yield self._input(change(self.text), self.folders, {})
            return
        import tempfile

        parent = None if headers.is_plain(tempfile.gettempdir()) else "/tmp"
        with tempfile.TemporaryDirectory(prefix="clcommons-", dir=parent) as temporary:
            root, links = os.path.join(temporary, "copies"), {}
            for name, text in self.named.items():
                headers.write(os.path.join(temporary, "named", name), change(text))
                links[os.path.join(temporary, "named")] = ""
            for path, text in self.files.items() if is_copied else ():
                headers.write(headers.under(root, path), change(text))
            for number, folder in enumerate(self.folders):
                target = headers.under(root, folder) if is_copied else folder
                if is_copied:
                    os.makedirs(target, exist_ok=True)
                links[headers.alias(target, os.path.join(temporary, str(number)))] = folder
            text = self._text(root) if is_copied else self.text
            yield self._input(change(text), links, links)

    def _input(self, text: str, folders: Iterable[str], links: dict[str, str]) -> Input:
        flags = *map(headers.as_option, folders), *self.options.flags
        return Input(text, flags, links, tuple(folders))


def _prepared(part: Part) -> Part:
    """`part` with plain line ends. It keeps its path only if the compiler is to read the file.

    That is needed for a file with includes, since `#include "x.h"` looks beside the including file.
    """
    text = part.text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
    can_be_named = "\n" not in part.path and not {'"', ">"} <= set(part.path)
    is_read = part.path and headers.may_include(text) and can_be_named and os.path.isfile(part.path)
    return Part(part.name, text, part.path if is_read else "")
