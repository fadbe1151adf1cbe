"""The statements that compute some variables: at one index, or for a strip of them on a CPU.

A CPU's compiler makes vector code of a loop over a strip, but not of a built-in in it. So each such
built-in gets a loop of its own, over vectors, between the stages of the rest. Values pass between
stages in arrays, but for inputs, which are simply read again. bodies.py explains the `$` names.
"""

import re
from typing import NamedTuple

VECTOR_FUNCTIONS = (
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "exp",
    "exp2", "expm1", "hypot", "log", "log10", "log1p", "log2", "pow", "sin", "sinh", "tan", "tanh",
)  # fmt: skip
# This finds the innermost call first, and leaves a constant such as `log((T)2)` where it is.
_CALL = re.compile(rf"\b({'|'.join(VECTOR_FUNCTIONS)})\(((?:[^()]|fabs\([^()]*\))*)\)")
_LANES = 16


class Variable(NamedTuple):
    """The value of one text, or of a `built_in` that is called on vectors of several."""

    c_type: str
    texts: list[str]
    built_in: str = ""


def lift_calls(text: str, name: str, c_type: str) -> tuple[dict[str, Variable], str]:
    """A variable for each call of a vector function in `text`, and `text` in terms of those."""
    calls: dict[str, Variable] = {}
    while found := _CALL.search(text):
        calls[call := f"{name}_{len(calls)}"] = Variable(c_type, found[2].split(", "), found[1])
        text = text.replace(found[0], call)
    return calls, text


def for_strip(strip: str | None, statements: str, strips: int = 1) -> str:
    """Run `statements` once, or for each element of some strips along `"k"` or `"r"`."""
    for axis in "kr":
        statements = statements.replace(
            f"${axis.upper()}", f"(${axis} + $j)" if axis == strip else f"${axis}"
        )
    if strips > 1:  # each turn takes one element from each of them
        work = statements.replace("$sums[$j]", "$sums[$i]")
        parts = (
            f"{{\nconst int $ahead = {n} * STRIP, $j = $i + $ahead;\n{work}}}\n"
            for n in range(strips)
        )
        return f"for (int $i = 0; $i < STRIP; $i++) {{\n{''.join(parts)}}}\n"
    return (
        f"for (int $j = 0; $j < $n; $j++) {{\n{statements}}}\n"
        if strip
        else f"{{\n{statements}}}\n"
    )


def in_stages(variables: dict[str, Variable], ending: str, strip: str | None, strips: int) -> str:
    """Compute `variables`, each of which comes after those that it uses, and then run `ending`."""

    def used_in(*texts: str) -> set[str]:
        return variables.keys() & re.findall(r"\$t\w+", " ".join(texts))

    uses = {name: used_in(*variable.texts) for name, variable in variables.items()}
    stages: dict[str, int] = {}
    for name, variable in variables.items():
        stages[name] = max(map(stages.__getitem__, uses[name]), default=0) + bool(variable.built_in)
    last = max(stages.values(), default=0)
    # A built-in's operands are needed in the stage before its own.
    needs: list[set[str]] = [set() for _ in range(last)] + [used_in(ending)]
    for name, variable in variables.items():
        needs[stages[name] - bool(variable.built_in)] |= uses[name]
    declarations, code = [], []
    for stage in range(last + 1):
        lines, vector_loops = [], []
        for name, (c_type, texts, built_in) in variables.items():
            arrays = [f"{name}_array{number}" for number in range(len(texts))]
            is_in_array = built_in or (
                uses[name] and any(name in n for n in needs[stages[name] + 1 :])
            )
            if is_in_array and stage == stages[name] - bool(built_in):
                for array, text in zip(arrays, texts, strict=True):
                    declarations.append(f"{c_type} {array}[{strips} * STRIP];\n")
                    lines.append(f"{array}[$j] = {text};\n")
                if built_in:
                    vector_loops.append(_vector_loop(built_in, c_type, arrays))
            if name in needs[stage] or stage == stages[name]:
                value = f"{arrays[0]}[$j]" if is_in_array else texts[0]
                lines.append(f"const {c_type} {name} = {value};\n")
        code += [for_strip(strip, "".join(lines) + ending * (stage == last), strips), *vector_loops]
    return "".join(declarations + code)


def _vector_loop(function: str, c_type: str, arrays: list[str]) -> str:
    """The lanes past the strip's end are set too, since some built-ins are slow on odd values."""
    # PoCL 3.1's `pow` of more than four doubles mixes up its lanes.
    lanes = 4 if (function, c_type) == ("pow", "double") else _LANES
    padding = "".join(f"{array}[$j] = 1; " for array in arrays)
    operands = ", ".join(f"vload{lanes}(0, {array} + $j)" for array in arrays)
    statement = f"vstore{lanes}({function}({operands}), 0, {arrays[0]} + $j);"
    if function in ("sin", "cos", "tan") and c_type == "float":
        # There, one huge angle in a vector spoils the results for the small ones beside it.
        statement = (
            f"if (all(fabs({operands}) < 0x1p20f)) {statement}\n"
            f"    else for (int $l = $j; $l < $j + {lanes}; $l++) "
            f"{arrays[0]}[$l] = {function}({arrays[0]}[$l]);"
        )
    return (
        f"for (int $j = $n; $j % {lanes}; $j++) {{ {padding}}}\n"
        f"for (int $j = 0; $j < $n; $j += {lanes})\n    {statement}\n"
    )
