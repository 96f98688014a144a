"""Keeps the hits from all saying the same thing."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from shortlist.resilience.deadline import Deadline
from shortlist.text.terms import ANY_LANGUAGE
from shortlist.values.checkpoints import checkpoint
from shortlist.values.documents import Document
from shortlist.values.vectors import Vector

_COMPARED_CHARACTERS = 4_000
# Terms are hashed into this many bits, so that comparing one document with a thousand takes under a millisecond.
_TERM_BITS = 32_768


def most_marginally_relevant(
    documents: Sequence[Document], strengths: Sequence[float], diversity: float, count: int, deadline: Deadline
) -> list[int]:
    """MMR (Carbonell and Goldstein, 1998). Takes documents best first, and returns positions in the order chosen.

    Returns fewer than `count` when the deadline passes.
    """
    relevance = np.array(strengths, float) - min(strengths)
    relevance /= relevance.max() or 1
    chosen, redundancy = [0], np.zeros(len(documents))
    likeness_to = _likeness(documents, deadline)
    while len(chosen) < min(count, len(documents)) and deadline.remaining:
        redundancy = np.maximum(redundancy, likeness_to(chosen[-1]))
        merit = (1 - diversity) * relevance - diversity * redundancy
        merit[chosen] = -np.inf
        chosen.append(int(merit.argmax()))
        checkpoint()
    return chosen


def _likeness(documents: Sequence[Document], deadline: Deadline) -> Callable[[int], Vector]:
    """By cosine, or by shared terms (Jaccard) where a document has no vector."""
    vectors = [document.vector for document in documents if document.vector is not None]
    if len(vectors) == len(documents) and len(set(map(len, vectors))) == 1:
        matrix = np.stack(vectors)
        return lambda position: matrix @ matrix[position]
    bitmaps = np.zeros((len(documents), _TERM_BITS // 64), np.uint64)
    for bitmap, document in zip(bitmaps, documents, strict=True):
        if deadline.remaining:
            bitmap[:] = _term_bitmap(document)
            checkpoint()
    sizes = np.bitwise_count(bitmaps).sum(axis=1)

    def jaccard(position: int) -> Vector:
        shared = np.bitwise_count(bitmaps & bitmaps[position]).sum(axis=1)
        likeness: Vector = shared / np.maximum(sizes + sizes[position] - shared, 1)
        return likeness

    return jaccard


def _term_bitmap(document: Document) -> NDArray[np.uint64]:
    terms = set(ANY_LANGUAGE.terms(document.passage[:_COMPARED_CHARACTERS]))
    bits = np.zeros(_TERM_BITS, np.bool_)
    bits[[zlib.crc32(term.encode()) % _TERM_BITS for term in terms]] = True
    return np.packbits(bits).view(np.uint64)
