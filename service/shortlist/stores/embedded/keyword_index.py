"""One collection's tantivy index: BM25, and the evaluation of filters for both channels.

Every term is prefixed with its shelf, so a tenant's search and its document frequencies involve no other tenant.
"""

import logging
import math
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import tantivy
from tantivy import Occur, Query

from shortlist.stores.embedded.database import Numbers, Row
from shortlist.stores.facets import PUBLIC, digest, facet_terms, scope_conditions
from shortlist.stores.protocol import TIE
from shortlist.text.terms import MOST_QUERY_TERMS, document_terms
from shortlist.values.documents import Scope
from shortlist.values.filters import AllOf, AnyOf, Bound, Filter, NoneOf, OneOf, Range

log = logging.getLogger(__name__)

# Part of the folder's name: raise it when terms, facets or the schema change, and the index is rebuilt.
KEYWORD_LAYOUT = 1

_WRITER_BYTES = 64_000_000
_REMEMBERED_FREQUENCIES = 50_000
_EVERY_DOCUMENT = "all"
# Among more equal documents than this, the index's own order chooses.
_MOST_TIES = 10_000


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("words", tokenizer_name="whitespace", index_option="freq")
    builder.add_text_field("facets", tokenizer_name="whitespace", index_option="basic")
    builder.add_unsigned_field("version", indexed=True, fast=True)
    builder.add_unsigned_field("key", fast=True)
    return builder.build()


_SCHEMA = _schema()


@contextmanager
def panics_as_errors() -> Iterator[None]:
    """tantivy panics on some damaged files, and a panic reaches Python as a BaseException that cannot be imported."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            raise RuntimeError("the keyword index is damaged") from error
        raise


class KeywordIndex:
    """Written by one thread. A commit is seen only by the searchers made after it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with panics_as_errors():
                self._index = tantivy.Index(_SCHEMA, str(folder))
        except (ValueError, RuntimeError):
            log.warning("the keyword index in %s is damaged, and will be rebuilt", folder)
            shutil.rmtree(folder)
            folder.mkdir()
            self._index = tantivy.Index(_SCHEMA, str(folder))
        self._index.config_reader("manual")
        self._writer: tantivy.IndexWriter | None = None

    def write(self, added: Iterable[tuple[int, Row]], removed_versions: Iterable[int]) -> None:
        """`added` pairs each row with its shelf."""
        self._writer = self._writer or self._index.writer(_WRITER_BYTES, 1)
        try:
            if removed := list(removed_versions):
                self._writer.delete_documents_by_query(Query.term_set_query(_SCHEMA, "version", removed))
            for shelf, row in added:
                self._writer.add_document(_indexed(shelf, row))
            self._writer.commit()
        except BaseException:
            # Dropping the writer discards what it had not committed.
            self._writer = None
            raise

    def searcher(self) -> "KeywordSearcher":
        self._index.reload()
        return KeywordSearcher(self._index, self._index.searcher())

    def close(self) -> None:
        self._writer = None


@dataclass(slots=True)
class ShelfStatistics:
    """Lives until the shelf's next write."""

    shelf: int
    documents: int
    frequencies: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Restriction:
    """What narrows a shelf to a scope. Equal restrictions on one shelf have equal keys."""

    query: Query
    key: str


class KeywordSearcher:
    """The index at one moment."""

    def __init__(self, index: tantivy.Index, searcher: tantivy.Searcher) -> None:
        self._index = index
        self._searcher = searcher
        # Like every figure of tantivy's own, this counts deleted documents until their segment is merged.
        self._indexed_documents = searcher.doc_freq("facets", _EVERY_DOCUMENT)

    @property
    def documents(self) -> int:
        return self._searcher.num_docs

    def newest_version(self) -> int:
        hits = self._searcher.search(Query.all_query(), 1, count=False, order_by_field="version").hits
        return int(hits[0][0]) if hits else 0

    def restriction(self, shelf: int, scope: Scope) -> Restriction | None:
        """None when the scope is the whole shelf."""
        everything, public = (self._searcher.doc_freq("facets", f"{shelf}x{term}") for term in ("", PUBLIC))
        if everything == public:
            scope = replace(scope, principals=None)
        if not (conditions := scope_conditions(scope)):
            return None
        return Restriction(_all_of([self._query(shelf, each) for each in conditions]), digest(f"{shelf}{conditions}"))

    def search(
        self, statistics: ShelfStatistics, terms: Mapping[str, int], restriction: Restriction | None, limit: int
    ) -> list[tuple[int, float]]:
        """Keys and BM25 scores of the best `limit`, and of all that tie with the last of them."""
        boosts = self._boosts(statistics, terms)
        if not boosts:
            return []
        query = Query.boolean_query([(Occur.Should, Query.boost_query(_word(term), boost)) for term, boost in boosts])
        if restriction:
            query = _all_of([query, Query.const_score_query(restriction.query, 0)])
        wanted = limit + 8
        while True:
            hits = self._searcher.search(query, wanted, count=False).hits
            least = hits[limit - 1][0] - TIE if len(hits) >= limit else 0
            if len(hits) < wanted or hits[-1][0] < least or wanted == _MOST_TIES:
                break
            wanted = min(wanted * 8, _MOST_TIES)
        hits = [hit for hit in hits if hit[0] >= least]
        keys = self._searcher.fast_field_values("key", [address for _, address in hits])
        return [(int(key or 0), score) for key, (score, _) in zip(keys, hits, strict=True)]

    def count(self, query: Query) -> int:
        return int(self._searcher.search(query, 1, order_by_field="version").count)  # type: ignore[attr-defined]

    def versions(self, query: Query | None, most: int) -> Numbers:
        """Of at most `most` matching documents, in ascending order; with no query, of any documents."""
        hits = self._in_order(query or Query.all_query(), "version", most)
        return np.array(hits, dtype=np.int64)

    def versions_among(self, query: Query, versions: Sequence[int]) -> Numbers:
        return self.versions(_all_of([Query.term_set_query(_SCHEMA, "version", versions), query]), len(versions))

    def versions_between(self, query: Query, first: int, last: int, most: int) -> Numbers:
        within = Query.range_query(_SCHEMA, "version", tantivy.FieldType.Unsigned, first, last)
        return self.versions(_all_of([query, within]), most)

    def keys_after(self, shelf: int, restriction: Restriction | None, after: int, most: int) -> list[int]:
        later = Query.range_query(_SCHEMA, "key", tantivy.FieldType.Unsigned, after + 1, None)
        return self._in_order(_all_of([restriction.query if restriction else _whole(shelf), later]), "key", most)

    def _in_order(self, query: Query, by: str, most: int) -> list[int]:
        hits = self._searcher.search(query, max(most, 1), count=False, order_by_field=by, order=tantivy.Order.Asc).hits
        return [value for value, _ in hits]

    def _boosts(self, statistics: ShelfStatistics, terms: Mapping[str, int]) -> list[tuple[str, float]]:
        """Swaps the weight that tantivy gives each term for one from the shelf's live documents alone."""
        has_deletions = self._searcher.doc_freq("facets", f"{statistics.shelf}x") > statistics.documents
        weighted = []
        for word, repeats in terms.items():
            term = f"{statistics.shelf}x{word}"
            indexed = self._searcher.doc_freq("words", term)
            live = self._live_frequency(statistics, term) if indexed and has_deletions else indexed
            if live:
                weight = repeats * _idf(live, statistics.documents)
                weighted.append((weight, term, weight / _single_precision_idf(indexed, self._indexed_documents)))
        return [(term, boost) for _, term, boost in sorted(weighted, reverse=True)[:MOST_QUERY_TERMS]]

    def _live_frequency(self, statistics: ShelfStatistics, term: str) -> int:
        frequency = statistics.frequencies.get(term)
        if frequency is None:
            if len(statistics.frequencies) >= _REMEMBERED_FREQUENCIES:
                statistics.frequencies.clear()
            frequency = statistics.frequencies[term] = self.count(_word(term))
        return frequency

    def _query(self, shelf: int, condition: Filter) -> Query:
        match condition:
            case OneOf(_, (term,)):
                return Query.term_query(_SCHEMA, "facets", f"{shelf}x{term}", "basic")
            case OneOf(_, terms):
                return Query.term_set_query(_SCHEMA, "facets", [f"{shelf}x{term}" for term in terms])
            case Range(_, Bound(start), Bound(stop)):
                # Only the parser makes a range over text. Facet terms are letters and digits, so none is syntax.
                return self._index.parse_query(f"facets:[{shelf}x{start} TO {shelf}x{stop}}}")
            case AllOf(parts):
                return _all_of([self._query(shelf, part) for part in parts] or [_whole(shelf)])
            case AnyOf(parts):
                return Query.boolean_query([(Occur.Should, self._query(shelf, part)) for part in parts])
            case NoneOf(parts):
                excluded = [(Occur.MustNot, self._query(shelf, part)) for part in parts]
                return Query.boolean_query([(Occur.Must, _whole(shelf)), *excluded])
        raise AssertionError("facets need no other kind of condition")


def _indexed(shelf: int, row: Row) -> tantivy.Document:
    prefix = f" {shelf}x"
    document = tantivy.Document()
    document.add_text("words", prefix.join(["", *document_terms(row.document.passage)]))
    document.add_text("facets", prefix.join([_EVERY_DOCUMENT, "", *facet_terms(row.document)]))
    document.add_unsigned("version", row.version)
    document.add_unsigned("key", row.key)
    return document


def _word(term: str) -> Query:
    return Query.term_query(_SCHEMA, "words", term, "freq")


def _whole(shelf: int) -> Query:
    return Query.term_query(_SCHEMA, "facets", f"{shelf}x", "basic")


def _all_of(queries: Sequence[Query]) -> Query:
    return queries[0] if len(queries) == 1 else Query.boolean_query([(Occur.Must, query) for query in queries])


def _idf(frequency: int, documents: int) -> float:
    return math.log1p((documents - frequency + 0.5) / (frequency + 0.5))


def _single_precision_idf(frequency: int, documents: int) -> float:
    """As tantivy rounds it, which matters for a term that is in nearly every document."""
    return max(math.log(np.float32(1 + (documents - frequency + 0.5) / (frequency + 0.5))), 1e-9)
