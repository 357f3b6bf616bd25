"""Seeds, and a channel's random state."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch

import stoker

ONES = np.ones(256, np.float32)


def mask(channel: stoker.Channel, seed: int | None = None) -> str:
    return bytes(np.packbits(channel.apply(stoker.Op("Dropout", seed=seed), ONES, 0.5, True).numpy() != 0)).hex()


def test_a_seed_starts_one_sequence_on_every_channel_and_device(device: str) -> None:
    first, second, kept = stoker.Channel(device), stoker.Channel("cpu", seed=5), stoker.Op("Dropout", seed=5)
    masks = [mask(first, 5) for _ in range(4)]
    assert len(set(masks)) == 4
    for expected in masks:
        # Other sequences, and a dropout that is not training, leave it where it is.
        assert {mask(second), mask(second, 6), mask(second, -5)}.isdisjoint(masks)
        second.apply(kept, ONES, 0.5, False)
        assert bytes(np.packbits(second.apply(kept, ONES, 0.5, True, outputs=2)[1].numpy())).hex() == expected


def test_another_process_draws_the_same_sequence() -> None:
    program = (
        "import numpy as np, stoker; channel = stoker.Channel('cpu')\n"
        "for _ in range(2): print(bytes(np.packbits("
        "channel.apply('Dropout', np.ones(256), 0.5, True, seed=0, outputs=2)[1].numpy())).hex())"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    channel = stoker.Channel("cpu")
    assert printed.split() == [mask(channel, 0), mask(channel, 0)]


def test_channels_with_neighbouring_seeds_share_no_mask() -> None:
    channels = [stoker.Channel("cpu", seed=rank) for rank in (1, 2, 3)]
    assert len({mask(channel) for channel in channels for _ in range(4)}) == 12


def test_the_gradient_of_a_seeded_dropout_uses_each_steps_own_mask(device: str) -> None:
    channel, untaped = stoker.Channel(device), stoker.Channel(device)
    ones = channel.put(ONES)
    for _ in range(3):
        with channel.tape(ones) as tape:
            dropped = channel.apply("Dropout", ones, 0.5, True, seed=1)
            np.testing.assert_array_equal(tape.gradients(dropped)[0].numpy(), dropped.numpy())
        np.testing.assert_array_equal(untaped.apply("Dropout", ONES, 0.5, True, seed=1).numpy(), dropped.numpy())


def test_a_resumed_run_equals_an_unbroken_one(device: str, tmp_path: Path) -> None:
    def train(channel: stoker.Channel, w: Any, steps: int) -> Any:
        for _ in range(steps):
            with channel.tape(w) as tape:
                kept = channel.apply("Dropout", channel.apply("Dropout", w, 0.25, True), 0.25, True, seed=7)
                w = w - 0.1 * tape.gradients(kept * kept)[0]
        return w

    saved, resumed = stoker.Scope(stoker.Channel(device)), stoker.Scope(stoker.Channel(device))
    saved["w"] = train(saved.channel, saved.channel.put(ONES), 3)
    saved.metadata["random_state"] = saved.channel.get_random_state()
    saved.save(tmp_path / "checkpoint")
    mask(resumed.channel, 7), mask(resumed.channel, 8)
    resumed.load(tmp_path / "checkpoint")
    resumed.channel.set_random_state(resumed.metadata["random_state"])
    unbroken, broken = (train(scope.channel, scope["w"], 3).numpy() for scope in (saved, resumed))
    assert unbroken.tobytes() == broken.tobytes()
    assert mask(resumed.channel, 8) == mask(saved.channel, 8)


def test_a_stored_state_gives_the_masks_that_it_always_has() -> None:
    channel = stoker.Channel("cpu")
    channel.set_random_state('{"format":1,"seed":"18446744073709551615","draws":2,"seeded":{"-5":3}}')
    assert (mask(channel)[:16], mask(channel, -5)[:16]) == ("814521b0fafa8848", "6363d68eae74f2af")


def test_a_bad_state_is_refused_and_changes_nothing() -> None:
    channel = stoker.Channel("cpu")
    mask(channel, 5)
    state = channel.get_random_state()
    for bad in ("", "[]", state[:-1], state.replace('"5"', '"five"'), state.replace("draws", "drawn")):
        with pytest.raises(stoker.ArgumentError, match="not a channel's random state"):
            channel.set_random_state(bad)
    with pytest.raises(stoker.UnsupportedError, match="format 2"):
        channel.set_random_state(state.replace('"format":1', '"format":2'))
    assert channel.get_random_state() == state


def _largest_gap(sample: Any, distribution: Any) -> float:
    """The Kolmogorov-Smirnov statistic."""
    values = torch.tensor(np.sort(sample.ravel()), dtype=torch.float64)
    return float((distribution.cdf(values) - torch.linspace(0, 1, len(values))).abs().max())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_random_tensors_have_their_distributions(device: str, dtype: str) -> None:
    channel, like = stoker.Channel(device, seed=1), np.zeros((100, 400), dtype)
    for name, attributes, distribution in [
        ("RandomUniform", {"low": -1, "high": 3}, torch.distributions.Uniform(-1, 3)),
        ("RandomNormal", {"mean": 2, "scale": 0.5}, torch.distributions.Normal(2, 0.5)),
    ]:
        shaped = channel.apply(name, shape=like.shape, dtype=dtype, **attributes).numpy()
        alike = channel.apply(f"{name}Like", like, **attributes).numpy()
        for sample in (shaped, alike):
            assert (sample.shape, sample.dtype) == (like.shape, like.dtype)
            assert _largest_gap(sample, distribution) < 0.01
        assert abs(np.corrcoef(shaped.ravel(), alike.ravel())[0, 1]) < 0.02
    assert channel.apply("RandomUniformLike", like).numpy().max() < 1


def test_draws_of_classes_have_their_probabilities(device: str) -> None:
    channel, chances = stoker.Channel(device, seed=1), np.float32([[0, 0.1, 0, 0.6, 0.3, 0], [0, 0, 0, 0, 0, 1]])
    with np.errstate(divide="ignore"):
        drawn = channel.apply("Multinomial", np.log(chances) + 100, sample_size=20_000).numpy()
    assert drawn.dtype == np.int32
    np.testing.assert_allclose([np.bincount(row, minlength=6) / 20_000 for row in drawn], chances, 0.05)
    flips = channel.apply("Bernoulli", np.tile(chances, (20_000, 1, 1)), dtype="bool").numpy()
    np.testing.assert_allclose(flips.mean(0), chances, 0.05)


def test_a_float_seed_starts_one_sequence_on_every_device(device: str) -> None:
    def draws(channel: stoker.Channel, seed: float) -> list[float]:
        return [float(channel.apply("RandomUniform", shape=[], seed=seed)) for _ in range(3)]

    assert draws(stoker.Channel(device), 1.5) == draws(stoker.Channel("cpu"), 1.5)
    assert len({value for seed in (1, 1.5, -1, 1e30) for value in draws(stoker.Channel(device), seed)}) == 12
