"""Handlers of `logging` that call Stoker."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator

import pytest

import stoker
from stoker._calls import call


def write(text: str) -> None:
    """Logs as the library does, and leaves the message waiting."""
    stoker._abi.log_write(stoker._abi.LOG_WARN, b"stoker::test", None, 0, text.encode())


def write_in_a_call(text: str) -> None:
    call(stoker._abi.log_write, stoker._abi.LOG_WARN, b"stoker::test", None, 0, text.encode())


class Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.react: Callable[[str], object] = lambda _: stoker.flags.get("log")
        self.seen: list[str] = []
        self.depth = self.deepest = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.depth += 1
        self.deepest = max(self.deepest, self.depth)
        try:
            self.react(record.getMessage())
            self.seen.append(record.getMessage())
        finally:
            self.depth -= 1


@pytest.fixture
def handler() -> Iterator[Handler]:
    stoker.flush_log()
    logging.getLogger("stoker").addHandler(added := Handler())
    yield added
    logging.getLogger("stoker").removeHandler(added)
    assert added.deepest == 1


def test_waiting_messages_come_in_order_and_then_the_handlers_own(handler: Handler) -> None:
    handler.react = lambda text: text.isdigit() and write_in_a_call(f"about {text}")
    numbers = [str(number) for number in range(2000)]
    for number in numbers:
        write(number)
    stoker.flush_log()
    assert handler.seen == numbers + [f"about {number}" for number in numbers]


def test_a_handler_that_answers_every_message_is_cut_off_once(handler: Handler) -> None:
    handler.react = lambda text: write_in_a_call(text + "!")
    write_in_a_call("a")
    stoker.flush_log()
    assert handler.seen[:-1] == ["a", "a!", "a!!", "a!!!"] and handler.seen[-1].startswith("dropped 1 messages")


def test_a_handler_of_the_programs_own_message_is_not_entered_again(handler: Handler) -> None:
    write("the library's")
    logging.getLogger("stoker").warning("the program's")
    stoker.flush_log()
    assert handler.seen == ["the program's", "the library's"]


def test_the_messages_of_several_threads_all_come_in_their_order(handler: Handler) -> None:
    def talk(name: str) -> None:
        for number in range(500):
            write_in_a_call(f"{name} {number}")

    threads = [threading.Thread(target=talk, args=[name]) for name in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    stoker.flush_log()
    for name in "abc":
        assert [text for text in handler.seen if text[0] == name] == [f"{name} {number}" for number in range(500)]


def test_a_handler_that_raises_loses_no_later_message(handler: Handler) -> None:
    handler.react = int
    write("one")
    write("2")
    with pytest.raises(ValueError, match="one"):
        stoker.flush_log()
    stoker.flush_log()
    assert handler.seen == ["2"]
