"""Fixtures for pytest. Take them with `pytest_plugins = ["clcommons.testing"]` in `conftest.py`."""

from collections.abc import Generator, Iterator

import pytest

from clcommons.errors import LeakError
from clcommons.execution.defaults import with_default
from clcommons.execution.wrappers import Queue
from clcommons.memory.guards import check_bounds
from clcommons.objects.leaks import track_leaks

_HAS_FAILED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if call.excinfo is not None:
        item.stash[_HAS_FAILED] = True
    return (yield)


@pytest.fixture
def no_leaks(request: pytest.FixtureRequest) -> Iterator[None]:
    """Fail the test if an object that it made is still held after it."""
    try:
        with track_leaks():
            yield
    except LeakError:
        # The traceback of a test that failed or skipped holds its variables, and that is no leak.
        if not request.node.stash.get(_HAS_FAILED, False):
            raise


@pytest.fixture
def cl_queue(no_leaks: None) -> Iterator[Queue]:
    """Run the test in `with_default()`, under `no_leaks`, and give it the queue."""
    with with_default() as queue:
        yield queue


@pytest.fixture
def checked_bounds() -> Iterator[None]:
    """Run the test under `check_bounds()`. Name it before any fixture that makes buffers."""
    with check_bounds():
        yield
