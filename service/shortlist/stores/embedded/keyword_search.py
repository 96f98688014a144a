"""Reads a tantivy index as it was at one moment: BM25, and the documents that a query matches."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import itemgetter
from typing import cast

import numpy as np
import orjson
import tantivy
from numpy.typing import ArrayLike
from tantivy import Occur, Query

from shortlist.stores.embedded import keyword_layout as layout
from shortlist.stores.embedded.database import Numbers
from shortlist.stores.embedded.keyword_statistics import K1, QUICK_POSTINGS, Readable, average_length_in, length_norms
from shortlist.stores.facets import PUBLIC
from shortlist.stores.protocol import TIE
from shortlist.text.terms import MAX_QUERY_TERMS
from shortlist.values.checkpoints import checkpoint, checkpointed

# Among more equal documents than this, the index's own order chooses.
_MAX_TIES = 10_000
# Each hit becomes Python objects while the interpreter lock is held, so this many are taken at a time.
_HITS_AT_ONCE = 32_768
_VERSIONS_AT_ONCE = 4_096
_MAX_RESCORED = 1_000
_QUICK_S = 0.0005
_VARIANT_WEIGHT = 0.7
_BEST_FEW = 32

Hits = list[tuple[float, tantivy.DocAddress]]
# Keys, and the score of each.
Scored = tuple[list[int], ArrayLike]
# A weight, its word, and the `unless` of its variant.
_Weighted = tuple[float, str, Sequence[str]]


@dataclass(frozen=True, slots=True)
class Restriction:
    """What narrows a partition to a scope. Equal restrictions on one partition have equal keys.

    `seconds` is about what evaluating the query takes. Where that is too much to repeat, `versions` lists its matches.
    """

    query: Query
    key: str
    seconds: float
    versions: Numbers | None = None

    @property
    def is_quick(self) -> bool:
        return self.seconds < _QUICK_S


@dataclass(frozen=True, slots=True)
class Variant:
    """Terms that may be another spelling of some of a query. They count for no document that has all of `unless`."""

    terms: Sequence[str]
    unless: Sequence[str] = ()


class KeywordSearcher:
    """Searches a keyword index as it was at one moment."""

    def __init__(self, searcher: tantivy.Searcher) -> None:
        self._searcher = searcher
        # Like every figure of tantivy's own, this counts deleted documents until their segment is merged.
        self.indexed_documents = self.facet_frequency(layout.EVERY_DOCUMENT)
        self._average_length: float | None = None
        self._all_public: dict[int, bool] = {}

    @property
    def documents(self) -> int:
        return self._searcher.num_docs

    def facet_frequency(self, term: str) -> int:
        return self._searcher.doc_freq("facets", term)

    def is_all_public(self, partition: int) -> bool:
        if partition not in self._all_public:
            every, public = (self.facet_frequency(layout.on_partition(partition, term)) for term in ("", PUBLIC))
            self._all_public[partition] = every == public
        return self._all_public[partition]

    def word_frequency(self, partition: int, word: str) -> int:
        return self._searcher.doc_freq("words", layout.on_partition(partition, word))

    def newest_version(self) -> int:
        hits = self._searcher.search(Query.all_query(), 1, count=False, order_by_field="version").hits
        return int(hits[0][0]) if hits else 0

    def count(self, query: Query) -> int:
        return int(self._searcher.search(Query.const_score_query(query, 0), 1).count)  # type: ignore[attr-defined]

    def total_length(self, query: Query) -> float:
        return float(self._searcher.aggregate(query, {"total": {"sum": {"field": "length"}}})["total"]["value"])

    def estimate_count(self, query: Query) -> int:
        return self.count(layout.all_of([layout.facet_query([layout.SAMPLED]), query])) * layout.SAMPLE_EVERY

    def versions(self, query: Query, first: int = 0, last: int | None = None) -> Numbers:
        """Of the matching documents, in ascending order."""
        versions: list[Numbers] = []
        while True:
            checkpoint(slow=True)
            within = [layout.number_range_query("version", first, last)] if first or last else []
            versions.append(np.array(self._lowest(layout.all_of([query, *within]), "version", _HITS_AT_ONCE), np.int64))
            if len(versions[-1]) < _HITS_AT_ONCE:
                return np.concatenate(versions)
            first = int(versions[-1][-1]) + 1

    def versions_among(self, query: Query, versions: Sequence[int]) -> list[int]:
        return self._lowest(layout.all_of([layout.versions_query(versions), query]), "version", len(versions))

    def keys_after(self, query: Query, listed: Numbers | None, after: int, most: int) -> list[int]:
        """The lowest keys of the query's matches, whose versions may be `listed` already."""
        later = layout.number_range_query("key", after + 1, None)
        keys: list[int] = []
        for part in [query] if listed is None else _as_queries(listed):
            checkpoint(slow=True)
            keys = sorted(keys + self._lowest(layout.all_of([part, later]), "key", most))[:most]
        return keys

    def has_word(self, readable: Readable, word: str, restriction: Restriction | None) -> bool:
        if not restriction:
            return bool(readable.frequency(word))
        query = layout.word_query(layout.on_partition(readable.partition, word))
        if restriction.versions is not None:
            return bool(self._best_among(query, restriction.versions, self.documents, 1))
        checkpoint(slow=self.word_frequency(readable.partition, word) > QUICK_POSTINGS or not restriction.is_quick)
        return bool(self.count(_within(query, restriction.query)))

    def best_as_restriction(
        self, readable: Readable, terms: Mapping[str, int], restriction: Restriction
    ) -> Restriction:
        """The few documents within a restriction that best match the terms."""
        hits = self._hits(readable, self._weighted(readable, terms, ()), restriction, _BEST_FEW)
        return Restriction(layout.versions_query(self._values("version", hits[:_BEST_FEW])), "", 0)

    def search(
        self,
        readable: Readable,
        terms: Mapping[str, int],
        variants: Sequence[Variant],
        restriction: Restriction | None,
        limit: int,
    ) -> Scored:
        """Keys and BM25 scores of the best `limit`, and of all that tie with the last of them."""
        find = self._hits if readable.is_whole_index else self._hits_among_others
        hits = find(readable, self._weighted(readable, terms, variants), restriction, limit)
        return self._values("key", hits), list(map(itemgetter(0), hits))

    def _hits(
        self, readable: Readable, weighted: Sequence[_Weighted], restriction: Restriction | None, limit: int
    ) -> Hits:
        if not weighted:
            return []
        query = Query.boolean_query([(Occur.Should, self._clause(readable.partition, *entry)) for entry in weighted])
        if restriction and restriction.versions is not None:
            return self._best_among(query, restriction.versions, self.documents, limit)
        postings = sum([readable.frequency(word) for _, word, _ in weighted])
        checkpoint(slow=postings > QUICK_POSTINGS or not (restriction is None or restriction.is_quick))
        return self._best(_within(query, restriction.query) if restriction else query, limit)

    def _hits_among_others(
        self, readable: Readable, weighted: Sequence[_Weighted], restriction: Restriction | None, limit: int
    ) -> Hits:
        """Takes more and more, until none that is left could be among the best once it is rescored."""
        wanted = 2 * limit
        while hits := self._hits(readable, weighted, restriction, wanted):
            best = _down_to_ties(self._rescored(readable, weighted, hits), limit)
            most_gained = max(readable.average_length() / self._indexed_average(readable.partition, weighted), 1)
            if len(hits) < wanted or wanted >= _MAX_RESCORED or hits[-1][0] * most_gained <= best[-1][0] + TIE:
                return best
            wanted *= 4
        return []

    def _best(self, query: Query, limit: int) -> Hits:
        wanted = limit + 8
        while True:
            hits = self._searcher.search(query, wanted, count=False).hits
            best = _down_to_ties(hits, limit)
            if len(hits) < wanted or len(best) < len(hits) or wanted == _MAX_TIES:
                return best
            wanted = min(wanted * 8, _MAX_TIES)
            checkpoint(slow=True)

    def _best_among(self, query: Query, versions: Numbers, documents: int, limit: int) -> Hits:
        """tantivy takes a list of documents only as terms, which is slow: a long one is applied to its hits instead."""
        wanted = 2 * limit * documents // max(len(versions), 1)
        while wanted < min(len(versions) * 4, _HITS_AT_ONCE):
            checkpoint(slow=True)
            hits = self._searcher.search(query, wanted, count=False).hits
            passed = list(compress(hits, np.isin(self._values("version", hits), versions)))
            best = _down_to_ties(passed, limit)
            if len(hits) < wanted or (len(best) >= limit and hits[-1][0] < best[-1][0] - TIE):
                return best
            wanted *= 8
        best = []
        checkpoint(slow=True)
        for listed in _as_queries(versions):
            best += self._best(_within(query, listed), limit)
            best = _down_to_ties(sorted(best, key=lambda hit: -hit[0]), limit)[:_MAX_TIES]
            checkpoint(slow=True)
        return best

    def _lowest(self, query: Query, by: str, most: int) -> list[int]:
        hits = self._searcher.search(query, max(most, 1), count=False, order_by_field=by, order=tantivy.Order.Asc).hits
        return [value for value, _ in hits]

    def _values(self, name: str, hits: Hits) -> list[int]:
        return cast(list[int], self._searcher.fast_field_values(name, list(map(itemgetter(1), hits))))

    def _weighted(self, readable: Readable, terms: Mapping[str, int], variants: Sequence[Variant]) -> list[_Weighted]:
        """The words that the readable documents have."""
        weighted: list[_Weighted] = []
        for word, repeats in terms.items():
            if live := readable.frequency(word):
                weighted.append((repeats * readable.idf(live), word, ()))
        for variant in variants:
            frequencies = {}
            for word in variant.terms:
                if word not in terms and (live := readable.frequency(word)):
                    frequencies[word] = live
            if frequencies:
                # A rare spelling is no better a guess than a common one, and no better than the words as typed.
                weight = readable.idf(max(frequencies.values()))
                typed = sum(own for own, word, _ in weighted if word in variant.unless)
                weight = _VARIANT_WEIGHT * min(weight, typed or weight)
                weighted += [(weight, word, variant.unless) for word in frequencies]
        return sorted(weighted, key=lambda entry: entry[:2], reverse=True)[:MAX_QUERY_TERMS]

    def _clause(self, partition: int, weight: float, word: str, unless: Sequence[str]) -> Query:
        """Swaps the weight that tantivy would give the word for one from the readable documents alone."""
        boost = weight / _single_precision_idf(self.word_frequency(partition, word), self.indexed_documents)
        query = Query.boost_query(layout.word_query(layout.on_partition(partition, word)), boost)
        if not unless:
            return query
        excluded = layout.all_of([layout.word_query(layout.on_partition(partition, other)) for other in unless])
        return Query.boolean_query([(Occur.Must, query), (Occur.MustNot, excluded)])

    def _rescored(self, readable: Readable, weighted: Sequence[_Weighted], hits: Hits) -> Hits:
        """tantivy weighs a length against the whole index's average. This swaps that for the readable documents'."""
        versions, lengths = self._values("version", hits), self._values("length", hits)
        among = Query.const_score_query(layout.versions_query(versions), 0)
        positions = {version: position for position, version in enumerate(versions)}
        # Each word's frequency in each hit, over that plus the hit's norm.
        shares = np.zeros((len(weighted), len(hits)))
        for row, (_, word, unless) in zip(shares, checkpointed(weighted), strict=True):
            clause = self._clause(readable.partition, 1 / (K1 + 1), word, unless)
            found = self._searcher.search(layout.all_of([clause, among]), len(hits), count=False).hits
            row[[positions[version] for version in self._values("version", found)]] = [share for share, _ in found]
        indexed = shares * length_norms(lengths, self._indexed_average(readable.partition, weighted))
        shares = indexed / (indexed + (1 - shares) * length_norms(lengths, readable.average_length()))
        scores = (K1 + 1) * np.array([weight for weight, _, _ in weighted]) @ shares
        return sorted(zip(scores.tolist(), (address for _, address in hits), strict=True), key=lambda hit: -hit[0])

    def _indexed_average(self, partition: int, weighted: Sequence[_Weighted]) -> float:
        if self._average_length is None:
            query = layout.word_query(layout.on_partition(partition, weighted[-1][1]))
            [(_, address)] = self._searcher.search(query, 1, count=False).hits
            self._average_length = average_length_in(orjson.loads(query.explain(self._searcher, address).to_json()))
        assert self._average_length is not None
        return self._average_length


def _as_queries(versions: Numbers) -> Iterator[Query]:
    for start in range(0, len(versions), _VERSIONS_AT_ONCE):
        yield layout.versions_query(versions[start : start + _VERSIONS_AT_ONCE].tolist())


def _within(query: Query, restriction: Query) -> Query:
    return layout.all_of([query, Query.const_score_query(restriction, 0)])


def _down_to_ties(hits: Hits, limit: int) -> Hits:
    """Of hits that are best first, the first `limit` and all that tie with the last of them."""
    end = limit
    while end < len(hits) and hits[end][0] >= hits[limit - 1][0] - TIE:
        end += 1
    return hits[:end]


def _single_precision_idf(frequency: int, documents: int) -> float:
    """As tantivy rounds it, which matters for a term that is in nearly every document."""
    return max(math.log(np.float32(1 + (documents - frequency + 0.5) / (frequency + 0.5))), 1e-9)
