"""The extension module: its stub, its caches, and that its classes behave as Python's own do."""

from __future__ import annotations

import ast
import copy
import ctypes
import gc
import inspect
import logging
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import stoker
from programs import finish, start
from stoker import _abi as abi
from stoker import _native

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def parameters(function: ast.FunctionDef) -> list[tuple[str, str | None]]:
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    listed = [*zip(positional, defaults, strict=True), (given.vararg, None)]
    listed += [*zip(given.kwonlyargs, given.kw_defaults, strict=True), (given.kwarg, None)]
    return [(each.arg, default and ast.unparse(default)) for each, default in listed if each]


def test_the_stub_has_the_modules_names_and_parameters() -> None:
    stub = ast.parse(Path(stoker.__file__).with_name("_native.pyi").read_text()).body
    declared = {node.name for node in stub if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    assert declared == {name for name, value in vars(_native).items() if callable(value)}
    scopes = [(getattr(_native, node.name), node.body) for node in stub if isinstance(node, ast.ClassDef)]
    for scope, body in [(_native, stub), *scopes]:
        for function in (node for node in body if isinstance(node, ast.FunctionDef)):
            real = getattr(scope, function.name)
            if callable(real) and not function.name.startswith(("__", "connect_", "_attach")):
                found = inspect.signature(real).parameters.values()
                listed = [(each.name, None if each.default is each.empty else repr(each.default)) for each in found]
                assert listed == parameters(function), function.name


def test_help_shows_the_compiled_methods() -> None:
    channel = stoker.Channel("cpu")
    assert str(inspect.signature(channel.apply)) == "(op, /, *inputs, outputs=1, **attributes)"
    for documented in (channel.apply, channel.put, stoker.Tensor.numpy, stoker.Tensor.strides, stoker.Cache.close):
        assert inspect.getdoc(documented)


def test_a_handle_passes_to_c_and_is_released_with_its_object() -> None:
    tensor, found = stoker.Channel("cpu").put(X), abi.array_t()
    handle = tensor.handle
    assert abi.tensor_value(handle, 0, found) == abi.OK and ctypes.string_at(found.data, found.size) == X.tobytes()
    del tensor
    assert abi.tensor_value(handle, 0, found) == abi.E_HANDLE


def test_objects_take_attributes_and_weak_references_and_a_cycle_is_collected() -> None:
    channel = stoker.Channel("cpu")
    channel.weights = tensor = channel.put(X) + 1
    tensor.name = "weights"
    alive = [weakref.ref(channel), weakref.ref(tensor)]
    assert type(tensor) is stoker.Tensor and isinstance(tensor, stoker.Handle) and tensor.channel is channel
    for duplicate in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match=r"a stoker\.Tensor belongs to its process"):
            duplicate(tensor)
    del channel, tensor
    gc.collect()
    assert [each() for each in alive] == [None, None]


def test_a_subclass_has_its_own_arguments_and_its_close_is_called() -> None:
    closed = []

    class Named(stoker.Channel):
        def __init__(self, name: str) -> None:
            super().__init__("cpu")
            self.name = name

        def close(self) -> None:
            closed.append(self.name)
            super().close()

    with Named("block") as channel:
        assert (channel.put(X) * 2).channel is channel
    Named("reference")
    assert closed == ["block", "reference"] and channel.handle == 0


def test_a_closed_tensor_keeps_only_the_properties_that_were_read() -> None:
    channel = stoker.Channel("cpu")
    with channel.put(X) as read, channel.put(X) as unread:
        read.numpy()
    assert (read.shape, read.dtype, read.device) == ((2, 3), "float32", "cpu0")
    for refused in (lambda: unread.shape, read.numpy, lambda: read + 1, lambda: unread + 1, lambda: -read):
        with pytest.raises(stoker.HandleError, match="has been closed"):
            refused()


def test_the_cache_of_operators_tells_attributes_apart() -> None:
    channel = stoker.Channel("cpu")
    x, order = channel.put(-np.ones((1, 2, 3), np.float32)), [0, 1, 2]
    for _ in range(2):
        signs = [np.signbit(channel.apply("LeakyRelu", x, alpha=alpha).numpy()).all() for alpha in (0.0, -0.0)]
        assert signs == [True, False]
        assert [channel.apply("Cast", x, to=to).dtype for to in (np.int8, np.int16, "int32", 7)] == [
            *("int8", "int16", "int32", "int64")
        ]
        order.reverse()
        assert channel.apply("Transpose", x, perm=order).shape == tuple(x.shape[axis] for axis in order)
        assert channel.apply("Softmax", x, axis=1).shape == x.shape
        with pytest.raises(stoker.ArgumentError):
            channel.apply("Softmax", x, axis=1.5)
    order.append(order)
    with pytest.raises(RecursionError):
        channel.apply("Transpose", x, perm=order)


def test_the_cache_of_numbers_tells_them_and_their_types_apart() -> None:
    channel = stoker.Channel("cpu")
    for dtype in ("bool", "int8", "uint64", "float32", "float64", "complex64") * 2:
        x = channel.put(np.ones(1, dtype))
        for number in (1, 1.0, 0.1, 2j):
            found = (x * number).numpy()
            assert found.dtype.kind == np.result_type(dtype, type(number)).kind or dtype == "uint64"
            assert found[0] == np.asarray(number, found.dtype)
    x = channel.put(np.uint64(0))
    assert [int(x + number) for number in (*range(600), 2**64 - 1)] == [*range(600), 2**64 - 1]


def test_the_cache_of_lists_tells_them_from_each_other_and_from_numbers() -> None:
    channel = stoker.Channel("cpu")
    zero = channel.put(np.int64(0))
    for constant in (1, [1], (1, 1), [1, 0], [1, 1, 0], [-1], list(range(20))) * 2:
        assert (zero + constant).numpy().tolist() == np.array(constant).tolist()


def test_threads_read_a_tensor_that_another_closes() -> None:
    channel = stoker.Channel("cpu")

    def read(tensor: stoker.Tensor) -> bool:
        try:
            return tensor.shape == X.shape and bool(((tensor + 0.0).numpy() == X).all())
        except stoker.HandleError:
            return True

    with ThreadPoolExecutor(3) as threads:
        for _ in range(200):
            tensor = channel.put(X)
            readers = [threads.submit(read, tensor), threads.submit(read, tensor)]
            threads.submit(tensor.close)
            assert all(reader.result() for reader in readers)


def test_the_level_of_the_root_logger_is_followed_unless_the_packages_has_one(caplog: pytest.LogCaptureFixture) -> None:
    with caplog.at_level(logging.INFO):
        assert stoker.flags.get("log") == "info"
        with caplog.at_level(logging.ERROR, "stoker"):
            assert stoker.flags.get("log") == "error"
    assert stoker.flags.get("log") == "warn"


def test_exit_is_clean_while_daemon_threads_are_in_python_code_that_the_module_called() -> None:
    program = """
        import sys, threading, time, numpy as np, stoker
        started = threading.Barrier(3)
        class Endless:
            def __dlpack_device__(self):
                started.wait()
                while True:
                    time.sleep(0.001)
            __dlpack__ = None
        channel = stoker.Channel("cpu")
        for work in (channel.put, channel.put(1.0).__add__):
            threading.Thread(target=work, args=[Endless()], daemon=True).start()
        started.wait()
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.slow = Slow()
        raise SystemExit(3)
    """
    assert finish(start(program), 3) == ("", "")
