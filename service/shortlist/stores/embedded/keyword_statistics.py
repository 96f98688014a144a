"""What BM25 knows of the documents that a caller may read. No score depends on any other document."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from tantivy import Query

from shortlist.stores.embedded import keyword_layout as layout
from shortlist.stores.facets import PUBLIC
from shortlist.values.checkpoints import checkpoint

# As tantivy has them.
K1, _B = 1.2, 0.75
_EXACT_LENGTHS, _LENGTH_BITS = 24, 4

_REMEMBERED_FREQUENCIES = 8_192
_REMEMBERED_PARTS = 64
# A search of so many postings takes about a millisecond.
QUICK_POSTINGS = 100_000

Floats = NDArray[np.float64]


class Counting(Protocol):
    indexed_documents: int

    def count(self, query: Query) -> int: ...

    def total_length(self, query: Query) -> float: ...

    def word_frequency(self, partition: int, word: str) -> int: ...

    def facet_frequency(self, term: str) -> int: ...


@dataclass(slots=True)
class PartitionStatistics:
    """Of a partition's live documents, or of those that match `query`. It lives until the partition's next write."""

    partition: int
    documents: int
    query: Query | None = None
    length: float | None = None
    frequencies: dict[str, int] = field(default_factory=dict)
    parts: dict[str, PartitionStatistics] = field(default_factory=dict)

    def part(self, index: Counting, key: str, query: Query) -> PartitionStatistics:
        if not (part := self.parts.get(key)):
            checkpoint(slow=self.documents > QUICK_POSTINGS)
            if len(self.parts) >= _REMEMBERED_PARTS:
                self.parts.clear()
            part = self.parts[key] = PartitionStatistics(self.partition, index.count(query), query)
        return part

    def total_length(self, index: Counting) -> float:
        if self.length is None:
            checkpoint(slow=self.documents > QUICK_POSTINGS)
            self.length = index.total_length(self.query or layout.partition_query(self.partition))
        return self.length

    def frequency(self, index: Counting, word: str) -> int:
        frequency = self.frequencies.get(word)
        if frequency is None:
            frequency = index.word_frequency(self.partition, word)
            checkpoint(slow=frequency > QUICK_POSTINGS)
            if frequency and index.facet_frequency(layout.on_partition(self.partition, "")) > self.documents:
                has_word = layout.word_query(layout.on_partition(self.partition, word))
                frequency = index.count(layout.all_of([has_word, self.query]) if self.query else has_word)
            if len(self.frequencies) >= _REMEMBERED_FREQUENCIES:
                self.frequencies.clear()
            self.frequencies[word] = frequency
        return frequency


class Readable:
    """The sum of `parts`, by key, that share no document. All callers share the public one. None is the whole."""

    def __init__(self, index: Counting, whole: PartitionStatistics, parts: Mapping[str, Query] | None) -> None:
        self._index = index
        self._parts = [whole] if parts is None else [whole.part(index, *part) for part in parts.items()]
        self.partition = whole.partition
        self.documents = sum(part.documents for part in self._parts)
        # tantivy's own statistics will do then. They count deleted documents, so those must have been readable too.
        public = layout.on_partition(self.partition, PUBLIC)
        self.is_whole_index = index.indexed_documents in (self.documents, index.facet_frequency(public))

    def frequency(self, word: str) -> int:
        return sum([part.frequency(self._index, word) for part in self._parts])

    def idf(self, frequency: int) -> float:
        return math.log1p((self.documents - frequency + 0.5) / (frequency + 0.5))

    def average_length(self) -> float:
        return sum(part.total_length(self._index) for part in self._parts) / self.documents


def length_norms(lengths: list[int], average: float) -> Floats:
    """What BM25 adds to a term's frequency, from lengths that are rounded down as tantivy saves them."""
    excess = np.maximum(np.array(lengths) - _EXACT_LENGTHS, 0)
    dropped_bits = np.maximum(np.frexp(excess)[1] - _LENGTH_BITS, 0)
    norms: Floats = K1 * (1 - _B + _B * (np.array(lengths) - excess % (1 << dropped_bits)) / average)
    return norms


def average_length_in(explanation: Mapping[str, Any]) -> float | None:
    """tantivy tells the average that it uses only in its explanation of a score."""
    if explanation["description"].startswith("avgdl"):
        return float(explanation["value"])
    return next(filter(None, map(average_length_in, explanation.get("details") or ())), None)
