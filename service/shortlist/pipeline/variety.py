"""Keeps the hits from all saying the same thing."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from shortlist.text.terms import document_terms
from shortlist.values.documents import Document
from shortlist.values.vectors import Vector

_COMPARED_CHARACTERS = 4_000


def within_source_cap(documents: Sequence[Document], cap: int) -> list[bool]:
    """Whether each document is among the first `cap` of its source. A cap of 0 is none."""
    seen: Counter[str] = Counter()
    within = []
    for document in documents:
        seen[document.source] += 1
        within.append(not cap or not document.source or seen[document.source] <= cap)
    return within


def most_marginally_relevant(
    documents: Sequence[Document], strengths: Sequence[float], diversity: float, count: int
) -> list[int]:
    """MMR (Carbonell and Goldstein, 1998). Takes documents best first, and returns positions in the order chosen."""
    relevance = np.array(strengths, float) - min(strengths)
    relevance /= relevance.max() or 1
    likeness_to = _likeness(documents)
    chosen, redundancy = [0], np.zeros(len(documents))
    while len(chosen) < min(count, len(documents)):
        redundancy = np.maximum(redundancy, likeness_to(chosen[-1]))
        merit = (1 - diversity) * relevance - diversity * redundancy
        merit[chosen] = -np.inf
        chosen.append(int(merit.argmax()))
    return chosen


def _likeness(documents: Sequence[Document]) -> Callable[[int], Vector]:
    """By cosine, or by shared terms where a document has no vector."""
    vectors = [document.vector for document in documents if document.vector is not None]
    if len(vectors) == len(documents):
        matrix = np.stack(vectors)
        return lambda position: matrix @ matrix[position]
    terms = [set(document_terms(document.passage[:_COMPARED_CHARACTERS])) for document in documents]
    return lambda position: np.array(
        [len(terms[position] & other) / (len(terms[position] | other) or 1) for other in terms], np.float32
    )
