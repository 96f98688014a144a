"""One collection's keyword index, opened when it is needed and kept in step with the database."""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tantivy import Query

from shortlist.stores.embedded.database import Database, Numbers
from shortlist.stores.embedded.keyword_index import Entry, KeywordIndex, discard_if_damaged
from shortlist.stores.embedded.keyword_layout import KEYWORD_LAYOUT, words_of
from shortlist.text.terms import Analyzer
from shortlist.values.files import holds_records

log = logging.getLogger(__name__)


class KeywordFolder:
    """The index's files, each checked before it is first used. One thread at a time may use it."""

    def __init__(self, collection_folder: Path, database: Database, uid: str, analyzer: Analyzer) -> None:
        self._folder = collection_folder / f"keywords-{KEYWORD_LAYOUT}"
        self._database = database
        self._uid = uid
        self._analyzer = analyzer
        self._is_checked = False
        self._checked_files: set[tuple[str, int, int]] = set()

    def open(self, documents: int) -> KeywordIndex:
        """`documents` is how many it should hold."""
        if not self._is_checked:
            for layout in range(1, KEYWORD_LAYOUT):
                shutil.rmtree(self._folder.with_name(f"keywords-{layout}"), ignore_errors=True)
        # An index is closed and opened again often, so checksums are read only when some file has changed.
        if (files := self._files()) != self._checked_files:
            self.discard_if_damaged()
            self._checked_files = files
        index = KeywordIndex(self._folder)
        if not self._is_checked or index.searcher().documents != documents:
            self.catch_up(index)
            index.close_writer(after_merging=True)
            self._is_checked = True
        return index

    def copy_in_memory(self) -> KeywordIndex:
        index = KeywordIndex(None)
        index.write(self._entries(self._stored_versions()), ())
        index.close_writer(after_merging=False)
        return index

    def discard_if_damaged(self) -> bool:
        is_damaged = discard_if_damaged(self._folder) or not self._folder.exists()
        self._is_checked &= not is_damaged
        return is_damaged

    def catch_up(self, index: KeywordIndex) -> None:
        """Adds what the database has and the index lacks, and removes the reverse."""
        searcher, versions = index.searcher(), self._stored_versions()
        stored = np.concatenate([np.empty(0, np.int64), *versions.values()])
        # Every write either adds a newer version or lowers the count.
        if (searcher.documents, searcher.newest_version()) == (len(stored), stored.max(initial=0)):
            return
        indexed = searcher.versions(Query.all_query())
        missing = {partition: np.setdiff1d(held, indexed, assume_unique=True) for partition, held in versions.items()}
        log.info("bringing a keyword index up to date: %d documents to add", sum(map(len, missing.values())))
        index.write(self._entries(missing), np.setdiff1d(indexed, stored, assume_unique=True).tolist())

    def _files(self) -> set[tuple[str, int, int]]:
        """The name, size and time of change of each."""
        statuses = ((path.name, path.stat()) for path in self._folder.glob("[!.]*"))
        return {(name, status.st_size, status.st_mtime_ns) for name, status in statuses}

    def _stored_versions(self) -> dict[int, Numbers]:
        partitions = self._database.partitions(self._uid).items()
        return {number: self._database.versions(number) for tenant, number in partitions if not holds_records(tenant)}

    def _entries(self, versions: dict[int, Numbers]) -> Iterator[Entry]:
        for partition, wanted in versions.items():
            for row in self._database.rows(partition, wanted.tolist()):
                yield partition, row, words_of(row.document, self._analyzer)
