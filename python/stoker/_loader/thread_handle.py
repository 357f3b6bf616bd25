"""A worker that is a thread of the user's process. Tasks and batches are passed by reference."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import multiprocessing.util
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._calls import SLICE_MS
from . import generators, worker_info
from .collate import stack_in_workers
from .packing import LocalPacker
from .protocol import BATCH, RAISED, StopWorker
from .thread_dataset import dataset_for_thread
from .worker import Worker, WorkerArguments
from .worker_handle import PoolSettings, Raised, WorkerHandle, rebuild_error

# How long a thread that is interrupted at exit gets to unwind.
_UNWIND_SECONDS = 0.5


class _ThreadWorker(Worker):
    def __init__(self, start: WorkerArguments, reply: Callable[[tuple[Any, ...]], None]) -> None:
        builder, torch = start.builder, start.builder.torch()
        info = worker_info.WorkerInfo(start.number, start.workers, start.base_seed + start.number, builder.dataset)
        worker_info.set_for_thread(torch, info)
        if torch:
            # A thread's first call sets it to the process's default, which would undo the second.
            torch.get_num_threads()
            torch.set_num_threads(1)
        super().__init__(start, None)
        self._collate, self._put = builder.collator(eager=True), reply

    def _reply(self, reply: tuple[Any, ...]) -> None:
        self._put(reply)

    def _send(self, samples: Any) -> None:
        self._put((BATCH, self._collate(samples), self._update()))

    def _raised(self, error: Exception) -> tuple[Any, ...]:
        return RAISED, self._report(error), error.with_traceback(None)


class _Thread(threading.Thread):
    """It has no reference to its handle, so a replaced thread cannot affect its successor."""

    def __init__(self, start: WorkerArguments) -> None:
        super().__init__(name=f"stoker-worker-{start.number}", daemon=True)
        self.commands: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self.is_set_up, self.must_stop, self.end = threading.Event(), False, "ended"
        self._arguments = start

    def run(self) -> None:
        try:
            worker = _ThreadWorker(self._arguments, self.replies.put)
            self.is_set_up.set()
            worker.serve(self._receive)
        except StopWorker:
            pass
        except BaseException as error:
            self.end = f"ended with {error!r}"
        finally:
            self.is_set_up.set()

    def _receive(self) -> Any:
        message = self.commands.get()
        if self.must_stop:
            raise StopWorker
        return message


class ThreadHandle(WorkerHandle):
    _reply: tuple[Any, ...] | None = None

    @classmethod
    @contextlib.contextmanager
    def starting(cls, settings: PoolSettings, workers: Sequence[Any], /) -> Iterator[None]:
        """Waits for the threads to be set up, and then undoes what that did to the whole process.

        A `worker_init_fn` that was written for processes seeds the global generators.
        """
        torch = settings.builder.torch()
        if torch:
            worker_info.make_pytorchs_thread_aware(torch)
            stack_in_workers(torch)
        with contextlib.ExitStack() as undo:
            if torch:
                undo.callback(torch.set_num_threads, torch.get_num_threads())
            if settings.builder.worker_init_fn:
                undo.callback(generators.set_globals, torch, generators.get_globals(torch))
                if torch and torch.cuda.is_initialized():
                    undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            yield
            deadline = time.monotonic() + (settings.timeout or float("inf"))
            for worker in workers:
                while not worker._thread.is_set_up.wait(SLICE_MS / 1000) and time.monotonic() < deadline:
                    pass

    def _start(self) -> None:
        builder = self._settings.builder
        may_change = builder.iterable or builder.worker_init_fn is not None
        own = builder._replace(dataset=dataset_for_thread(builder.dataset, may_change))
        self._thread, self._reply = _Thread(self._arguments._replace(builder=own)), None
        self._packer = LocalPacker(self._torch, builder.destination)
        self._thread.start()

    def _encode(self, command: int, argument: Any) -> tuple[int, Any]:
        # A batch sampler may refill the list that it yielded.
        return command, copy.copy(argument) if type(argument) is list else argument

    @staticmethod
    def decode(message: Any) -> Any:
        return message

    def _send_locked(self, *messages: Any) -> None:
        for message in messages:
            self._thread.commands.put(message)

    def _wait_for_reply(self, milliseconds: int) -> bool:
        if self._reply is None:
            try:
                self._reply = self._thread.replies.get(timeout=milliseconds / 1000)
            except queue.Empty:
                return False
        return True

    def _next_reply(self) -> tuple[Any, ...] | None:
        reply, self._reply = self._reply, None
        return reply

    def _take_batch(self, reply: tuple[Any, ...]) -> Any:
        if not (uploader := self._settings.uploader):
            return self._pin(reply[1])
        try:
            return uploader.from_batch(self._packer, reply[1], wait=True)
        except Exception as error:
            return Raised(error)

    def _error_of(self, reply: tuple[Any, ...]) -> BaseException:
        return rebuild_error(type(reply[2]), reply[1], reply[2])

    def _label(self) -> str:
        return f"loader worker {self.number} (a thread)"

    def _describe_end(self) -> str:
        return self._thread.end

    def _has_started(self) -> bool:
        return True

    def has_ended(self, timeout: float = 0) -> bool:
        # The garbage collector may close the pool on one of its own threads.
        if timeout and self._thread is not threading.current_thread():
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def request_stop(self) -> None:
        self._thread.must_stop = True
        self._thread.commands.put(None)

    def reap(self, grace: float) -> None:
        """A thread cannot be killed, so one that is still busy is left to finish its batch."""
        if not self.has_ended(grace) and multiprocessing.util.is_exiting():
            # The process aborts if the interpreter ends while a thread is in PyTorch's C++ code.
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(StopWorker))
            self.has_ended(_UNWIND_SECONDS)
        self._thread.replies, self._reply = queue.SimpleQueue(), None
