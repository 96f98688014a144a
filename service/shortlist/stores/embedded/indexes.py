"""One collection's derived indexes, kept in step with the database and with each other."""

import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from shortlist.stores.embedded import vector_graphs, vector_segments
from shortlist.stores.embedded.database import Change, Database, Numbers, Row
from shortlist.stores.embedded.keyword_index import KEYWORD_LAYOUT, KeywordIndex, KeywordSearcher, ShelfStatistics
from shortlist.stores.embedded.vector_segments import Segment, Segments

log = logging.getLogger(__name__)

_LOAD_AT_ONCE = 4_096


@dataclass(frozen=True, slots=True)
class Shelf:
    """One tenant's part of a collection at one moment."""

    statistics: ShelfStatistics
    segments: Segments

    @property
    def number(self) -> int:
        return self.statistics.shelf


class Indexes:
    """One thread writes, one folds graphs, and any may call `view`."""

    def __init__(self, folder: Path, database: Database, uid: str) -> None:
        self._database = database
        self._uid = uid
        self._keywords = KeywordIndex(folder / f"keywords-{KEYWORD_LAYOUT}")
        self._graphs = vector_graphs.GraphFiles(folder / "graphs")
        self._lock = threading.Lock()
        self._closed = False
        self._is_ahead = False
        numbers = database.shelves(uid)
        versions = {number: database.versions(number) for number in numbers.values()}
        self._searcher = self._reconcile_keywords(versions)
        with_graphs = self._graphs.shelves()
        self._shelves = {
            tenant: Shelf(
                ShelfStatistics(number, len(versions[number])),
                self._load_vectors(number, versions[number], number in with_graphs),
            )
            for tenant, number in numbers.items()
        }

    def tenants(self) -> list[str]:
        with self._lock:
            return list(self._shelves)

    def view(self, tenant: str) -> tuple[KeywordSearcher, Shelf] | None:
        with self._lock:
            shelf = self._shelves.get(tenant)
            return (self._searcher, shelf) if shelf else None

    def write(self, tenant: str, change_database: Callable[[int], Change]) -> Change:
        """Applies a change to the database and both indexes, or to none.

        The keyword index is committed first, inside the transaction, so that a full disk fails the whole write. If the
        database then fails, the index is ahead, but no search sees that before it has been brought back.
        """
        if self._is_ahead:
            numbers = self._database.shelves(self._uid).values()
            self._reconcile_keywords({number: self._database.versions(number) for number in numbers})
            self._is_ahead = False
        with self._database.transaction():
            known = self._shelves.get(tenant)
            change = change_database(known.number if known else self._database.add_shelf(self._uid, tenant))
            if change.added or change.removed_versions:
                self._is_ahead = True
                self._keywords.write(((change.shelf, row) for row in change.added), change.removed_versions)
                searcher = self._keywords.searcher()
            else:
                searcher = self._searcher
        self._is_ahead = False
        added = [(row.key, row.version, row.document.vector) for row in change.added if row.document.vector is not None]
        while True:
            old = self._shelves.get(tenant)
            documents = (old.statistics.documents if old else 0) + len(change.added) - len(change.removed_versions)
            segments = vector_segments.changed(old.segments if old else (), added, change.removed_versions)
            if self._publish(tenant, old, Shelf(ShelfStatistics(change.shelf, documents), segments), searcher):
                return change

    def needs_folding(self, tenant: str) -> bool:
        return bool(vector_graphs.next_to_fold(self._shelves[tenant].segments))

    def fold_graphs(self, tenant: str) -> None:
        """Slow. Writes and searches go on meanwhile."""
        while not self._closed and (parts := vector_graphs.next_to_fold(self._shelves[tenant].segments)):
            folded = vector_graphs.fold(parts, lambda: self._closed)
            if folded is None:
                return
            while True:
                old = self._shelves[tenant]
                new = replace(old, segments=_spliced(old.segments, folded))
                if self._publish(tenant, old, new):
                    break
            self._graphs.save(new.number, folded)
            self._graphs.keep_only(new.number, new.segments)

    def close(self) -> None:
        self._closed = True
        self._keywords.close()

    def _publish(self, tenant: str, old: Shelf | None, new: Shelf, searcher: KeywordSearcher | None = None) -> bool:
        """False when the other writing thread got there first, and `new` must be worked out again."""
        with self._lock:
            if self._shelves.get(tenant) is not old:
                return False
            self._shelves[tenant] = new
            self._searcher = searcher or self._searcher
            return True

    def _reconcile_keywords(self, versions: dict[int, Numbers]) -> KeywordSearcher:
        searcher = self._keywords.searcher()
        stored = np.concatenate([np.empty(0, np.int64), *versions.values()])
        # Every write either adds a newer version or lowers the count.
        if (searcher.documents, searcher.newest_version()) == (len(stored), stored.max(initial=0)):
            return searcher
        indexed = searcher.versions(None, searcher.documents)
        missing = set(np.setdiff1d(stored, indexed, assume_unique=True).tolist())
        log.info("bringing a keyword index up to date: %d documents to add", len(missing))

        def missing_rows() -> Iterator[tuple[int, Row]]:
            for number, held in versions.items():
                wanted = [version for version in held.tolist() if version in missing]
                yield from ((number, row) for row in self._database.rows(number, wanted))

        self._keywords.write(missing_rows(), np.setdiff1d(indexed, stored, assume_unique=True).tolist())
        return self._keywords.searcher()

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
