"""Turns a request's scope into one restriction, which all of its channels and variants share.

A cheap restriction is a query that each search intersects with. One that is costly to repeat is evaluated here, a part
at a time, into the list of the documents that it admits.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from tantivy import Occur, Query

from shortlist.stores.embedded import keyword_layout as layout
from shortlist.stores.embedded.database import Numbers
from shortlist.stores.embedded.keyword_search import KeywordSearcher, Restriction
from shortlist.stores.embedded.keyword_statistics import PartitionStatistics
from shortlist.stores.facets import FACETS, PUBLIC, digest, principal_terms, scope_conditions
from shortlist.values.batches import batches
from shortlist.values.checkpoints import checkpoint, checkpointed
from shortlist.values.documents import Scope
from shortlist.values.filters import AllOf, AnyOf, Bound, Filter, NoneOf, OneOf, Range

# Measured costs. Only their proportions matter.
_TERM_S = 5e-6
_RANGE_S = 50e-6
_SCANNED_DOCUMENT_S = 1.5e-9
_LISTED_DOCUMENT_S = 400e-9
# No query may take longer than this, since nothing can interrupt it.
_LONGEST_QUERY_S = 0.05

_Join = type[AllOf | AnyOf | NoneOf]


@dataclass(frozen=True, slots=True)
class _Clause:
    """A condition as a query, with about how long it takes and, for a combination, what it combines."""

    query: Query
    key: str
    seconds: float
    join: _Join | None = None
    parts: Sequence[_Clause] = ()


_NOTHING = _Clause(Query.empty_query(), "nothing", 0)


def restrict(
    searcher: KeywordSearcher, statistics: PartitionStatistics, scope: Scope, searches: int = 1, *, listed: bool = False
) -> Restriction | None:
    """None when the scope is the whole partition. With `listed`, the restriction has its versions whatever it costs."""
    compiler = _Compiler(searcher, statistics.partition)
    conditions = scope_conditions(scope, is_all_public=searcher.is_all_public(statistics.partition))
    if not conditions:
        return None
    clause = compiler.compile(AllOf(tuple(conditions)))
    is_costly = clause.seconds * (searches - 1) > statistics.documents * _LISTED_DOCUMENT_S + _RANGE_S * searches
    must_list = listed or is_costly or clause.seconds > _LONGEST_QUERY_S
    versions = compiler.matches(clause) if must_list else None
    return Restriction(clause.query, f"{statistics.partition} {clause.key}", clause.seconds, versions)


def readable_parts(searcher: KeywordSearcher, partition: int, principals: Iterable[str]) -> dict[str, Query] | None:
    """The public documents, and the restricted ones that the principals may read, by key. None when all are public."""
    if searcher.is_all_public(partition):
        return None
    compiler = _Compiler(searcher, partition)
    clauses = (compiler.compile(OneOf(FACETS, tuple(terms))) for terms in ([PUBLIC], principal_terms(principals)))
    return {clause.key: clause.query for clause in clauses if clause is not _NOTHING}


class _Compiler:
    """Turns a scope's conditions into one query on the keyword index."""

    def __init__(self, searcher: KeywordSearcher, partition: int) -> None:
        self._searcher = searcher
        self._partition = partition

    def frequency(self, term: str) -> int:
        return self._searcher.facet_frequency(layout.on_partition(self._partition, term))

    def compile(self, condition: Filter) -> _Clause:
        """Terms that no document has are left out, so a caller's unused principals cost nothing after this."""
        checkpoint()
        match condition:
            case OneOf(_, values):
                terms = list(map(str, values))
                frequencies = list(map(self.frequency, checkpointed(terms)))
                held = [layout.on_partition(self._partition, term) for term in compress(terms, frequencies)]
                seconds = len(held) * _TERM_S + sum(frequencies) * _SCANNED_DOCUMENT_S
                return _Clause(layout.facet_query(held), digest(" ".join(held)), seconds) if held else _NOTHING
            case Range(_, Bound(str(start)), Bound(str(stop))):
                if not self.frequency(layout.kind_term(start)):
                    return _NOTHING
                seconds = _RANGE_S + self._searcher.indexed_documents * _SCANNED_DOCUMENT_S
                return _Clause(
                    layout.term_range_query(self._partition, start, stop), digest(f"{start} {stop}"), seconds
                )
            case AllOf(filters) | AnyOf(filters) | NoneOf(filters):
                return self._joined(type(condition), list(map(self.compile, filters)))
        raise AssertionError("facets need no other kind of condition")

    def matches(self, clause: _Clause) -> Numbers:
        if clause.seconds <= _LONGEST_QUERY_S or len(clause.parts) == 0:
            return self._searcher.versions(clause.query)
        join = AllOf if clause.join is AllOf else AnyOf
        versions = None
        for group in batches(clause.parts, lambda part: part.seconds, _LONGEST_QUERY_S):
            more = self.matches(self._joined(join, group))
            checkpoint(slow=True)
            if versions is None:
                versions = more
            else:
                versions = np.intersect1d(versions, more, True) if join is AllOf else _union(versions, more)
        assert versions is not None
        if clause.join is NoneOf:
            everything = self._searcher.versions(layout.partition_query(self._partition))
            return np.setdiff1d(everything, versions, True)
        return versions

    def _joined(self, join: _Join, parts: Sequence[_Clause]) -> _Clause:
        possible = [part for part in parts if part is not _NOTHING]
        if (join is AllOf and len(possible) < len(parts)) or (join is AnyOf and not possible):
            return _NOTHING
        if join is not NoneOf and len(possible) == 1:
            return possible[0]
        occur = {AllOf: Occur.Must, AnyOf: Occur.Should, NoneOf: Occur.MustNot}[join]
        queries = [(occur, part.query) for part in possible]
        if join is NoneOf or not possible:
            queries.append((Occur.Must, layout.partition_query(self._partition)))
        key = digest(" ".join([join.__name__, *(part.key for part in possible)]))
        return _Clause(Query.boolean_query(queries), key, sum(part.seconds for part in possible), join, possible)


def _union(first: Numbers, second: Numbers) -> Numbers:
    return np.sort(np.concatenate([first, np.setdiff1d(second, first, True)]), kind="stable")
