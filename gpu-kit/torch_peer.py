"""PyTorch's turns in upload.cpp's rounds. It reads "BYTES KERNEL_NS PAGEABLE COUNT" and answers in seconds."""

import ctypes
import importlib
import sys
import time
from pathlib import Path

SLOTS = 4


class Uploader:
    """The fastest way that PyTorch offers: reused pinned tensors, a side stream, and no DataLoader."""

    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")
        self.copies, self.kernels = self.torch.cuda.Stream(), self.torch.cuda.Stream()
        # The first allocation makes the primary context current, which loading the kernel needs.
        self.torch.empty(1, device="cuda")
        self.driver = ctypes.CDLL("libcuda.so.1")
        module, self.spin = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), Path(__file__).with_name("spin.ptx").read_bytes())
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


def main() -> None:
    try:
        uploader = Uploader()
        uploader.run(1 << 20, 1000, 1, 2 * SLOTS)
    except Exception as error:  # A missing or unfit PyTorch must not cost the other figures.
        print(f"not measured: {error!r}", flush=True)
        return
    print(f"ready: {uploader.torch.__version__}", flush=True)
    for request in sys.stdin:
        print(uploader.run(*map(int, request.split())), flush=True)


if __name__ == "__main__":
    main()
