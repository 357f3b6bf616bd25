"""`torch_peer.py PROGRAM ARGUMENTS` runs upload.cpp or step.cpp, and times PyTorch's side of its comparisons.

It reads "upload BYTES KERNEL_NS PAGEABLE COUNT" or "step BATCH INPUTS HIDDEN AS_GRAPH COUNT" from a socket, and answers
in seconds. If PyTorch is missing or fails, the program times only the other implementations.
"""

import ctypes
import functools
import importlib
import os
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path

SLOTS = 4
CLASSES = 10
RATE = 0.01
SPIN = Path(__file__).parents[1] / "bin/spin.ptx"


class Uploader:
    """The fastest way that PyTorch offers: reused pinned tensors, a side stream, and no DataLoader."""

    def __init__(self) -> None:
        self.torch = importlib.import_module("cuda_torch").torch
        self.copies, self.kernels = self.torch.cuda.Stream(), self.torch.cuda.Stream()
        # The first allocation makes the primary context current, which loading the kernel needs.
        self.torch.empty(1, device="cuda")
        self.driver = ctypes.CDLL("libcuda.so.1")
        module, self.spin = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), SPIN.read_bytes())
        self.call("cuModuleGetFunction", ctypes.byref(self.spin), module, b"spin")

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.driver, function)(*arguments):
            raise RuntimeError(f"{function} gave {code}")

    def run(self, size: int, kernel_ns: int, pageable: int, count: int) -> float:
        torch = self.torch
        source = torch.ones(size, dtype=torch.uint8)
        slots = [
            (source.pin_memory(), torch.empty_like(source, device="cuda"), torch.cuda.Event(), torch.cuda.Event())
            for _ in range(SLOTS)
        ]
        length = ctypes.c_uint64(kernel_ns)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(length))
        kernels = ctypes.c_void_p(self.kernels.cuda_stream)
        torch.cuda.synchronize()
        start = time.perf_counter()
        with torch.cuda.stream(self.copies):
            for batch in range(count):
                host, device, copied, consumed = slots[batch % SLOTS]
                if pageable:
                    copied.synchronize()
                    host.copy_(source)
                if kernel_ns:
                    self.copies.wait_event(consumed)
                device.copy_(host, non_blocking=True)
                if kernel_ns or pageable:
                    copied.record(self.copies)
                if kernel_ns:
                    self.kernels.wait_event(copied)
                    self.call("cuLaunchKernel", self.spin, 1, 1, 1, 1, 1, 1, 0, kernels, parameters, None)
                    consumed.record(self.kernels)
        torch.cuda.synchronize()
        return time.perf_counter() - start


class Network:
    """The network of step.cpp, in full precision, with all the weights updated by one kernel."""

    def __init__(self, batch: int, inputs: int, hidden: int, as_graph: int) -> None:
        self.torch = torch = importlib.import_module("cuda_torch").torch
        torch.backends.cuda.matmul.allow_tf32 = False
        layers = torch.nn.Linear(inputs, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, CLASSES)
        self.model = torch.nn.Sequential(*layers).cuda()
        self.weights = list(self.model.parameters())
        self.images = torch.rand(batch, inputs).cuda() * 2 - 1
        self.labels = torch.randint(CLASSES, (batch,)).cuda()
        self.step = self.eager_step
        if as_graph:
            # What a capture forbids, such as making cuBLAS's handle, has to be done first and on another stream.
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                self.run(3)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.eager_step()
            self.step = graph.replay

    def eager_step(self) -> None:
        torch = self.torch
        loss = torch.nn.functional.cross_entropy(self.model(self.images), self.labels)
        gradients = torch.autograd.grad(loss, self.weights)
        with torch.no_grad():
            torch._foreach_add_(self.weights, gradients, alpha=-RATE)

    def run(self, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            self.step()
        self.torch.cuda.synchronize()
        return time.perf_counter() - start


@functools.lru_cache(maxsize=2)
def network(*sizes: int) -> Network:
    made = Network(*sizes)
    made.run(10)
    return made


def serve(channel: socket.socket, uploader: Uploader) -> None:
    for request in channel.makefile():
        kind, *words = request.split()
        numbers = [int(word) for word in words]
        try:
            seconds = uploader.run(*numbers) if kind == "upload" else network(*numbers[:-1]).run(numbers[-1])
        except Exception:
            traceback.print_exc()
            seconds = 0
        channel.sendall(f"{seconds}\n".encode())


def main() -> int:
    try:
        uploader = Uploader()
        uploader.run(1 << 20, 1000, 1, 2 * SLOTS)
    except Exception:
        traceback.print_exc()
        return subprocess.call(sys.argv[1:])
    ours, theirs = socket.socketpair()
    with theirs:
        environment = {**os.environ, "STOKER_TEST_TORCH_FD": str(theirs.fileno())}
        program = subprocess.Popen(sys.argv[1:], env=environment, pass_fds=[theirs.fileno()])
    serve(ours, uploader)
    return program.wait()


if __name__ == "__main__":
    sys.exit(main())
