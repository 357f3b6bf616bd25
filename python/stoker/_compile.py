"""Compiling, once for everyone who shares a cache."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _abi as abi
from . import devices
from ._arrays import Array, HostArray, held_bytes
from ._cache import Cache
from ._calls import (
    BackgroundCall,
    Text,
    as_path,
    bounded,
    call,
    decode,
    encode,
    limit_of,
    milliseconds,
    sized,
    string_list,
)
from ._errors import ArgumentError, Error
from ._handle import Handle, handle_of
from ._memory import Buffer, keep_until_done
from ._streams import Stream

if TYPE_CHECKING:
    from pathlib import Path


class Source:
    """What to compile and how: a file, or `text`. The arguments are the members of `stoker_compile_options`.

    `headers` maps names to contents. A compiler that runs for more than `limit` seconds is killed.
    """

    def __init__(
        self,
        path: Text | None = None,
        *,
        text: str | None = None,
        name: str | None = None,
        device: str | None = None,
        compiler: Text | None = None,
        args: Sequence[Text] = (),
        headers: Mapping[str, str] | None = None,
        name_expressions: Sequence[str] = (),
        root: Text | None = None,
        target: str | None = None,
        fallback_target: str | None = None,
        command: Sequence[Text] = (),
        version_command: Sequence[Text] = (),
        environment: Sequence[str] = (),
        cache: Cache | None = None,
        limit: float | None = None,
        prebuilt: bool = False,
        hardware_only: bool = False,
        load_later: bool = False,
    ) -> None:
        included = [
            abi.compile_header_t(encode(header), encode(content)) for header, content in (headers or {}).items()
        ]
        flags = abi.COMPILE_PREBUILT * prebuilt | abi.COMPILE_HARDWARE_ONLY * hardware_only
        self._cache = cache
        self._options = sized(
            abi.compile_options_t,
            path=encode(path),
            source=encode(text),
            name=encode(name),
            device=encode(resolve_on_this_thread(device)),
            compiler=encode(compiler),
            root=encode(root),
            target=encode(target),
            fallback_target=encode(fallback_target),
            headers=(abi.compile_header_t * len(included))(*included),
            header_count=len(included),
            cache=handle_of(cache),
            limit_ms=limit_of(limit),
            flags=flags | abi.COMPILE_LOAD_LATER * load_later,
            **string_list("args", "arg_count", args),
            **string_list("name_expressions", "name_expression_count", name_expressions),
            **string_list("command", "command_count", command),
            **string_list("version_command", "version_command_count", version_command),
            **string_list("environment", "environment_count", environment),
        )

    def compile(self, timeout: float | None = None) -> Module:
        """Finds the module in the cache, or builds it. After a timeout the build goes on, and a retry rejoins it."""
        module = Module.__new__(Module)
        code = module._code = Handle()
        BackgroundCall().run(lambda: abi.compile(self._options, milliseconds(timeout), code._handle))
        module._handle.value = code.handle
        return module


def resolve_on_this_thread(device: str | None) -> str | None:
    """Resolves a device's name now. A bare type means this thread's current device, not a background thread's."""
    with contextlib.suppress(Error):
        return device and devices.resolve(device)
    return device


class Module(Handle):
    """Compiled code, from `Source.compile`. Its functions and images keep it loaded, even after `close`."""

    _code: Handle | None

    def __init__(self) -> None:
        raise TypeError("a stoker.Module comes from a Source's compile")

    def close(self) -> None:
        self._handle.value, self._code = 0, None

    def symbol(self, name: str) -> int:
        """The address of a function or variable, valid until `close`. On CUDA it is a `CUfunction`."""
        address = ctypes.c_void_p()
        call(abi.module_symbol, self._handle, encode(name), address)
        return address.value or 0

    def function(self, name: str, result: Any, *parameters: Any) -> Any:
        """A function for the CPU, with these ctypes types. Calling it releases the GIL."""
        code, function = self._code, ctypes.CFUNCTYPE(result, *parameters)(self.symbol(name))
        vars(function)["code"] = code
        return function

    def image(self, target: str | None = None) -> memoryview:
        """The compiler's output for a target, by default the one that suits the hardware."""
        code, image = self._code, abi.array_t()
        call(abi.module_image, self._handle, encode(target), image)
        return held_bytes(image, code)

    def path(self, target: str | None = None) -> Path:
        """The same as a file, which lasts until `close`."""
        path = ctypes.c_char_p()
        call(abi.module_path, self._handle, encode(target), path)
        return as_path(decode(path.value))

    def kernel(self, name: str) -> Kernel:
        """A device's kernel, by its name or by one of the name expressions."""
        kernel = Kernel.__new__(Kernel)
        call(abi.module_kernel, self._handle, encode(name), kernel._handle)
        return kernel


def _extents(given: int | Sequence[int]) -> ctypes.Array[ctypes.c_uint32]:
    extents = [bounded("an extent", extent, 32) for extent in np.atleast_1d(given).tolist()]
    if len(extents) > 3 or 0 in extents:
        raise ArgumentError(f"a grid has up to three extents, each above 0, not {given}")
    return (ctypes.c_uint32 * 3)(*extents)


def _argument(given: Any, stream: Stream) -> tuple[abi.kernel_argument_t, object]:
    """Returns the C argument, and the object that must stay alive until the kernel has ended."""
    if isinstance(given, Buffer):
        given.use(stream)
        given = given.array([given.size], np.uint8)
    if isinstance(given, Array):
        return abi.kernel_argument_t(given.address, 0), given
    if getattr(given, "is_cuda", False):
        return abi.kernel_argument_t(given.data_ptr(), 0), given
    if isinstance(given, np.ndarray) or hasattr(given, "__dlpack__"):
        raise ArgumentError("an array for a kernel must be on its device; see stoker.to_device")
    value = HostArray(given)
    return abi.kernel_argument_t(value.address, value.size), value


class Kernel(Handle):
    """A function of a device's module. It keeps its code loaded."""

    def __init__(self) -> None:
        raise TypeError("a stoker.Kernel comes from a Module's kernel")

    def launch(
        self,
        stream: Stream,
        blocks: int | Sequence[int],
        threads: int | Sequence[int],
        *arguments: Any,
        shared_bytes: int = 0,
    ) -> None:
        """Queues a run. An argument is a buffer, an array on the device, or a sized value such as `np.int32(4)`."""
        shared = bounded("shared_bytes", shared_bytes)
        grid = sized(abi.grid_t, blocks=_extents(blocks), threads=_extents(threads), shared_bytes=shared)
        given = [_argument(argument, stream) for argument in arguments]
        packed = (abi.kernel_argument_t * len(given))(*(argument for argument, _ in given))
        call(abi.kernel_launch, self._handle, stream._handle, grid, packed, len(packed))
        keep_until_done(stream.record(), given)
