"""Reading declarations from source text that has not been preprocessed.

Macros and conditions can mislead this, so all that it gives is a guess: the compiler confirms each
member of a struct.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Left for `re` to compile at first use, which many programs never come to.
_COMMENT_OR_LITERAL = r"""(?s)//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
ATTRIBUTE = r"__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)"
_NAME = r"[A-Za-z_]\w*"
_QUALIFIERS = {"const", "volatile", "restrict", "typedef", "struct", "union", "enum"}
_MAX_DEPTH = 64


def without_comments(text: str) -> str:
    """`text` with its continued lines joined, and a space for each comment."""
    joined = re.sub(r"\\[ \t]*\n", "", text)
    return re.sub(_COMMENT_OR_LITERAL, lambda m: " " if m[0][0] == "/" else m[0], joined)


class _Declaration(NamedTuple):
    """A name, with the name or the members of its type, and its number of array bounds."""

    name: str
    type: "str | list[_Declaration]"
    rank: int


class Types:
    """The structs, unions and typedefs that a text appears to declare."""

    def __init__(self, text: str) -> None:
        self._code = without_comments(text)
        self._named: dict[str, _Declaration] = {}
        code = re.sub(rf"(?m)^\s*#.*|{ATTRIBUTE}|{_COMMENT_OR_LITERAL[4:]}", " ", self._code)
        tokens = iter(re.findall(r"\w+|\[[^\]]*\]|\S", code))
        for token in tokens:
            if token in ("typedef", "struct", "union"):
                self._statement(token, tokens)

    def _statement(self, token: str, tokens: Iterator[str]) -> list[_Declaration]:
        """Read one declaration, which starts with `token`."""
        words: list[str] = []
        members: list[_Declaration] | None = None
        while token not in (";", "}", ")"):
            if token != "{":
                words.append(token)
            elif {"struct", "union"} & set(words[-2:]):
                members = []
                while (first := next(tokens, "}")) != "}":
                    members += self._statement(first, tokens)
                if words[-1] not in _QUALIFIERS:
                    tag = words.pop()
                    self._named[tag] = _Declaration(tag, members, 0)
            else:  # an enum's values, or an initialiser
                all(inner != "}" for inner in tokens)
            token = next(tokens, ";")
        declared: list[_Declaration] = []
        kind: str | list[_Declaration] = members or ""
        for piece in " ".join(words).split(","):
            names = [
                n for n in re.findall(_NAME, re.sub(r"\[.*", "", piece)) if n not in _QUALIFIERS
            ]
            if not declared and members is None and len(names) > 1:
                kind = names[-2]
            if names:
                declared.append(
                    _Declaration(
                        names[-1], "" if "*" in piece.split("[")[0] else kind, piece.count("[")
                    )
                )
        if "typedef" in words:
            self._named |= {d.name: d for d in declared if d.type != d.name}
        return declared or members or []  # an anonymous struct's members are its parent's

    def paths(self, type_name: str) -> list[str]:
        """The parts that a type appears to have, at every depth, as in `.bodies[0].mass`."""
        return list(self._paths("", _Declaration("", type_name.split()[-1], 0), 0))

    def _paths(self, path: str, declaration: _Declaration, depth: int) -> Iterator[str]:
        for _ in range(declaration.rank):
            yield (path := path + "[0]")
        if depth > _MAX_DEPTH:
            return
        if not isinstance(declaration.type, str):
            for member in declaration.type:
                yield f"{path}.{member.name}"
                yield from self._paths(f"{path}.{member.name}", member, depth + 1)
        elif declaration.type in self._named:
            yield from self._paths(path, self._named[declaration.type], depth + 1)

    def possible_members(self) -> list[str]:
        """Every word that could be a member's name, with those that `##` could make."""
        words = set(re.findall(rf"\b{_NAME}(?=\s*(?:[;,)\[]|__attr|$))", self._code, re.M))
        for macro, body in re.findall(r"#\s*define\s+(\w+)(.*##.*)", self._code):
            given = re.findall(r"\w+", " ".join(re.findall(rf"\b{macro}\s*\(([^)]*)", self._code)))
            for left, right in re.findall(r"\b(?=(\w+)\s*##\s*(\w+))", body):
                words |= {a + b for a in {left, *given} for b in {right, *given}}
        return sorted(word for word in words if not word[0].isdigit())
