"""The interpreter's exit, with operators pending on every kind of device."""

from __future__ import annotations

import pathlib

import pytest

from programs import CHECKOUT, run

ON_STANDIN = {
    "LD_LIBRARY_PATH": str(CHECKOUT / "target/standin"),
    "STOKER_LIBRARY_PATH": str(CHECKOUT / "target/tools/cuda-nvrtc"),
    "STANDIN_ARCH": "250",
}


@pytest.mark.parametrize("device", ["cpu", "opencl0", "gpu0"])
def test_exit_is_clean_while_daemon_threads_apply_operators(device: str, tmp_path: pathlib.Path) -> None:
    program = f"""
        import threading, time
        started = threading.Barrier(3)
        def work(*types):
            import numpy as np, stoker
            channel = stoker.Channel("{device}")
            x = channel.put(np.ones((100, 100), np.float32))
            started.wait()
            while True:
                for type in types:
                    x = channel.apply(type, x)
        for types in (["Cos", "Erf"], ["Softmax"]):
            threading.Thread(target=work, args=types, daemon=True).start()
        started.wait()
        time.sleep(0.1)
    """
    assert run(program, XDG_CACHE_HOME=str(tmp_path), **ON_STANDIN) == ""


@pytest.mark.parametrize("device", ["cpu", "opencl0", "gpu0"])
def test_a_handler_that_was_registered_before_the_import_reads_pending_tensors(device: str) -> None:
    program = f"""
        import atexit, logging, threading
        logging.disable()  # A device warns that the kernel runs on the CPU.
        gate = threading.Event()
        atexit.register(lambda: (gate.set(), print(*result.numpy())))
        import numpy as np, stoker
        channel = stoker.Channel("{device}")
        with stoker.Registration("Twice", lambda x: gate.wait() and 2 * x):
            result = channel.apply("Twice", channel.apply("Twice", np.arange(3, dtype=np.float32)))
    """
    assert run(program, **ON_STANDIN) == "0.0 4.0 8.0\n"
