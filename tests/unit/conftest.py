import pytest


class Clock:
    """Stands still until a test moves `now`."""

    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()
