"""One collection's derived indexes, kept in step with the database and with each other."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from time import monotonic

import numpy as np

from shortlist.stores.embedded import vector_graphs, vector_segments
from shortlist.stores.embedded.database import Change, Database, Numbers
from shortlist.stores.embedded.keyword_folder import KeywordFolder
from shortlist.stores.embedded.keyword_index import KeywordIndex
from shortlist.stores.embedded.keyword_search import KeywordSearcher
from shortlist.stores.embedded.keyword_statistics import PartitionStatistics
from shortlist.stores.embedded.vector_segments import Segment, Segments
from shortlist.text.terms import Analyzer
from shortlist.values.checkpoints import checkpoint
from shortlist.values.documents import Document
from shortlist.values.files import holds_records

_LOAD_AT_ONCE = 4_096
# A collection within these is searched from a copy made in memory, which takes milliseconds and keeps no thread.
_TINY_DOCUMENTS = 200
_TINY_CHARACTERS = 100_000
_OPENING_WAIT_S = 0.005
# A graph is saved whole. During a bulk load, doing that after each extension would keep the disk from queries.
_MAX_UNSAVED_ROWS = 32_768


@dataclass(frozen=True, slots=True)
class TenantPartition:
    """One tenant's part of a collection at one moment."""

    statistics: PartitionStatistics
    segments: Segments

    @property
    def number(self) -> int:
        return self.statistics.partition


class Indexes:
    """One thread writes, one folds graphs, and any may call `view`. `on_open` is told when its files are opened."""

    def __init__(
        self, folder: Path, database: Database, uid: str, analyzer: Analyzer, on_open: Callable[[Indexes], None]
    ) -> None:
        self._database = database
        self._uid = uid
        self._on_open = on_open
        self._keyword_folder = KeywordFolder(folder, database, uid, analyzer)
        self._graphs = vector_graphs.GraphFiles(folder / "graphs")
        # Guards what searches see. The other is held throughout opening, closing or writing the keyword index.
        self._lock = threading.Lock()
        self._keywords_lock = threading.Lock()
        self._keywords: KeywordIndex | None = None
        self._searcher: KeywordSearcher | None = None
        self._closed = False
        self._is_ahead = False
        self._unsaved_rows = Counter[str]()
        self.used_at = monotonic()
        with_graphs = self._graphs.partitions()
        self._partitions: dict[str, TenantPartition] = {}
        for tenant, number in database.partitions(uid).items():
            versions = database.versions(number)
            segments = self._load_vectors(number, versions, number in with_graphs)
            self._partitions[tenant] = TenantPartition(PartitionStatistics(number, len(versions)), segments)
        # A database that was put back from a copy will use these numbers again, for other documents.
        for number in with_graphs - {partition.number for partition in self._partitions.values()}:
            self._graphs.keep_only(number, ())
        if not self._is_tiny():
            self._open_keywords()

    def tenants(self) -> list[str]:
        with self._lock:
            return list(self._partitions)

    def partition(self, tenant: str) -> TenantPartition | None:
        return self._partitions.get(tenant)

    def view(self, tenant: str) -> tuple[KeywordSearcher, TenantPartition] | None:
        """Both indexes at one moment."""
        self.used_at = monotonic()
        while True:
            with self._lock:
                searcher, partition = self._searcher, self._partitions.get(tenant)
            if partition is None or self._closed:
                return None
            if searcher:
                return searcher, partition
            checkpoint(slow=True)
            # Not for long: a write that holds the lock has made a searcher, or soon will.
            if self._keywords_lock.acquire(timeout=_OPENING_WAIT_S):
                try:
                    self._make_searcher()
                finally:
                    self._keywords_lock.release()

    def write(
        self, change_database: Mapping[str, Callable[[int], Change]], words_of: Callable[[Document], str]
    ) -> list[Change]:
        """Applies a change for each tenant to the database and both indexes, or applies none.

        The keyword index is committed first, inside the transaction, so that a full disk fails the whole write. If the
        database then fails, the index is ahead, but no search sees that before it has been brought back.
        Records stay out of it, where they would count in every score.
        """
        self.used_at = monotonic()
        with self._keywords_lock:
            keywords = self._keywords or self._open_keywords()
            if self._is_ahead:
                self._keyword_folder.catch_up(keywords)
                self._is_ahead = False
            searcher = None
            with self._database.transaction():
                changes = {tenant: change(self._number_for(tenant)) for tenant, change in change_database.items()}
                indexed = [change for tenant, change in changes.items() if not holds_records(tenant)]
                if any(change.added or change.removed_versions for change in indexed):
                    self._is_ahead = True
                    entries = ((it.partition, row, words_of(row.document)) for it in indexed for row in it.added)
                    keywords.write(entries, [version for change in indexed for version in change.removed_versions])
                    searcher = keywords.searcher()
            self._is_ahead = False
            for tenant, change in changes.items():
                self._publish_change(tenant, change, None if holds_records(tenant) else searcher)
        return list(changes.values())

    def close_writer(self) -> None:
        with self._keywords_lock:
            if self._keywords:
                self._keywords.close_writer(after_merging=True)
        if self._is_tiny():
            self.close_files()

    def close_files(self) -> bool:
        """Until they are next needed. False when they are in use for writing."""
        if not self._keywords_lock.acquire(blocking=False):
            return False
        try:
            if self._keywords and not self._keywords.has_writer and not self._is_ahead:
                self._keywords = self._searcher = None
            return self._keywords is None
        finally:
            self._keywords_lock.release()

    def rebuild_if_damaged(self) -> None:
        """On the writer's thread. Searches meanwhile go on with the files that they have open."""
        with self._keywords_lock:
            if self._keywords is None or self._closed:
                return
            self._keywords.close_writer(after_merging=False)
            if self._keyword_folder.discard_if_damaged():
                self._keywords, self._is_ahead = None, False
                self._open_keywords()

    def _documents(self) -> int:
        partitions = list(self._partitions.items())
        return sum(partition.statistics.documents for tenant, partition in partitions if not holds_records(tenant))

    def _number_for(self, tenant: str) -> int:
        known = self._partitions.get(tenant)
        return known.number if known else self._database.add_partition(self._uid, tenant)

    def _is_tiny(self) -> bool:
        return self._documents() <= _TINY_DOCUMENTS and self._database.is_smaller_than(self._uid, _TINY_CHARACTERS)

    def _make_searcher(self) -> None:
        if self._searcher or self._closed:
            return
        if self._is_tiny():
            self._searcher = self._keyword_folder.copy_in_memory().searcher()
        else:
            self._open_keywords()

    def _open_keywords(self) -> KeywordIndex:
        keywords = self._keyword_folder.open(self._documents())
        self._keywords, self._searcher = keywords, keywords.searcher()
        self._on_open(self)
        return keywords

    def _publish_change(self, tenant: str, change: Change, searcher: KeywordSearcher | None) -> None:
        added = [(row.key, row.version, row.document.vector) for row in change.added if row.document.vector is not None]
        while True:
            old = self._partitions.get(tenant)
            documents = (old.statistics.documents if old else 0) + len(change.added) - len(change.removed_versions)
            segments = vector_segments.changed(old.segments if old else (), added, change.removed_versions)
            if self._publish(
                tenant, old, TenantPartition(PartitionStatistics(change.partition, documents), segments), searcher
            ):
                return

    def needs_folding(self, tenant: str) -> bool:
        return bool(vector_graphs.next_to_fold(self._partitions[tenant].segments))

    def fold_graphs(self, tenant: str) -> None:
        """Slow. Writes and searches go on meanwhile."""
        while not self._closed and (parts := vector_graphs.next_to_fold(self._partitions[tenant].segments)):
            folded = vector_graphs.fold(parts, lambda: self._closed)
            if folded is None:
                return
            while True:
                old = self._partitions[tenant]
                new = replace(old, segments=_spliced(old.segments, folded))
                if self._publish(tenant, old, new):
                    break
            self._unsaved_rows[tenant] += sum(len(part.keys) for part in parts if part.graph is None)
            if self._unsaved_rows[tenant] >= _MAX_UNSAVED_ROWS:
                self.save_graphs()

    def save_graphs(self) -> None:
        """On the thread that folds them."""
        for tenant in list(self._unsaved_rows):
            partition = self._partitions[tenant]
            self._graphs.save(partition.number, partition.segments)
            del self._unsaved_rows[tenant]

    def close(self) -> None:
        self._closed = True
        with self._keywords_lock:
            if self._keywords:
                self._keywords.close_writer(after_merging=False)
            self._keywords = self._searcher = None

    def _publish(
        self, tenant: str, old: TenantPartition | None, new: TenantPartition, searcher: KeywordSearcher | None = None
    ) -> bool:
        """False when the other writing thread got there first, and `new` must be worked out again."""
        with self._lock:
            if self._partitions.get(tenant) is not old:
                return False
            self._partitions[tenant] = new
            self._searcher = searcher or self._searcher
            return True

    def _load_vectors(self, number: int, versions: Numbers, has_graphs: bool) -> Segments:
        """Saved graphs, less what has been deleted since, and the database's vectors wherever no graph has them."""
        segments: list[Segment] = []
        for saved in self._graphs.load(number) if has_graphs else []:
            if saved.versions[-1] > self._database.last_version():
                # The database was put back from a copy, and will use these versions again for other documents.
                break
            start, stop = np.searchsorted(versions, (saved.versions[0], saved.versions[-1] + 1))
            segments += self._read_vectors(number, versions[:start])
            segments.append(replace(saved, alive=np.isin(saved.versions, versions[start:stop])))
            versions = versions[stop:]
        segments += self._read_vectors(number, versions)
        segments = [segment for segment in segments if segment.live_count]
        if has_graphs:
            self._graphs.keep_only(number, segments)
        return tuple(segments)

    def _read_vectors(self, number: int, versions: Numbers) -> Iterator[Segment]:
        rows = self._database.vectors(number, versions.tolist())
        while batch := list(islice(rows, _LOAD_AT_ONCE)):
            yield vector_segments.plain_segment(batch)


def _spliced(segments: Segments, folded: Segment) -> Segments:
    """Puts `folded` in place of whatever holds its versions now, carrying over deletions made while it was built."""
    first, last = folded.versions[0], folded.versions[-1]
    before, after, alive = [], [], np.zeros(len(folded.keys), np.bool_)
    for segment in segments:
        if segment.versions[-1] < first:
            before.append(segment)
        elif segment.versions[0] > last:
            after.append(segment)
        else:
            alive[folded.positions_of(segment.versions[segment.alive])] = True
            # A write may have joined older or newer vectors onto a segment that was being folded.
            for side, outside in ((before, segment.versions < first), (after, segment.versions > last)):
                if (outside & segment.alive).any():
                    side.append(vector_segments.joined([replace(segment, alive=outside & segment.alive)]))
    return (*before, *([replace(folded, alive=alive)] if alive.any() else []), *after)
