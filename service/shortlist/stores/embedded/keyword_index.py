"""One collection's tantivy index: its files, and its writer."""

import json
import logging
import shutil
import struct
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import tantivy

from shortlist.stores.embedded.database import StoredDocument
from shortlist.stores.embedded.keyword_layout import SCHEMA, indexed, versions_query
from shortlist.stores.embedded.keyword_search import KeywordSearcher
from shortlist.values import limits
from shortlist.values.checksums import crc_of

log = logging.getLogger(__name__)


_WRITER_BYTES = 64_000_000
# A commit cannot be interrupted, so a large write is several of them.
_COMMIT_CHARACTERS = 4 * limits.MIB
_DELETED_AT_ONCE = 10_000
# Every file of a segment ends in JSON that has its CRC, then that JSON's length and a magic number.
_FOOTER_END = struct.Struct("<II")

# A row, its partition, and its words.
Entry = tuple[int, StoredDocument, str]


def with_panics_as_errors[T](work: Callable[[], T]) -> T:
    """tantivy panics on some damaged files, and a panic reaches Python as a BaseException that cannot be imported."""
    try:
        return work()
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            raise RuntimeError("the keyword index is damaged") from error
        raise


class KeywordIndex:
    """In `folder`, or in memory. One thread writes, and a commit is seen only by the searchers made after it.

    An index in a folder keeps one thread for as long as it or a searcher lives, and its writer keeps six more.
    """

    def __init__(self, folder: Path | None) -> None:
        self._index = _open(folder) if folder else tantivy.Index(SCHEMA)
        self._index.config_reader("manual")
        self._writer: tantivy.IndexWriter | None = None

    @property
    def has_writer(self) -> bool:
        return self._writer is not None

    def write(self, added: Iterable[Entry], removed_versions: Sequence[int]) -> None:
        self._writer = writer = self._writer or self._index.writer(_WRITER_BYTES, 1)
        try:
            for start in range(0, len(removed_versions), _DELETED_AT_ONCE):
                writer.delete_documents_by_query(versions_query(removed_versions[start : start + _DELETED_AT_ONCE]))
            uncommitted = 0
            for entry in added:
                document, characters = indexed(*entry)
                writer.add_document(document)
                uncommitted += characters
                if uncommitted > _COMMIT_CHARACTERS:
                    writer.commit()
                    uncommitted = 0
            writer.commit()
        except BaseException:
            # Dropping the writer discards what it had not committed, and frees its lock.
            self._writer = None
            del writer
            raise

    def searcher(self) -> KeywordSearcher:
        self._index.reload()
        return KeywordSearcher(self._index.searcher())

    def close_writer(self, *, after_merging: bool) -> None:
        writer, self._writer = self._writer, None
        if writer and after_merging:
            writer.wait_merging_threads()


def discard_if_damaged(folder: Path) -> bool:
    """tantivy writes a checksum into each file, but never reads it."""
    try:
        if not folder.exists() or all(map(_is_whole, _segment_files(folder))):
            return False
    except OSError, ValueError, LookupError, TypeError, struct.error:
        pass
    _discard(folder)
    return True


def _open(folder: Path) -> tantivy.Index:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return with_panics_as_errors(lambda: tantivy.Index(SCHEMA, str(folder)))
    except ValueError, RuntimeError:
        _discard(folder)
        folder.mkdir()
        return tantivy.Index(SCHEMA, str(folder))


def _discard(folder: Path) -> None:
    log.warning("the keyword index in %s is damaged, and will be rebuilt", folder, extra={"topic": folder})
    shutil.rmtree(folder)


def _segment_files(folder: Path) -> list[Path]:
    """Only those in use: a crash may leave others half written."""
    files = []
    for segment in json.loads((folder / "meta.json").read_bytes())["segments"]:
        name = segment["segment_id"].replace("-", "")
        files += [folder / f"{name}.{part}" for part in ("term", "idx", "pos", "fast", "fieldnorm", "store")]
        if segment["deletes"]:
            files.append(folder / f"{name}.{segment['deletes']['opstamp']}.del")
    return files


def _is_whole(path: Path) -> bool:
    with path.open("rb") as file:
        footer_end = file.seek(-_FOOTER_END.size, 2)
        footer_length, _ = _FOOTER_END.unpack(file.read())
        body_length = file.seek(footer_end - footer_length)
        footer = json.loads(file.read(footer_length))
    return bool(footer["crc"] == crc_of(path, body_length))
