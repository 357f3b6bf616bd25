from __future__ import annotations

import multiprocessing
from collections.abc import Iterator

import pytest


@pytest.fixture(autouse=True)
def _leaves_no_worker() -> Iterator[None]:
    """Without a collection: a loader's workers must end with its last reference."""
    yield
    assert not [child for child in multiprocessing.active_children() if child.name.startswith("stoker")]


@pytest.fixture(params=["cpu0"])
def device(request: pytest.FixtureRequest) -> str:
    """Each device that the operators are tested on."""
    return str(request.param)
