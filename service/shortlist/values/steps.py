"""Long work as a generator of short steps, so that it can wait for its turn, or be dropped, between any two."""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Yielded ahead of a step that may take more than a millisecond or two, which must not run on the event loop.
SLOW = True

Steps = Generator[bool | None, None, T]


def one_step(work: Callable[[], T], *, slow: bool = True) -> Steps[T]:
    yield slow
    return work()


def map_steps(function: Callable[[T], R], items: Iterable[T]) -> Steps[list[R]]:
    results = []
    for item in items:
        results.append(function(item))
        yield None
    return results


def finish(steps: Steps[T]) -> T:
    """Runs all the steps here and now."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
