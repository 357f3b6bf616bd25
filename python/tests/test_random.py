"""Seeds, and a channel's random state."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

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
