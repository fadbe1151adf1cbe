"""Finding arithmetic in a user's C expression that is wrong for complex numbers.

OpenCL C has no complex type. They are 2-vectors, on which `a * b`, `z + 1` and `exp(z)` compile,
but work on each part by itself.
"""

import re
from collections.abc import Collection

_REAL, _COMPLEX, _EITHER = range(3)
_VECTOR = r"(?:(?:float|double)2|ACC)"
_GROUP = "\0"  # stands for a part in parentheses that has been checked, with its kind after it
_GIVE_A_REAL = ("length", "fast_length", "distance", "dot", "vec_step", "sizeof")
_KEEP_IT_COMPLEX = r"convert_\w+|select|normalize"


def check(expression: str, complex_names: Collection[object], preamble: str, what: str) -> None:
    """Raise `TypeError` if `expression` treats any of `complex_names` as a pair of real numbers."""

    def refuse(operation: str) -> TypeError:
        return TypeError(
            f"{what}: in {expression!r}, OpenCL would apply {operation} to the real and imaginary "
            "parts separately. Write it out with their .x and .y, as in "
            "(double2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)"
        )

    def of_factor(text: str) -> int:
        if re.search(r"\.\s*[a-zA-Z]\w*\s*$", text) and not re.match(r"\s*[\d.]", text):
            return _REAL
        if kinds := re.findall(rf"{_GROUP}(\d)", text):
            return max(map(int, kinds))
        return (
            _COMPLEX if any(word in complex_names for word in re.findall(r"\w+", text)) else _REAL
        )

    def of_term(text: str) -> int:
        first, *rest = re.split(r"([*/])", text)
        kind = of_factor(first)
        for operator, other in zip(rest[::2], map(of_factor, rest[1::2]), strict=True):
            if other == _COMPLEX and (operator == "/" or kind == _COMPLEX):
                raise refuse(operator)
            kind = max(kind, other)
        return kind

    def of_expression(text: str) -> int:
        kinds = set()
        for branch in re.split(r"[,:]", re.sub(r"[^,:?]*\?", "", text)):
            terms = {of_term(t) for t in re.split(r"(?<![*/])(?<!\de)[-+]", branch) if t.strip()}
            if {_REAL, _COMPLEX} <= terms:
                raise refuse("the addition of a real number")
            kinds |= terms
        return max(kinds, default=_REAL)

    def of_group(found: re.Match[str]) -> str:
        function, kind = found[1] or "", of_expression(found[2])
        if function in _GIVE_A_REAL:
            kind = _REAL
        elif function.startswith("("):
            kind = _COMPLEX
        elif function and re.search(rf"\b{function}\b", preamble):  # the user's own
            kind = _COMPLEX if re.search(rf"{_VECTOR}\s+{function}\b", preamble) else _EITHER
        elif function and kind == _COMPLEX and not re.fullmatch(_KEEP_IT_COMPLEX, function):
            raise refuse(f"{function}()")
        return f" {_GROUP}{kind}"

    text = re.sub(r"\[[^\]]*\]|//.*|(?s:/\*.*?\*/)", "", expression)
    text = re.sub(r"(?<=[*/])\s+", "", text)
    innermost = rf"(\(\s*{_VECTOR}\s*\)|\b[A-Za-z_]\w*)?\s*\((?!\s*{_VECTOR}\s*\)\s*\()([^()]*)\)"
    while complex_names and (simpler := re.sub(innermost, of_group, text)) != text:
        text = simpler
    if complex_names:
        of_expression(text)
