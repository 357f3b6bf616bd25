"""Describes what programs can use today, as lines of text for record.txt."""

import ctypes
import dataclasses
import functools
import inspect
import json
import os
import re
import subprocess
import tempfile
import types
from pathlib import Path

import header
import stoker

CHECKOUT = Path(__file__).resolve().parents[2]
VERSION_CONSTANTS = {"STOKER_VERSION", "STOKER_VERSION_MINOR", "STOKER_VERSION_PATCH", "STOKER_PLUGIN_MINOR"}


def output(*command, given=""):
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True, cwd=CHECKOUT).stdout


def evaluate(include, expressions):
    """The value of each C expression, from a program that prints them."""
    prints = "".join(f'printf("%lld\\n", (long long)({expression}));' for expression in expressions)
    with tempfile.TemporaryDirectory() as folder:
        program = f"#include <stdio.h>\n#include <stoker_plugin.h>\nint main(void) {{ {prints} }}"
        output("cc", "-xc", "-", "-I", include, "-o", f"{folder}/probe", given=program)
        return dict(zip(expressions, map(int, output(f"{folder}/probe").split()), strict=True))


def layouts(include, structs):
    questions = [f"sizeof({name})" for name in structs]
    for name, fields in structs.items():
        for field in fields:
            questions += [f"offsetof({name}, {field.name})", f"sizeof((({name} *)0)->{field.name})"]
    answers = evaluate(include, questions)
    for name, fields in structs.items():
        size = answers[f"sizeof({name})"]
        if size != sum(answers[f"sizeof((({name} *)0)->{field.name})"] for field in fields):
            raise SystemExit(f"{name} has implicit padding")
        if fields[0].name != "struct_size":
            yield f"struct {name} has {size} bytes"
        for field in fields:
            yield f"field {name}.{field.name} at {answers[f'offsetof({name}, {field.name})']}: {field.type}"


def c(include):
    for declared in map(header.read, (include / "stoker.h", include / "stoker_plugin.h")):
        values = evaluate(include, [name for name in declared.constants if name not in VERSION_CONSTANTS])
        yield from (f"constant {name} = {value}" for name, value in values.items())
        yield from (f"type {name} = {alias.type}" for name, alias in declared.aliases.items())
        yield from (f"type {name} = {callback.spell('(*)')}" for name, callback in declared.callbacks.items())
        yield from layouts(include, declared.structs)
        yield from (f"function {function.spell(name)}" for name, function in declared.functions.items())


def symbols(library):
    yield "soname " + re.search(r"soname: \[(.*)\]", output("readelf", "-d", library))[1]
    loaded = ctypes.CDLL(library)
    missing = [name for name in header.read().functions if not hasattr(loaded, name)]
    if missing:
        raise SystemExit(f"{library} lacks {missing}")


def flags():
    """The flags in the manual's table, which a test keeps equal to the registry."""
    table = (CHECKOUT / "docs/reference/flags.md").read_text(encoding="utf-8")
    yield from (f"flag {name}" for name in re.findall(r"(?m)^\| `(STOKER_\w+)` \| \w", table))


def commands(program, *words):
    text = output(program, *words, "--help")
    name = " ".join(("command stoker", *words))
    yield name
    for short, long, value in re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", text):
        yield from (f"{name} {option}{' VALUE' * bool(value)}" for option in (short, long) if option)
    listed = re.search(r"Commands:\n((?:  .*\n)+)", text)
    for word in re.findall(r"(?m)^  (\S+)", listed[1] if listed else ""):
        if word != "help":
            yield from commands(program, *words, word)


def cxx_members(scope, node):
    public = node.get("tagUsed") != "class"
    for member in node.get("inner", []):
        kind, name = member.get("kind", ""), member.get("name")
        if kind == "AccessSpecDecl":
            public = member["access"] == "public"
        elif public and name and name != "detail" and kind.endswith("Decl") and not member.get("isImplicit"):
            if kind not in ("CXXConstructorDecl", "CXXDestructorDecl"):
                yield f"c++ {scope}::{name}"
            if kind == "ClassTemplateDecl":
                member = next(inner for inner in member["inner"] if inner["kind"] == "CXXRecordDecl")
            if member["kind"] in ("NamespaceDecl", "CXXRecordDecl", "EnumDecl"):
                yield from cxx_members(f"{scope}::{name}", member)


def cxx(include):
    """Only names, since compilers spell types differently. Compiling the releases' clients checks the signatures."""
    dump = ("-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=stoker")
    headers = ("-include", include / "stoker/ops.hpp", "-xc++", include / "stoker.hpp")
    text = output("clang++", "-std=c++17", "-fsyntax-only", *dump, *headers)
    for node in json.loads("[" + text.replace("\n}\n{", "\n},{") + "]"):
        if (node["kind"], node.get("name")) == ("NamespaceDecl", "stoker"):
            yield from cxx_members("stoker", node)


def parameters(function):
    signature = inspect.signature(function)
    listed = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    text = str(signature.replace(parameters=listed, return_annotation=signature.empty))
    return re.sub(r"<.*?>", "...", text)


@functools.cache
def native_stub():
    """The extension module's stub, as a module. Python does not know what a compiled operator's parameter is called."""
    stub = types.ModuleType("stoker._native")
    source = (CHECKOUT / "python/stoker/_native.pyi").read_text(encoding="utf-8")
    # Its imports serve only annotations, which are not evaluated.
    exec(
        "from __future__ import annotations\nfrom typing import overload\n"
        + re.sub(r"(?m)^(from|import) .*", "", source),
        vars(stub),
    )
    return stub


def as_declared(thing):
    """A class or function itself, or its stub if the extension module defines it."""
    name = getattr(thing, "__name__", "")
    if getattr(stoker._native, name, None) is not thing:
        return thing
    stub = getattr(native_stub(), name)
    members = [member for member, value in vars(stub).items() if isinstance(value, types.FunctionType | property)]
    if missing := [member for member in members if not hasattr(thing, member)]:
        raise SystemExit(f"the extension module's {name} lacks {missing}")
    return stub


def python_names(name, thing):
    if inspect.ismodule(thing):
        yield f"python {name}"
        for member in thing.__all__:
            yield from python_names(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing):
        yield f"python {name}"
        ours = [as_declared(base) for base in thing.__mro__ if base.__module__.startswith("stoker")]
        known = (base for base in thing.__mro__[1:-1] if not base.__name__.startswith("_"))
        known = (base for base in known if base.__module__ != "stoker._native")
        yield from (f"python {name} is a {base.__name__}" for base in known if base.__name__ != "Generic")
        shared = {member for base in ours[1:] if base.__name__ == "Handle" for member in vars(base)} - {"__init__"}
        members = {member: value for base in reversed(ours) for member, value in vars(base).items()}
        members |= dict.fromkeys(member for base in ours for member in inspect.get_annotations(base))
        for member, value in members.items():
            value = getattr(value, "__func__", value)
            made = dataclasses.is_dataclass(thing) or not getattr(value, "__module__", "").startswith("stoker")
            special = member.endswith("__") and inspect.isfunction(value) and not made
            if member not in shared and (special or not member.startswith("_")):
                yield f"python {name}.{member}" + (parameters(value) if inspect.isfunction(value) else "")
    else:
        thing = as_declared(thing)
        yield f"python {name}" + (parameters(thing) if inspect.isfunction(thing) else "")


def rust():
    """The public Rust API: the names that rustdoc shows, except trait methods. Hidden items are not promised."""
    output(os.environ.get("CARGO", "cargo"), "doc", "--quiet", "--locked", "--lib", "--no-deps", "--features=faults")
    pages = CHECKOUT / "target/doc/stoker"
    for link, name in re.findall(r'<li><a href="([\w/.]+)">([\w:]+)</a></li>', (pages / "all.html").read_text()):
        own = (pages / link).read_text(encoding="utf-8").split('id="trait-implementations"')[0]
        own = re.split(r'id="(?:synthetic-implementations|deref-methods)', own)[0]
        members = re.findall(r'id="(?:(?:ty)?method|structfield|variant|associatedconstant)\.(\w+)"', own)
        # An alias's page repeats the members of the type that it names.
        members = [] if link.split("/")[-1].startswith("type.") else members
        yield from (f"rust {name}{member}" for member in ("", *(f"::{member}" for member in members)))


def describe(package):
    include = package / "include"
    parts = [symbols(package / "lib/libstoker.so"), c(include), flags(), commands(package / "bin/stoker")]
    parts += [cxx(include), python_names("stoker", stoker), rust()]
    return list(dict.fromkeys(line for part in parts for line in part))
