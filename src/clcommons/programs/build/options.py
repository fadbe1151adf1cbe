"""Compiler options and macros, sorted so that no user's value or path becomes an option."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clcommons import dtypes
from clcommons.checks import expect
from clcommons.programs.build.declarations import without_comments

_MACRO = r"(?a)[A-Za-z_]\w*(\([\w, .]*\))?"
_WORD = r'(?:"[^"]*"|\S)+'
_FURTHER_OPTION = r"\s-([DIU]|cl-|w\b|Werror)"


class Options(NamedTuple):
    """A build's options.

    Attributes:
        text: All of them, as the user gave them.
        flags: Those that the driver is given as they are.
        folders: The folders of `-I`.
        defines: The macros of `-D` that a driver would split into several options.
    """

    text: str = ""
    flags: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    defines: tuple[tuple[str, str], ...] = ()


def parse(options: str | Sequence[str]) -> Options:
    """Sort options. In a list, the item that holds a folder or a macro keeps its spaces."""
    is_text = isinstance(options, str)
    items = [options] if isinstance(options, str) else [*options]
    text = " ".join([expect(item, str, "each option") for item in items]).strip()
    if "\0" in text:
        raise ValueError("options cannot contain a NUL character")
    words = iter(re.findall(_WORD, text) if is_text and text else _words_of_list(items))
    flags, folders, defines = [], [], {}
    for word in words:
        if word in ("-I", "-D"):
            word += next(words, "")
        operand = word[2:].strip()
        if word.startswith("-I"):
            is_quoted = operand[:1] == operand[-1:] == '"'
            folders.append(os.path.abspath(operand[1:-1] if is_quoted else operand))
        elif word.startswith("-D") and not is_text and re.search(r"[\s\"']", operand):
            name, has_value, value = operand.partition("=")
            defines[name] = value if has_value else "1"
        else:
            flags.append(word)
    return Options(text, tuple(flags), tuple(folders), tuple(define_texts(defines).items()))


def _words_of_list(items: list[str]) -> list[str]:
    words: list[str] = []
    for item in items:
        if words[-1:] in (["-I"], ["-D"]):
            words[-1] += item
        elif item.startswith("-I") and os.path.isdir(item[2:].strip()):
            words.append(item)
        elif not item.startswith("-D"):
            words += re.findall(_WORD, item)
        elif re.search(_FURTHER_OPTION, re.sub(r'"(\\.|[^"\\])*"', "", item)):
            raise ValueError(
                f"options: {item!r} may be several options or one macro's value. Give each option "
                "an item of its own, or put the macro in defines="
            )
        else:
            words.append(item.strip())
    return words


def _integer_text(value: int | np.integer | np.bool_) -> str:
    number = int(value)
    if not isinstance(value, np.integer):
        return f"{number}{'UL' if number >= 2**63 else ''}"
    # C has no literal of a type narrower than int, and a cast would not work in an `#if`. Such a
    # value becomes an int in any arithmetic anyway.
    suffix = {"u4": "U", "i8": "L", "u8": "UL"}.get(value.dtype.str[1:], "")
    is_lowest = value.dtype.kind == "i" and number == np.iinfo(value.dtype).min
    return f"({number + 1}{suffix} - 1)" if is_lowest else f"{number}{suffix}"


def _c_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, (int, np.integer, np.bool_)):
        return _integer_text(value)
    if isinstance(value, (float, np.floating)):
        if math.isfinite(value):
            return f"{float(value)!r}{'f' * isinstance(value, (np.float16, np.float32))}"
        text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "(-INFINITY)"
        return f"((double){text})" if isinstance(value, np.float64) else text
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return dtypes.c_name(value)
    raise TypeError(f"defines takes text, numbers, dtypes or None, not {type(value).__name__}")


def define_texts(defines: Mapping[str, object] | None) -> dict[str, str]:
    """Each macro's replacement as C text that cannot reach past its own line."""
    if defines is not None and not isinstance(defines, Mapping):
        raise TypeError(f"defines must be a dict, not {type(defines).__name__}")
    texts = {name: _c_text(value) for name, value in (defines or {}).items()}
    for name, text in texts.items():
        if not isinstance(name, str) or not re.fullmatch(_MACRO, name):
            raise ValueError(f"defines: {name!r} is not the name of a macro")
        has_open_comment = "/*" in re.sub(r'"(\\.|[^"\\])*"', "", without_comments(text))
        if re.search(r"[\r\n\0]|(\\|\?\?/)\s*$", text) or has_open_comment:
            raise ValueError(f"defines: the value of {name} must end on its line, unlike {text!r}")
    return texts
