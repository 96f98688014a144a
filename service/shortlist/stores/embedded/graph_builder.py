"""The one thread that builds vector graphs and saves them, behind the writes."""

import logging
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from shortlist.stores.embedded.indexes import Indexes

log = logging.getLogger(__name__)


class GraphBuilder:
    """One thread at a time may ask it for work, which is done in that order."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "store-graphs")
        self._folded: set[Indexes] = set()

    def fold(self, indexes: Indexes, tenant: str) -> None:
        if indexes.needs_folding(tenant):
            self._submit(partial(indexes.fold_graphs, tenant))
            self._folded.add(indexes)

    def save(self) -> None:
        for indexes in self._folded:
            self._submit(indexes.save_graphs)

    def discard(self, indexes: Indexes, folder: Path) -> None:
        """Removes the folder after any graph that is still being saved there."""
        self._folded.discard(indexes)
        self._submit(partial(shutil.rmtree, folder, ignore_errors=True))

    def close(self) -> None:
        self.save()
        self._thread.shutdown()

    def _submit(self, work: Callable[[], None]) -> None:
        def logging_errors() -> None:
            try:
                work()
            except Exception:
                log.exception("could not build or save a vector graph; searches stay right, but may be slower")

        self._thread.submit(logging_errors)
