"""Derives the package's ctypes declarations from the C header: `python/declare.py`.

It reads the regular form that cbindgen writes, and stops at any declaration that it does not understand.
"""

from __future__ import annotations

import keyword
import re
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
HEADER = FOLDER.parent / "include/stoker.h"
MODULE = FOLDER / "stoker/_abi.py"

PREAMBLE = '''"""Generated from stoker.h by python/declare.py. Names are the header's, without their prefix."""

from __future__ import annotations

import ctypes as c
from collections.abc import Callable

from ._library import function
'''

BUILT_IN = {"void": "None", "char": "c.c_char", "size_t": "c.c_size_t", "double": "c.c_double", "float": "c.c_float"}
BUILT_IN |= {f"{sign}int{bits}_t": f"c.c_{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def short(name: str) -> str:
    name = re.sub("(?i)^stoker_", "", name)
    return f"{name}_" if keyword.iskeyword(name) else name


class Declarations:
    def __init__(self) -> None:
        self.types = dict(BUILT_IN)
        self.lines = [PREAMBLE]

    def variable(self, text: str) -> tuple[str, str]:
        """The name and the ctypes type of a parameter, a field or a typedef."""
        base, stars, name, length = match(r"(?:const |struct )*(\w+) ((?:\*(?:const )?)*)(\w+)(?:\[(\w+)\])?", text)
        kind = self.types[base]
        for _ in range(stars.count("*")):
            kind = {"None": "c.c_void_p", "c.c_char": "c.c_char_p"}.get(kind, f"c.POINTER({kind})")
        return short(name), f"{kind} * {short(length)}" if length else kind

    def signature(self, result: str, parameters: str) -> list[str]:
        declared = [f"{result}result", *([] if parameters == "void" else parameters.split(", "))]
        return [self.variable(text)[1] for text in declared]

    def add_struct(self, name: str, body: str) -> None:
        fields = [self.variable(field.strip()) for field in body.split(";")[:-1]]
        self.types[name] = f"{short(name)}_t"
        listed = "".join(f'        ("{field}", {kind}),\n' for field, kind in fields)
        self.lines.append(f"\nclass {self.types[name]}(c.Structure):\n    _fields_ = (\n{listed}    )\n\n")

    def add_statement(self, text: str) -> None:
        if found := re.fullmatch(r"typedef struct (\w+) \{(.*)\} \1", text):
            self.add_struct(found[1], found[2])
        elif found := re.fullmatch(r"typedef (.*)\(\*(\w+)\)\((.*)\)", text):
            # As a parameter or a field it is a plain pointer, which unlike a CFUNCTYPE can be None.
            self.types[found[2]] = "c.c_void_p"
            self.lines.append(f"{short(found[2])} = c.CFUNCTYPE({', '.join(self.signature(found[1], found[3]))})")
        elif text.startswith("typedef "):
            self.types[text.split()[-1]] = self.variable(text.removeprefix("typedef "))[1]
        else:
            result, name, parameters = match(r"(.*[ *])(\w+)\((.*)\)", text)
            kinds = self.signature(result, parameters)
            returned, *taken = map(annotation, kinds)
            typed = f"Callable[[{', '.join(taken)}], {'bytes' if 'bytes' in returned else 'int'}]"
            self.lines.append(f'{short(name)}: {typed} = function("{name}", {", ".join(kinds)})')


def annotation(kind: str) -> str:
    if kind == "c.c_char_p":
        return "bytes | None"
    return f"int | {kind}" if re.fullmatch(r"c\.c_(u?int\d+|size_t)", kind) else "object"


def match(pattern: str, text: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, text)
    if not found:
        raise ValueError(f"{HEADER} has a declaration that {Path(__file__).name} does not understand: {text}")
    return found.groups()


def declare() -> None:
    text = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif[^\n]*", "", HEADER.read_text(), flags=re.DOTALL)
    declarations = Declarations()
    for name, value in re.findall(r"^#define (\w+) (.+)$", text, flags=re.MULTILINE):
        declarations.lines.append(f"{short(name)} = {value.replace('STOKER_', '')}")
    code = " ".join(re.sub(r"(?m)^#.*$", "", text).split())
    for statement in re.findall(r"((?:[^;{]|\{[^}]*\})+);", code):
        declarations.add_statement(statement.strip())
    MODULE.write_text("\n".join(declarations.lines) + "\n")


if __name__ == "__main__":
    declare()
