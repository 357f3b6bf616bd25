"""The networks, written once for both frameworks. networks.hpp has the same ones, with the same initial values."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Layer = Callable[[Any], Any]

THREADS = 2
# Low enough that the one batch is never learnt, which would make gradients subnormal.
LEARNING_RATE = 1e-4
MOMENTUM = 0.9
VOCABULARY, CONTEXT, WIDTH, HEADS, BLOCKS = 4096, 128, 256, 4, 4


class Model(ABC):
    """A framework's layers, and the parameters of those that have been made."""

    def __init__(self) -> None:
        self.parameters: list[Any] = []
        # This draws the same integers as C++'s std::mt19937.
        self._random: Any = np.random.RandomState(0)

    def integers(self, shape: tuple[int, ...], limit: int) -> Any:
        """`limit` is a power of two, or else NumPy would skip some draws."""
        return self._random.randint(0, limit, shape, np.int32)

    def uniform(self, shape: tuple[int, ...], bound: float) -> Any:
        values = self.integers(shape, 1 << 24).astype(np.float32)
        values -= 1 << 23
        values *= np.float32(bound / (1 << 23))
        return values

    def parameter(self, values: Any) -> int:
        """Gives the parameter's index, since an update may replace its tensor."""
        self.parameters.append(self.tensor(values, trainable=True))
        return len(self.parameters) - 1

    def weight(self, *shape: int) -> int:
        return self.parameter(self.uniform(shape, 1 / math.sqrt(math.prod(shape[1:]))))

    def filled(self, size: int, value: float) -> int:
        return self.parameter(np.full(size, value, np.float32))

    @abstractmethod
    def tensor(self, values: Any, trainable: bool = False) -> Any: ...
    @abstractmethod
    def conv(self, inputs: int, outputs: int, size: int, stride: int, groups: int) -> Layer: ...
    @abstractmethod
    def batch_norm(self, channels: int) -> Layer: ...
    @abstractmethod
    def layer_norm(self, width: int) -> Layer: ...
    @abstractmethod
    def linear(self, inputs: int, outputs: int) -> Layer: ...
    @abstractmethod
    def max_pool(self, size: int) -> Layer:
        """Halves the height and the width."""

    @abstractmethod
    def embedding(self) -> Layer:
        """From tokens [batch, CONTEXT] to [batch * CONTEXT, WIDTH], with learnt positions added."""

    @abstractmethod
    def attention(self, x: Any) -> Any:
        """Causal attention, from queries, keys and values [batch * CONTEXT, 3 * WIDTH] to [batch * CONTEXT, WIDTH]."""

    @abstractmethod
    def relu(self, x: Any) -> Any: ...
    @abstractmethod
    def relu6(self, x: Any) -> Any: ...
    @abstractmethod
    def gelu(self, x: Any) -> Any: ...
    @abstractmethod
    def global_pool(self, x: Any) -> Any: ...
    @abstractmethod
    def flatten(self, x: Any) -> Any: ...
    @abstractmethod
    def cross_entropy(self, logits: Any, labels: Any) -> Any: ...
    @abstractmethod
    def differentiate(self, forward: Callable[[], Any], seed: Any = None) -> tuple[Any, list[Any]]:
        """The output of `forward`, and each parameter's gradient."""

    @abstractmethod
    def optimizer(self, adam: bool) -> Callable[[list[Any]], None]:
        """Adam, or else SGD with momentum. It takes the gradients, and returns when the update has finished."""


def sequential(*layers: Layer) -> Layer:
    def forward(x: Any) -> Any:
        for layer in layers:
            x = layer(x)
        return x

    return forward


def residual(branch: Layer, shortcut: Layer | None = None) -> Layer:
    def forward(x: Any) -> Any:
        y = branch(x)
        y += shortcut(x) if shortcut else x
        return y

    return forward


def conv_norm(m: Model, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Layer:
    return sequential(m.conv(inputs, outputs, size, stride, groups), m.batch_norm(outputs))


def cnn(m: Model) -> Layer:
    layers: list[Layer] = []
    for inputs, width in (3, 32), (32, 64), (64, 128):
        layers += conv_norm(m, inputs, width, 3), m.relu, conv_norm(m, width, width, 3), m.relu, m.max_pool(2)
    return sequential(*layers, m.flatten, m.linear(128 * 4 * 4, 10))


def resnet18(m: Model) -> Layer:
    layers, inputs = [conv_norm(m, 3, 64, 7, 2), m.relu, m.max_pool(3)], 64
    for width in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = width // inputs
        branch = sequential(conv_norm(m, inputs, width, 3, stride), m.relu, conv_norm(m, width, width, 3))
        layers += residual(branch, conv_norm(m, inputs, width, 1, stride) if stride > 1 else None), m.relu
        inputs = width
    return sequential(*layers, m.global_pool, m.flatten, m.linear(512, 1000))


def mobilenet(m: Model) -> Layer:
    """MobileNetV2, without its dropout."""
    layers = [conv_norm(m, 3, 32, 3, 2), m.relu6, conv_norm(m, 32, 32, 3, 1, 32), m.relu6, conv_norm(m, 32, 16, 1)]
    inputs = 16
    for width, blocks, stride in (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
        for index in range(blocks):
            hidden = 6 * inputs
            expand = conv_norm(m, inputs, hidden, 1)
            depthwise = conv_norm(m, hidden, hidden, 3, 1 if index else stride, hidden)
            block = sequential(expand, m.relu6, depthwise, m.relu6, conv_norm(m, hidden, width, 1))
            layers.append(residual(block) if index else block)
            inputs = width
    return sequential(*layers, conv_norm(m, 320, 1280, 1), m.relu6, m.global_pool, m.flatten, m.linear(1280, 1000))


def gpt(m: Model) -> Layer:
    layers = [m.embedding()]
    for _ in range(BLOCKS):
        attend = sequential(m.layer_norm(WIDTH), m.linear(WIDTH, 3 * WIDTH), m.attention, m.linear(WIDTH, WIDTH))
        mlp = sequential(m.layer_norm(WIDTH), m.linear(WIDTH, 4 * WIDTH), m.gelu, m.linear(4 * WIDTH, WIDTH))
        layers += residual(attend), residual(mlp)
    return sequential(*layers, m.layer_norm(WIDTH), m.linear(WIDTH, VOCABULARY))


@dataclass(frozen=True)
class Network:
    build: Callable[[Model], Layer]
    batch: int
    pixels: int  # 0 for a language model, which reads tokens and trains with Adam.


NETWORKS = {
    "cnn": Network(cnn, 64, 32),
    "resnet18": Network(resnet18, 16, 224),
    "mobilenet": Network(mobilenet, 16, 128),
    "gpt": Network(gpt, 8, 0),
}


class Trainer:
    """Trains a network on one batch of random samples."""

    def __init__(self, model: Model, network: Network, batch: int | None = None) -> None:
        batch = batch or network.batch
        self.model, self.forward = model, network.build(model)
        if network.pixels:
            self.samples = model.tensor(model.uniform((batch, 3, network.pixels, network.pixels), 1))
            labels = np.arange(batch) % 10
        else:
            self.samples = model.tensor(model.integers((batch, CONTEXT), VOCABULARY).astype(np.int64))
            labels = model.integers((batch * CONTEXT,), VOCABULARY)
        self.labels = model.tensor(labels.astype(np.int64))
        self.update = model.optimizer(adam=not network.pixels)

    def step(self, inspect: Callable[[list[Any]], None] | None = None) -> float:
        """Gives the loss. `inspect` sees the gradients."""
        model = self.model
        loss, gradients = model.differentiate(lambda: model.cross_entropy(self.forward(self.samples), self.labels))
        if inspect:
            inspect(gradients)
        self.update(gradients)
        return float(loss)


def convolution(m: Model, batch: int | None = None) -> Callable[[], float]:
    """A convolution of ResNet-18's first stage, with the gradients of its input and its weights."""
    shape = batch or NETWORKS["resnet18"].batch, 64, 56, 56
    x, seed, conv = m.parameter(m.uniform(shape, 1)), m.tensor(m.uniform(shape, 1)), m.conv(64, 64, 3, 1, 1)

    def step() -> float:
        _, gradients = m.differentiate(lambda: conv(m.parameters[x]), seed)
        return sum(float(np.from_dlpack(gradient).flat[0]) for gradient in gradients)

    return step
