"""The layers and optimisers in Stoker."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from networks import CONTEXT, HEADS, LEARNING_RATE, MOMENTUM, THREADS, VOCABULARY, WIDTH, Layer, Model

import stoker
from stoker import Op

stoker.flags.set("EAGER_THREADS", THREADS)


class StokerModel(Model):
    def __init__(self) -> None:
        super().__init__()
        self.channel = stoker.Channel("cpu")
        self.apply = self.channel.apply

    def layer(self, op: Op, *parameters: int) -> Layer:
        return lambda x: self.apply(op, x, *(self.parameters[index] for index in parameters))

    def tensor(self, values: Any, trainable: bool = False) -> Any:
        return self.channel.put(values)

    def conv(self, inputs: int, outputs: int, size: int, stride: int, groups: int) -> Layer:
        op = Op("Conv", strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        return self.layer(op, self.weight(outputs, inputs // groups, size, size))

    def batch_norm(self, channels: int) -> Layer:
        op, scale, bias = Op("BatchNormalization", training_mode=1), self.filled(channels, 1), self.filled(channels, 0)
        running = [self.tensor(np.full(channels, value, np.float32)) for value in (0, 1)]

        def forward(x: Any) -> Any:
            y, *running[:] = self.apply(op, x, self.parameters[scale], self.parameters[bias], *running, outputs=3)
            return y

        return forward

    def layer_norm(self, width: int) -> Layer:
        return self.layer(Op("LayerNormalization"), self.filled(width, 1), self.filled(width, 0))

    def linear(self, inputs: int, outputs: int) -> Layer:
        return self.layer(Op("Gemm", transB=1), self.weight(outputs, inputs), self.filled(outputs, 0))

    def max_pool(self, size: int) -> Layer:
        return self.layer(Op("MaxPool", kernel_shape=[size] * 2, strides=[2, 2], pads=[(size - 1) // 2] * 4))

    def embedding(self) -> Layer:
        table, positions = self.weight(VOCABULARY, WIDTH), self.weight(CONTEXT, WIDTH)
        return lambda tokens: self.apply(
            "Flatten", self.apply("Gather", self.parameters[table], tokens) + self.parameters[positions], axis=2
        )

    def attention(self, x: Any) -> Any:
        parts = self.apply("Split", self.apply("Reshape", x, shape=[-1, CONTEXT, 3 * WIDTH]), axis=2, outputs=3)
        y = self.apply("Attention", *parts, q_num_heads=HEADS, kv_num_heads=HEADS, is_causal=1)
        return self.apply("Flatten", y, axis=2)

    def relu(self, x: Any) -> Any:
        return self.apply("Relu", x)

    def relu6(self, x: Any) -> Any:
        return self.apply("Clip", x, 0.0, 6.0)

    def gelu(self, x: Any) -> Any:
        return self.apply("Gelu", x)

    def global_pool(self, x: Any) -> Any:
        return self.apply("GlobalAveragePool", x)

    def flatten(self, x: Any) -> Any:
        return self.apply("Flatten", x)

    def cross_entropy(self, logits: Any, labels: Any) -> Any:
        return self.apply("SoftmaxCrossEntropyLoss", logits, labels)

    def differentiate(self, forward: Callable[[], Any], seed: Any = None) -> tuple[Any, list[Any]]:
        with self.channel.tape(*self.parameters) as tape:
            output = forward()
            return output, list(tape.gradients(output, seed))

    def optimizer(self, adam: bool) -> Callable[[list[Any]], None]:
        if adam:
            op = Op("Adam", alpha=0.9, beta=0.999, epsilon=1e-8)
        else:
            op = Op("Momentum", alpha=MOMENTUM, beta=1.0, mode="standard", norm_coefficient=0.0)
        moments = [self.tensor(np.zeros(each.shape, np.float32)) for each in self.parameters * (2 if adam else 1)]
        count, steps = len(self.parameters), itertools.count(1)

        def update(gradients: list[Any]) -> None:
            outputs = count + len(moments)
            new = self.apply(op, LEARNING_RATE, next(steps), *self.parameters, *gradients, *moments, outputs=outputs)
            self.parameters[:], moments[:] = new[:count], new[count:]
            self.channel.sync()

        return update
