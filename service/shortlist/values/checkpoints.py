"""Places in long work where it may be moved to a thread, paused or dropped. `resilience/work.py` decides which."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

# One call into a library takes about a millisecond for so many bytes or characters.
QUICK_SIZE = 64 * 1024

supervisor = ContextVar[Callable[[bool], None] | None]("supervisor", default=None)


def checkpoint(*, slow: bool = False) -> None:
    """`slow` says that what follows may take several milliseconds before the next checkpoint."""
    if supervise := supervisor.get():
        supervise(slow)


def checkpointed[T](items: Iterable[T]) -> Iterator[T]:
    supervise = supervisor.get()
    for item in items:
        if supervise:
            supervise(False)
        yield item
