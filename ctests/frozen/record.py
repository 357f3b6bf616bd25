"""Checks the interface against record.txt. See docs/compatibility.md.

record.py PACKAGE                    fails if a recorded line no longer holds, or if something is not recorded
record.py PACKAGE --append           records what is new
record.py PACKAGE --release VERSION  does that, and appends a checksum of every line so far
"""

import argparse
import ast
import hashlib
import sys
from pathlib import Path

import interface

HERE = Path(__file__).resolve().parent
RECORD = HERE / "record.txt"


def checksum_line(version, lines):
    return f"released {version} {hashlib.sha256(chr(10).join(lines).encode()).hexdigest()}"


def parse_parameters(line):
    """The positional ones, the keyword-only ones and the starred ones, each with its default or None."""
    found = ast.parse(f"def f{line[line.index('(') :]}: ...").body[0].args
    names = [None] * len(found.posonlyargs) + [each.arg for each in found.args]
    defaults = [None] * (len(names) - len(found.defaults)) + [ast.unparse(each) for each in found.defaults]
    keywords = zip(found.kwonlyargs, found.kw_defaults, strict=True)
    starred = {star for star, given in (("*", found.vararg), ("**", found.kwarg)) if given}
    return list(zip(names, defaults, strict=True)), {(k.arg, v and ast.unparse(v)) for k, v in keywords}, starred


def extends(new, old):
    """Whether a Python function takes every call that it used to, with the same meaning."""
    if not old.startswith("python ") or "(" not in old or not new.startswith(old[: old.index("(") + 1]):
        return False
    (positional, keywords, starred), (old_positional, old_keywords, old_starred) = map(parse_parameters, (new, old))
    appended = positional[len(old_positional) :]
    return (
        positional[: len(old_positional)] == old_positional
        and old_keywords <= keywords
        and old_starred <= starred
        and not (appended and "*" in old_starred)
        and all(default is not None for _, default in (*appended, *(keywords - old_keywords)))
    )


def violations(lines, current):
    withdrawn = {line.removeprefix("withdrawn ") for line in lines if line.startswith("withdrawn ")}
    for index, line in enumerate(lines):
        if line.startswith("released "):
            if line != checksum_line(version := line.split()[1], lines[:index]):
                yield f"a line that {version} released was edited: the record is only appended to"
            if not set(interface.c(HERE / version / "include")) <= set(lines[:index]):
                yield f"{version}/include is not the header that was released"
        elif line.removeprefix("withdrawn ") in withdrawn:
            continue
        elif line not in current and not any(extends(new, line) for new in current):
            yield f"no longer holds: {line}"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("package", type=Path)
    parser.add_argument("--append", action="store_true")
    parser.add_argument("--release")
    arguments = parser.parse_args()

    current, lines = interface.describe(arguments.package.resolve()), RECORD.read_text(encoding="utf-8").splitlines()
    problems = list(violations(lines, set(current)))
    recorded = set(lines)
    added = [line for line in current if line not in recorded]
    if problems or not (arguments.append or arguments.release):
        sys.exit("\n".join(problems + [f"not recorded, so run `make record`: {line}" for line in added]) or None)
    if arguments.release:
        added.append(checksum_line(arguments.release, lines + added))
    with RECORD.open("a", encoding="utf-8") as record:
        record.writelines(f"{line}\n" for line in added)


if __name__ == "__main__":
    main()
