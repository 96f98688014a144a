"""Groups items into batches of a bounded size."""

import math
from collections.abc import Callable, Iterable, Iterator


def batches[T](
    items: Iterable[T], size_of: Callable[[T], float], max_size: float, max_items: float = math.inf
) -> Iterator[list[T]]:
    """Consecutive runs within both limits. An item that is too large by itself goes alone."""
    batch: list[T] = []
    total = 0.0
    for item in items:
        size = size_of(item)
        if batch and (len(batch) >= max_items or total + size > max_size):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
