import pytest

from tests.support.reading import reading


class Clock:
    """Stands still until a test moves `now`."""

    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    with reading(tmp_path_factory.mktemp("files")) as function:
        yield function
