"""A tape that missed the forward pass is an error, and one that only meets constants is not."""

from __future__ import annotations

import numpy as np
import pytest

import stoker


def floats(gradients: tuple[stoker.Tensor, ...]) -> list[float]:
    return [float(gradient) for gradient in gradients]


def test_an_output_from_before_the_tape_or_from_a_pause_leaves_it_recording(channel: stoker.Channel) -> None:
    w = channel.put(np.float32([3, 4]))
    early = [w * w, channel.put(1.0), *channel.apply("Split", w, num_outputs=2, outputs=2)]
    with channel.tape(w) as tape:
        for output in early:
            with pytest.raises(stoker.StateError, match="made before the tape began"):
                tape.gradients(output)
        with tape.paused():
            paused = w * w
        with pytest.raises(stoker.StateError, match="while the tape was paused"):
            tape.gradients(paused)
        assert tape.gradients(w * w)[0].numpy().tolist() == [6, 8]


@pytest.mark.parametrize("size", [1, 1 << 17])
def test_a_forward_pass_that_began_before_the_tape_is_an_error(channel: stoker.Channel, size: int) -> None:
    first, second = channel.put(np.ones(size, np.float32)), channel.put(np.float32(2))
    hidden = channel.apply("Split", (first * 3).to("cpu"), num_outputs=2, outputs=2)[0]
    with channel.tape(first) as tape, pytest.raises(stoker.StateError, match="watched tensor 0 only through"):
        tape.gradients(channel.apply("ReduceSum", hidden))
    with channel.tape(second, first) as tape, pytest.raises(stoker.StateError, match="watched tensor 1 only through"):
        tape.gradients(hidden.to(channel.device) * second)


def test_a_late_tape_is_noticed_however_long_the_channel_has_run() -> None:
    channel = stoker.Channel("cpu")
    w, one = channel.put(1.0), channel.put(1.0)
    for _ in range(8):
        hidden = w
        for _ in range(3000):
            hidden = hidden * one
        with channel.tape(w) as tape, pytest.raises(stoker.StateError, match="before the tape began"):
            tape.gradients(-hidden)


def test_an_outer_tape_that_missed_the_first_derivative_is_an_error(channel: stoker.Channel) -> None:
    x = channel.put(np.float32(3))
    with channel.tape(x) as inner:
        (slope,) = inner.gradients(x * x)
    with channel.tape(x) as outer, pytest.raises(stoker.StateError, match="before the tape began"):
        outer.gradients(slope * slope)


def test_what_does_not_depend_on_a_watched_tensor_gives_zeros(channel: stoker.Channel) -> None:
    w, other = channel.put(np.float32(3)), channel.put(np.float32(5))
    unrelated, _, sign = other * other, w * w, channel.apply("Cast", w > 0, to="float32")

    def stopped(tape: stoker.Tape) -> stoker.Tensor:
        with tape.paused():
            constant = w * w
        return -constant

    for forward in (lambda _: -unrelated, lambda _: -sign, lambda _: channel.put(1.0), stopped):
        with channel.tape(w) as tape:
            assert floats(tape.gradients(forward(tape))) == [0]


def test_earlier_results_may_be_constants_or_be_watched(channel: stoker.Channel) -> None:
    w, v = channel.put(np.float32(3)), channel.put(np.float32(5))
    target = w * w
    with channel.tape(w, target) as tape:
        assert floats(tape.gradients(target)) == [0, 1]
    with channel.tape(w, target) as tape:
        assert floats(tape.gradients(target * 2)) == [0, 2]
    with channel.tape(w, v) as tape:
        state = w * target
        assert floats(tape.gradients(state)) == [9, 0]
    # State from the step before, in a step that does not use `w`.
    with channel.tape(w, v) as tape:
        assert floats(tape.gradients(state * v)) == [0, 27]


def test_a_gradient_through_a_complex_tensor_is_an_error(channel: stoker.Channel) -> None:
    x = channel.put(np.float32(3))

    def through_complex() -> stoker.Tensor:
        z = channel.apply("Cast", x, to="complex64")
        return channel.apply("Cast", z * z, to="float32")

    with channel.tape(x) as tape, pytest.raises(stoker.UnsupportedError, match="complex"):
        tape.gradients(through_complex() + x)
    with channel.tape(x) as tape:
        through_complex()
        assert floats(tape.gradients(x * x)) == [6]
