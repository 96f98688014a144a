"""Chooses which parts of a passage a reranker reads, when it is longer than the model's window."""

from collections import Counter
from collections.abc import Hashable, Sequence
from collections.abc import Set as AbstractSet
from math import fsum

from shortlist.text.terms import ANY_LANGUAGE
from shortlist.text.tokens import LETTERS_PER_TOKEN, clip_to_tokens
from shortlist.values.documents import Span

# Cross-encoders overlook an answer that comes late in a long window, so the windows after the opening are short.
_LATER_WINDOW_TOKENS = 128
_MAX_QUERY_TERMS = 64
_STRETCHES = 8
_CHARACTERS_PER_SENT_TOKEN = 64


def token_windows(query: Sequence[int], passage: Sequence[int], size: int, most: int) -> tuple[list[slice], bool]:
    """The opening `size` tokens and later stretches, `most * size` tokens at most, and whether a part goes unread."""
    opening, width = slice(0, size), min(_LATER_WINDOW_TOKENS, size)
    if len(passage) <= size:
        return [opening], False
    # Windows overlap by a sentence or so, which is then never only seen cut in half.
    overlap = width // 4
    later = [slice(start, start + width) for start in range(size - overlap, len(passage) - overlap, width - overlap)]
    affordable = (most - 1) * size // width
    if len(later) <= affordable:
        return [opening, *later], False
    wanted = set(query)
    promising = _by_promise([wanted.intersection(passage[window]) for window in later])
    return [opening, *(later[index] for index in promising[:affordable])], True


def best_text_window(query: str, passage: str, size: int) -> str:
    """The most promising stretch of at most `size` estimated tokens."""
    passage = condense(query, passage.strip(), size * _CHARACTERS_PER_SENT_TOKEN)
    windows, start = [], 0
    while True:
        windows.append(clip_to_tokens(passage[start : start + size * LETTERS_PER_TOKEN], size))
        if start + len(windows[-1]) >= len(passage):
            break
        start += max(len(windows[-1]) * 7 // 8, 1)
    windows = [window for window in windows if not window.isspace()]
    return windows[_most_promising(query, windows)[0]] if windows else passage[:1]


def condense(query: str, passage: str, characters: int) -> str:
    """A very long passage's opening and its most promising stretches, in order, and about so long in all."""
    return "\n".join(passage[start:end] for start, end in promising_stretches(query, passage, characters))


def promising_stretches(query: str, passage: str, characters: int) -> list[Span]:
    """Where the parts that `condense` keeps are. None overlaps another."""
    if len(passage) <= characters:
        return [Span(0, len(passage))]
    width = characters // _STRETCHES
    starts = range(0, len(passage), width - width // 8)
    promising = _most_promising(query, [passage[start : start + width] for start in starts[1:]])
    spans = [Span(0, width)]
    for start in sorted(starts[index + 1] for index in promising[: _STRETCHES - 1]):
        spans.append(Span(spans.pop().start if start <= spans[-1].end else start, min(start + width, len(passage))))
    return spans


def _most_promising(query: str, windows: Sequence[str]) -> list[int]:
    terms = [term.removesuffix("i") or term for term in ANY_LANGUAGE.query_terms(query)][:_MAX_QUERY_TERMS]
    # But for a final i, a stem is nearly always the start of its word, so a substring test stands in for analysis.
    return _by_promise([{term for term in terms if term in window} for window in map(str.casefold, windows)])


def _by_promise(found: Sequence[AbstractSet[Hashable]]) -> list[int]:
    """Windows by how much of the query they hold, a part counting for more the fewer windows have it."""
    spread = Counter(part for parts in found for part in parts)
    promise = [fsum(1 / spread[part] for part in parts) for parts in found]
    return sorted(range(len(found)), key=lambda index: -promise[index])
