"""Writes the table that table.hpp declares, from stoker.h: `table.py OUTPUT`, with python/ on the path."""

import sys
from pathlib import Path

import header

HEADER = header.read()
NUMBERS = {"size_t": "Size", "double": "Real", "float": "Real"}
NUMBERS |= {f"uint{bits}_t": "Unsigned" for bits in (8, 32, 64)} | {f"int{bits}_t": "Signed" for bits in (32, 64)}


def kind_of_value(name, base):
    if base == "stoker_handle":
        return "Handle"
    if base in HEADER.aliases:
        return kind_of_value(name, HEADER.aliases[base].base)
    if base in HEADER.callbacks:
        return "Callback"
    if name == "struct_size":
        return "StructSize"
    if name.endswith("flags") or name == "reserved":
        return "Flags"
    return "Timeout" if name.endswith("_ms") else NUMBERS[base]


def describe(variable, stars, offset="0"):
    """A `Part` for the variable, or with fewer `stars` for what it points at."""
    name, base, is_const = variable.name, variable.base, variable.type.startswith("const ")
    size, parts = "sizeof(void *)" if stars else f"sizeof({base})", []
    if name == "user":
        kind = "User"
    elif stars == 1 and base in ("char", "void"):
        kind = "Text" if base == "char" else "Bytes"
    elif stars:
        is_input = is_const if stars == 1 else variable.type.endswith("*const *")
        kind, parts = "Input" if is_input else "Output", [describe(variable, stars - 1)]
    elif base in HEADER.structs:
        fields = [field for field in HEADER.structs[base] if field.base != "char" or field.stars]
        kind, parts = "Struct", [describe(field, field.stars, f"offsetof({base}, {field.name})") for field in fields]
    else:
        kind = kind_of_value(name, base)
    return f'{{"{name}", Kind::{kind}, {offset}, {size}, {{{", ".join(parts)}}}}}'


def row(name, signature):
    call = f"{name}({', '.join(f'args[{index}]' for index in range(len(signature.parameters)))})"
    # The few that give no status cannot fail.
    result = call if signature.result.type == "stoker_status" else f"(void){call}, STOKER_OK"
    parameters = ", ".join(describe(parameter, parameter.stars) for parameter in signature.parameters)
    return (
        f'  all.push_back({{"{name}", [](const RawArg *args) {{ return (void)args, {result}; }}, {{{parameters}}}}});'
    )


def main():
    rows = [row(name, signature) for name, signature in HEADER.functions.items()]
    start = ['#include "table.hpp"', "std::vector<Export> all_exports() {", "  std::vector<Export> all;"]
    Path(sys.argv[1]).write_text("\n".join([*start, *rows, "  return all;", "}", ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
