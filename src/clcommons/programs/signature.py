"""A kernel's parameters, as its driver describes them."""

import re
from typing import Any, Self

from clcommons.enums import AccessQualifier, AddressQualifier, TypeQualifier
from clcommons.objects.query import TEXT, UINT, Query, Snapshot, enum_of
from clcommons.raw import lib
from clcommons.raw.calls import CData

_SPELLINGS = {
    r"\b(__)?(global|local|constant|private|generic|const|volatile|restrict)\b|\[\d*\]": "",
    r"\(\s*\*\s*\)|\*\s*$": "",
    r"^\s*_Atomic\((.*)\)\s*$|\batomic_(?=u?int\b|u?long\b|float\b|double\b)": r"\1",
    r"\b(short|long) int\b": r"\1",
    r"\bsigned\s+": "",
    r"\bunsigned\s+(?=char|short|int|long)": "u",
    r"^\s*(\w+) __attribute__\(\(ext_vector_type\((\d+)\)\)\)": r"\1\2",
}


class Parameter(Snapshot):
    """One parameter of a kernel. For a foreign binary, a driver may answer nothing about it."""

    _prefix = "CL_KERNEL_ARG_"
    _getter = lib.clGetKernelArgInfo

    name = Query(TEXT)
    type_name = Query(TEXT)
    address_qualifier = Query(enum_of(AddressQualifier))
    access_qualifier = Query(enum_of(AccessQualifier))
    type_qualifier = Query(enum_of(TypeQualifier))

    @classmethod
    def _restored(cls, answers: dict[str, Any]) -> Self:
        """The inverse of `info()`, after a trip through JSON."""
        parameter = object.__new__(cls)
        parameter._answers = {
            key: cls._queries[key].source.convert(value)  # type: ignore[union-attr]
            if isinstance(value, int)
            else value
            for key, value in answers.items()
        }
        return parameter

    def __str__(self) -> str:
        if not is_known(self):
            return "?"
        words = []
        if _is_pointer(self):
            words.append(self.address_qualifier.name)
        if self.access_qualifier is not AccessQualifier.NONE:
            words.append(self.access_qualifier.name)
        if self.address_qualifier is not AddressQualifier.CONSTANT:
            shown = self.type_qualifier & ~TypeQualifier.RESTRICT
            words += [str(qualifier.name) for qualifier in shown]
        declared = f"{self.type_name.strip()} {self.name}".replace("* ", " *")
        return " ".join([*map(str.lower, words), declared])


def is_known(parameter: Parameter) -> bool:
    return len(parameter.info()) == len(parameter.info_keys()) and bool(parameter.type_name)


def _is_pointer(parameter: Parameter) -> bool:
    return (
        parameter.address_qualifier is not AddressQualifier.PRIVATE
        and parameter.access_qualifier is AccessQualifier.NONE
        and TypeQualifier.PIPE not in parameter.type_qualifier
    )


def element_text(parameter: Parameter) -> str:
    """C text for the type of the value, or of what the pointer points to."""
    name = parameter.type_name.strip()
    if name in ("queue_t", "sampler_t") or name.startswith("image"):
        return name
    if _is_pointer(parameter) and "*" not in name:  # a typedef of a pointer
        return f"__typeof__(((void)0, *({name})0))"
    if not re.fullmatch(r"(?!atomic_)\w+\*?", name):
        for pattern, replacement in _SPELLINGS.items():
            name = re.sub(pattern, replacement, name)
    return name.removesuffix("*").strip()


def read_parameters(kernel: CData) -> tuple[Parameter, ...]:
    count = UINT.ask(lib.clGetKernelInfo, kernel, lib.CL_KERNEL_NUM_ARGS)
    return tuple(Parameter((1, 2), kernel, index) for index in range(count))
