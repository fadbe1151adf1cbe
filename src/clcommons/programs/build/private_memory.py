"""Estimating a work-item's private memory from source text, for a driver that does not report it.

The text has not been preprocessed, so every branch of every `#if` and every function counts.
"""

import collections
import contextlib
import math
import re

from clcommons import dtypes
from clcommons.programs.build.declarations import ATTRIBUTE, without_comments

_LARGEST_VECTOR = 128
_MAX_MACRO_DEPTH = 16
_DECLARATION = r"(?s)\s*(?!return\b|else\b|do\b)((?:\w+\s+)*\w+)([\s*]+[A-Za-z_].*)"
_RECORD = r"\b(?:struct|union)\s*(\w*)\s*$"


class _Constants:
    """The values of macros, enumerators and constants. Of several definitions the largest wins."""

    def __init__(self, code: str) -> None:
        self._texts = collections.defaultdict(set)
        self._values: dict[str, float] = {}
        for name, text in re.findall(r"#\s*define\s+(\w+)[ \t]+(.+)", code):
            self._texts[name].add(text)
        for name, text in re.findall(r"\b(\w+)\s*=(?!=)([^,;{}]+)", code):
            self._texts[name].add(text)

    def value(self, text: str, depth: int = 0) -> float:
        """An upper bound of an integer expression. It is infinite if that cannot be told."""
        if depth > _MAX_MACRO_DEPTH:
            return math.inf
        if inner := re.search(r"(?<![\w)])\(([^()]*)\)", text):
            number = self.value(inner[1], depth)
            return self.value(f"{text[: inner.start()]} {number:.0f} {text[inner.end() :]}", depth)
        if "<<" in text:
            left, _, right = text.rpartition("<<")
            return self.value(left, depth) * 2 ** min(self.value(right, depth), 64)
        terms = [re.split(r"\*", term) for term in re.split(r"[-+]", text) if term.strip()]
        return sum(math.prod(self._factor(factor, depth) for factor in term) for term in terms)

    def _factor(self, text: str, depth: int) -> float:
        word = re.split(r"[/%]|>>", text)[0].strip()  # none of these makes a number larger
        with contextlib.suppress(ValueError):
            return max(int(word.rstrip("uUlL"), 0), 1)
        if word not in self._values:
            self._values[word] = math.inf  # in case it is defined by itself
            bounds = [self.value(definition, depth + 1) for definition in self._texts[word]]
            self._values[word] = max(bounds, default=math.inf)
        return self._values[word]


def private_bytes(text: str) -> float:
    """An upper estimate of a work-item's arrays and records. It is infinite if none can be made."""
    code = re.sub(rf'{ATTRIBUTE}|"(?:\\.|[^"\\\n])*"', " ", without_comments(text))
    if "[" not in code:
        return 0
    constants = _Constants(code)
    code = re.sub(r"(?m)^\s*#\s*(?:define\s+\w+(?:\([^)]*\))?(.*)|.*)", r";\1;", code)
    sizes: dict[str, float] = {}  # of the typedefs and tags so far
    totals = [0.0]  # of the program, and of each record that is open
    openings: list[str] = []
    prefix = ""
    for statement, end in re.findall(r"([^;{}]*)([;{}])", code):
        statement, prefix = prefix + statement, ""
        if end == "{" and re.search(_RECORD, statement):
            totals.append(0)
        elif found := re.match(_DECLARATION, statement):
            words = found[1].split()
            for name, size in _declared(words, found[2], sizes, constants, len(totals) > 1):
                if "typedef" in words:
                    sizes[name] = size
                else:
                    totals[-1] += size
        if end == "{":
            openings.append(statement)
        elif end == "}" and openings and (tag := re.search(_RECORD, opening := openings.pop())):
            name = tag[1] or "clc_record"
            sizes[name] = totals.pop()
            prefix = f"{opening[: tag.start()]} {name} "
    return sum(totals)


def _declared(
    words: list[str], rest: str, sizes: dict[str, float], constants: _Constants, is_member: bool
) -> list[tuple[str, float]]:
    """The name and the size of each variable of a declaration. Lone numbers live in registers."""
    named = [sizes[word] for word in words if word in sizes]
    if not (named or is_member or "[" in rest or "typedef" in words):
        return []
    built_in = [dtypes.built_in(word).itemsize for word in words if word in dtypes.BUILT_IN]
    item = [*named, *built_in, _LARGEST_VECTOR][0]
    is_elsewhere = bool({"local", "__local", "constant", "__constant"} & set(words))
    rest = re.sub(r"\[([^\]]*)\]", lambda bound: f"[{constants.value(bound[1]) or 'inf'}]", rest)
    while (shorter := re.sub(r"\([^()]*\)", " ", rest)) != rest:
        rest = shorter
    found = []
    for declarator in rest.split(","):
        target = declarator.partition("=")[0]
        if name := re.search(r"[A-Za-z_]\w*", target):
            count = math.prod(map(float, re.findall(r"\[([^\]]*)\]", target)))
            is_counted = "[" in target or is_member or "typedef" in words or named
            size = count * 8 if "*" in target else 0 if is_elsewhere else count * item
            found.append((name[0], size if is_counted else 0))
    return found
