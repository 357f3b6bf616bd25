"""Checks and replaces a framework's private parts. An adapter makes all its checks before its first change."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any


class UnexpectedHookError(Exception):
    """A framework is not as its adapter expects."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise UnexpectedHookError(problem)


def find_function(module: ModuleType, path: str, parameters: Iterable[str], uses: Iterable[str] = ()) -> FunctionType:
    """The function at a dotted path. It must start with these parameters, and use these globals and attributes."""
    found: object = module
    for name in path.split("."):
        found = getattr(found, name, None)
    if not isinstance(found, FunctionType):
        raise UnexpectedHookError(f"{path} is not a function")
    expect(not found.__closure__, f"something else has wrapped {path}")
    wanted = list(parameters)
    expect(list(inspect.signature(found).parameters)[: len(wanted)] == wanted, f"{path} has other parameters")
    for name in uses:
        expect(name in found.__code__.co_names, f"{path} does not use {name}")
    return found


def intercept(function: FunctionType, replacement: Callable[..., Any]) -> None:
    """Turns each call of a function into `replacement(original, ...)`.

    The function is changed in place, because programs have often imported it by name already.
    """
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__, original.__annotations__ = function.__kwdefaults__, function.__annotations__

    def forward(*arguments: Any, _stoker_replacement: Any, **keywords: Any) -> Any:
        return _stoker_replacement(*arguments, **keywords)

    function.__code__, function.__defaults__ = forward.__code__, None
    function.__kwdefaults__ = {"_stoker_replacement": functools.partial(replacement, original)}
    vars(function)["__wrapped__"] = original
