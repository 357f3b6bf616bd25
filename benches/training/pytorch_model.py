"""The layers and optimisers in PyTorch at its best: in place where that helps, with fused attention and updates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo  # An optimiser would import this later, and it would count as the network's memory.
from networks import CONTEXT, HEADS, LEARNING_RATE, MOMENTUM, THREADS, VOCABULARY, WIDTH, Layer, Model
from torch.nn import functional

torch.set_num_threads(THREADS)


class PyTorchModel(Model):
    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last

    def tensor(self, values: Any, trainable: bool = False) -> Any:
        layout = torch.channels_last if self.channels_last and values.ndim == 4 else torch.contiguous_format
        return torch.from_numpy(values).clone(memory_format=layout).requires_grad_(trainable)

    def conv(self, inputs: int, outputs: int, size: int, stride: int, groups: int) -> Layer:
        weight = self.parameters[self.weight(outputs, inputs // groups, size, size)]
        return lambda x: functional.conv2d(x, weight, None, stride, size // 2, 1, groups)

    def batch_norm(self, channels: int) -> Layer:
        scale, bias = self.parameters[self.filled(channels, 1)], self.parameters[self.filled(channels, 0)]
        mean, variance = torch.zeros(channels), torch.ones(channels)
        return lambda x: functional.batch_norm(x, mean, variance, scale, bias, training=True)

    def layer_norm(self, width: int) -> Layer:
        scale, bias = self.parameters[self.filled(width, 1)], self.parameters[self.filled(width, 0)]
        return lambda x: functional.layer_norm(x, (width,), scale, bias)

    def linear(self, inputs: int, outputs: int) -> Layer:
        weight, bias = self.parameters[self.weight(outputs, inputs)], self.parameters[self.filled(outputs, 0)]
        return lambda x: functional.linear(x, weight, bias)

    def max_pool(self, size: int) -> Layer:
        return lambda x: functional.max_pool2d(x, size, 2, (size - 1) // 2)

    def embedding(self) -> Layer:
        table, positions = self.parameters[self.weight(VOCABULARY, WIDTH)], self.parameters[self.weight(CONTEXT, WIDTH)]
        return lambda tokens: (functional.embedding(tokens, table) + positions).flatten(0, 1)

    def attention(self, x: Any) -> Any:
        parts = (part.transpose(1, 2) for part in x.view(-1, CONTEXT, 3, HEADS, WIDTH // HEADS).unbind(2))
        return functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).reshape(-1, WIDTH)

    def relu(self, x: Any) -> Any:
        return x.relu_()

    def relu6(self, x: Any) -> Any:
        # In place, it would first copy its input for the backward pass.
        return functional.relu6(x)

    def gelu(self, x: Any) -> Any:
        return functional.gelu(x)

    def global_pool(self, x: Any) -> Any:
        return functional.adaptive_avg_pool2d(x, 1)

    def flatten(self, x: Any) -> Any:
        return x.flatten(1)

    def cross_entropy(self, logits: Any, labels: Any) -> Any:
        return functional.cross_entropy(logits, labels)

    def differentiate(self, forward: Callable[[], Any], seed: Any = None) -> tuple[Any, list[Any]]:
        for parameter in self.parameters:
            parameter.grad = None
        output = forward()
        output.backward(seed)
        return output.detach(), [parameter.grad for parameter in self.parameters]

    def optimizer(self, adam: bool) -> Callable[[list[Any]], None]:
        if adam:
            optimizer = torch.optim.Adam(self.parameters, LEARNING_RATE, fused=True)
        else:
            optimizer = torch.optim.SGD(self.parameters, LEARNING_RATE, MOMENTUM, fused=True)
        return lambda _: optimizer.step()
