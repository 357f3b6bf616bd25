from __future__ import annotations

import multiprocessing
from collections.abc import Iterator

import pytest

import stoker


@pytest.fixture(autouse=True)
def _leaves_no_worker() -> Iterator[None]:
    """A loader's workers must end with its last reference, without a garbage collection."""
    yield
    assert not [child for child in multiprocessing.active_children() if child.name.startswith("stoker")]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu0", help="the device that the operators are tested on")


@pytest.fixture
def device(request: pytest.FixtureRequest) -> str:
    """ctests/accelerator names the others, each in a process of its own: a driver stays loaded, and changes `xpux`."""
    return str(request.config.getoption("--device"))


@pytest.fixture
def channel(device: str) -> Iterator[stoker.Channel]:
    with stoker.Channel(device) as channel:
        yield channel
