"""The durable copy of everything, in SQLite. The search indexes are derived from it."""

import logging
import shutil
import sqlite3
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from shortlist.stores.embedded.disk import keep_private
from shortlist.stores.protocol import Fetched, Write
from shortlist.stores.records import (
    collection_from_json,
    collection_to_json,
    document_from_json,
    document_to_json,
    pack_vector,
    unpack_vector,
)
from shortlist.values.checkpoints import QUICK_SIZE, checkpoint
from shortlist.values.collections import EMBEDDED_STORE, Collection
from shortlist.values.documents import Document
from shortlist.values.errors import SetupError

log = logging.getLogger(__name__)

FORMAT_VERSION = 3

Numbers = NDArray[np.int64]

# A partition, which the tables call a shelf, is one tenant's part of one collection.
# A document keeps its `key` for life and gets a new, higher `version`
# with each change; neither is ever reused, which is what lets a derived index tell what it lacks.
_SCHEMA = f"""
BEGIN;
CREATE TABLE collections (uid TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, settings TEXT NOT NULL) STRICT;
CREATE TABLE shelves (
    shelf INTEGER PRIMARY KEY AUTOINCREMENT,
    collection TEXT NOT NULL REFERENCES collections ON DELETE CASCADE,
    tenant TEXT NOT NULL,
    UNIQUE (collection, tenant)
) STRICT;
CREATE TABLE documents (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    shelf INTEGER NOT NULL REFERENCES shelves ON DELETE CASCADE,
    id TEXT NOT NULL,
    version INTEGER NOT NULL,
    vector BLOB,
    fields TEXT NOT NULL,
    UNIQUE (shelf, id)
) STRICT;
CREATE INDEX documents_by_version ON documents (shelf, version);
CREATE INDEX ids_by_key ON documents (key, id);
CREATE TABLE clock (last_version INTEGER NOT NULL) STRICT;
INSERT INTO clock VALUES (0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_CACHE_KIB = 4_096
# Looking a search's hits up takes as long as a small search itself. So many ids take about 35 MB.
_IDS_IN_MEMORY = 250_000
_WAL_BYTES_KEPT = 64 * 1024 * 1024
# Below the 32,766 parameters that SQLite allows a statement.
_CHUNK = 10_000
_FETCHED_CHARACTERS = 1024 * 1024
_BUSY_TIMEOUT_MS = 30_000
# Readers are waited for only this long before the log is emptied: an export may read for hours.
_CHECKPOINT_WAIT_MS = 200
# One MiB. Moving a page writes it to the log, so space is given back this much at a time.
_PAGES_RELEASED_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class StoredDocument:
    key: int
    version: int
    document: Document


@dataclass(frozen=True, slots=True)
class Change:
    """What one write did to one partition."""

    partition: int
    added: Sequence[StoredDocument]
    removed_versions: Sequence[int]


class Database:
    """Any thread may read. One thread at a time may write, inside `transaction`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        try:
            self._prepare()
            self._ids = self._newest_ids()
        except sqlite3.DatabaseError as error:
            raise SetupError(f"cannot open {path}: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        connection = self._connection
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            yield

    def collections(self, chain: Sequence[str] | None) -> list[Collection]:
        rows = self._connection.execute("SELECT settings FROM collections")
        return [collection_from_json(settings, EMBEDDED_STORE, chain) for (settings,) in rows]

    def save_collection(self, collection: Collection) -> None:
        self._connection.execute(
            "INSERT INTO collections VALUES (?, ?, ?) ON CONFLICT (uid) DO UPDATE SET settings = excluded.settings",
            (collection.uid, collection.key, collection_to_json(collection)),
        )

    def delete_collection(self, uid: str) -> None:
        self._connection.execute("DELETE FROM collections WHERE uid = ?", (uid,))
        self._ids = self._newest_ids()

    def partitions(self, uid: str) -> dict[str, int]:
        return dict(self._connection.execute("SELECT tenant, shelf FROM shelves WHERE collection = ?", (uid,)))

    def add_partition(self, uid: str, tenant: str) -> int:
        statement = "INSERT INTO shelves (collection, tenant) VALUES (?, ?) RETURNING shelf"
        return int(self._connection.execute(statement, (uid, tenant)).fetchall()[0][0])

    def upsert(self, partition: int, documents: Sequence[Document]) -> Change:
        """A document that is already stored just as it is changes nothing."""
        connection = self._connection
        ids = [document.id for document in documents]
        old = {row[0]: row[1:] for row in self._select("id, version, vector, fields", partition, "id", ids)}
        version = self.last_version()
        changed, rows, removed = [], [], []
        for document in documents:
            content = _content(document)
            if document.id in old:
                if old[document.id][1:] == content:
                    continue
                removed.append(old[document.id][0])
            changed.append(document)
            rows.append((partition, document.id, version + len(changed), *content))
        connection.executemany(
            "INSERT INTO documents (shelf, id, version, vector, fields) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (shelf, id) DO UPDATE SET "
            "version = excluded.version, vector = excluded.vector, fields = excluded.fields",
            rows,
        )
        statement = "SELECT key, version FROM documents WHERE shelf = ? AND version > ? ORDER BY version"
        written = connection.execute(statement, (partition, version))
        added = [StoredDocument(key, new, document) for (key, new), document in zip(written, changed, strict=True)]
        for row in added:
            if len(self._ids) < _IDS_IN_MEMORY or row.key in self._ids:
                self._ids[row.key] = row.document.id
        connection.execute("UPDATE clock SET last_version = ?", (version + len(changed),))
        return Change(partition, added, removed)

    def apply(self, write: Write, partition: int) -> Change:
        removed = self.delete(partition, self.versions_of(partition, write.deleted)).removed_versions
        written = self.upsert(partition, write.documents)
        return Change(partition, written.added, [*removed, *written.removed_versions])

    def last_version(self) -> int:
        return int(self._connection.execute("SELECT last_version FROM clock").fetchone()[0])

    def versions_of(self, partition: int, ids: Sequence[str]) -> list[int]:
        return [version for (version,) in self._select("version", partition, "id", list(dict.fromkeys(ids)))]

    def delete(self, partition: int, versions: Sequence[int]) -> Change:
        stored = []
        for key, version in self._select("key, version", partition, "version", versions):
            stored.append(version)
            self._ids.pop(key, None)
        statement = "DELETE FROM documents WHERE shelf = ? AND version = ?"
        self._connection.executemany(statement, ((partition, version) for version in stored))
        return Change(partition, (), stored)

    def get(self, partition: int, ids: Sequence[str], *, vectors: bool) -> Fetched:
        """One statement, and so one moment, that ends early once it has read much."""
        statement, documents, characters = _get_statement(len(ids), vectors), [], 0
        # Closed at once, since an open statement would keep later reads on this connection in the past.
        with closing(self._connection.execute(statement, (*ids, partition))) as rows:
            for count, id_, vector, fields in rows:
                characters += len(fields)
                if characters > 4 * QUICK_SIZE:
                    checkpoint(slow=True)
                documents.append(_document(id_, vector, fields))
                if characters > _FETCHED_CHARACTERS:
                    return Fetched(documents, count, characters)
        return Fetched(documents, len(ids), characters)

    def is_smaller_than(self, uid: str, characters: int) -> bool:
        statement = "SELECT length(fields) FROM shelves JOIN documents USING (shelf) WHERE collection = ?"
        with closing(self._connection.execute(statement, (uid,))) as rows:
            return all(total < characters for total in accumulate(length for (length,) in rows))

    def release_free_space(self, seconds: float) -> bool:
        """Gives the pages of deleted documents back to the disk. True when the time ran out first.

        A long read, such as an export, keeps the log from being emptied. The pages then wait for the next delete.
        """
        ends_at = monotonic() + seconds
        before = self._pragma("freelist_count")
        while before >= _PAGES_RELEASED_AT_ONCE:
            self._connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_RELEASED_AT_ONCE})")
            if not self.empty_log() or (after := self._pragma("freelist_count")) >= before:
                return False
            if monotonic() > ends_at:
                return True
            before = after
        return False

    def empty_log(self) -> bool:
        """False when a reader is still using it."""
        self._pragma(f"busy_timeout = {_CHECKPOINT_WAIT_MS}")
        try:
            return not self._pragma("wal_checkpoint(TRUNCATE)")
        finally:
            self._pragma(f"busy_timeout = {_BUSY_TIMEOUT_MS}")

    def ids(self, keys: Sequence[int]) -> list[str | None]:
        """None for a key whose document has been deleted."""
        if None not in (known := list(map(self._ids.get, keys))):
            return known
        # As one row, since Python gives up the interpreter lock for each.
        [(ids,)] = self._connection.execute(
            "SELECT json_group_array((SELECT id FROM documents INDEXED BY ids_by_key WHERE key = asked.value)) "
            "FROM json_each(?) AS asked",
            (orjson.dumps(keys).decode(),),
        )
        return list(orjson.loads(ids))

    def ids_after(self, partition: int, after: str, limit: int) -> list[str]:
        statement = "SELECT id FROM documents WHERE shelf = ? AND id > ? ORDER BY id LIMIT ?"
        return [id_ for (id_,) in self._connection.execute(statement, (partition, after, limit))]

    def versions(self, partition: int) -> Numbers:
        """In ascending order."""
        rows = self._connection.execute("SELECT version FROM documents WHERE shelf = ? ORDER BY version", (partition,))
        return np.fromiter((version for (version,) in rows), np.int64)

    def rows(self, partition: int, versions: Sequence[int]) -> Iterator[StoredDocument]:
        """Without their vectors."""
        for key, version, id_, fields in self._select("key, version, id, fields", partition, "version", versions):
            yield StoredDocument(key, version, _document(id_, None, fields))

    def vectors(self, partition: int, versions: Sequence[int]) -> Iterator[tuple[int, int, NDArray[np.float32]]]:
        """Key, version and vector of those that have one, in the order of `versions` if that is ascending."""
        for key, version, vector in self._select("key, version, vector", partition, "version", versions):
            if vector is not None:
                yield key, version, unpack_vector(vector)

    def snapshot(self, uid: str) -> Generator[tuple[str, Document]]:
        """One statement on a connection of its own, so it sees one moment however long it is read for."""
        with closing(self._connect()) as connection:
            for tenant, *row in connection.execute(
                "SELECT tenant, id, vector, fields FROM shelves JOIN documents USING (shelf) "
                "WHERE collection = ? ORDER BY tenant, id",
                (uid,),
            ):
                yield tenant, _document(*row)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def _newest_ids(self) -> dict[int, str]:
        statement = "SELECT key, id FROM documents INDEXED BY ids_by_key ORDER BY key DESC LIMIT ?"
        return dict(self._connection.execute(statement, (_IDS_IN_MEMORY,)))

    def _prepare(self) -> None:
        version = 0
        if self._path.exists():
            with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise SetupError(
                    f"{self._path} has format version {version}, from a newer Shortlist; "
                    f"this one reads up to version {FORMAT_VERSION}. Nothing was changed"
                )
        self._make_private()
        if not version:
            self._connection.execute("PRAGMA page_size = 16384")
            self._connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.executescript(_SCHEMA)
        elif version < FORMAT_VERSION:
            # Formats 2 and 3 add records, and change a collection's settings, which are read in any form.
            self._pragma(f"user_version = {FORMAT_VERSION}")
        if not self._pragma("auto_vacuum"):
            self._make_shrinkable()

    def _make_private(self) -> None:
        """SQLite gives its other files the permissions of the database."""
        if not self._path.exists():
            self._path.touch(0o600)
        for path in self._path.parent.glob(f"{self._path.name}*"):
            keep_private(path)

    def _make_shrinkable(self) -> None:
        """A file from format 1 has to be written afresh, through the log. Without the room, a later start does it."""
        if shutil.disk_usage(self._path.parent).free < 3 * self._path.stat().st_size:
            return
        log.info("rewriting %s so that deleting frees space; this happens once", self._path)
        with suppress(sqlite3.OperationalError):
            self._connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
        self.empty_log()

    def _pragma(self, pragma: str) -> Any:
        rows = self._connection.execute(f"PRAGMA {pragma}").fetchall()
        return rows[0][0] if rows else None

    def _select(self, columns: str, partition: int, by: str, values: Sequence[str] | Sequence[int]) -> Iterator[Any]:
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK]
            marks = ",".join("?" * len(chunk))
            statement = f"SELECT {columns} FROM documents WHERE shelf = ? AND {by} IN ({marks}) ORDER BY {by}"
            yield from self._connection.execute(statement, (partition, *chunk))

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            self._local.connection = self._connect()
            self._connections.append(self._local.connection)
        connection: sqlite3.Connection = self._local.connection
        return connection

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=_BUSY_TIMEOUT_MS / 1000, isolation_level=None, check_same_thread=False
        )
        for pragma in (
            "synchronous = FULL",
            "foreign_keys = ON",
            f"cache_size = -{_CACHE_KIB}",
            f"journal_size_limit = {_WAL_BYTES_KEPT}",
        ):
            connection.execute(f"PRAGMA {pragma}")
        return connection


@cache
def _get_statement(count: int, vectors: bool) -> str:
    asked = ",".join(f"({number}, ?)" for number in range(1, count + 1))
    return (
        f"SELECT asked.column1, id, {'vector' if vectors else 'NULL'}, fields FROM (VALUES {asked}) AS asked "
        "CROSS JOIN documents ON shelf = ? AND id = asked.column2"
    )


def _content(document: Document) -> tuple[bytes | None, str]:
    return None if document.vector is None else pack_vector(document.vector), document_to_json(document)


def _document(id_: str, vector: bytes | None, saved: str) -> Document:
    return document_from_json(id_, saved, None if vector is None else unpack_vector(vector))
