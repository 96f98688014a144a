"""Chooses the sentences of a passage that bear on a query. The choice depends on no other passage."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import fsum, sqrt

from shortlist.text import spelling
from shortlist.text.scripts import CJK_RUN, script_of
from shortlist.text.sentences import sentence_spans
from shortlist.text.terms import Analyzer
from shortlist.text.tokens import LETTERS_PER_TOKEN, clip_to_tokens, estimate_tokens
from shortlist.text.windows import promising_stretches
from shortlist.values.documents import Passage, Span

# With the heading, and as `estimate_tokens` counts.
EXCERPT_TOKENS = 96

_MAX_HEADING_TOKENS = 48
# Leaving out less than this is not worth the context that it costs.
_MIN_SAVED_TOKENS = 16
_MAX_SENTENCE_TOKENS = 48
# The estimate takes each letter of Cyrillic, Arabic and the like for a token, and a multilingual model about three.
_OTHER_SCRIPTS_SCALE = 3
_MAX_SEARCHED_CHARACTERS = 8_192
_MAX_WEIGHED_SENTENCES = 32
_MAX_RESPELT_WORDS = 8
_SHORTEST_RESPELT_STEM = 5
# How much a term counts once the excerpt has it, and how much a lone CJK character does.
_COVERED = 0.3
_CHARACTER = 0.25


@dataclass(frozen=True, slots=True)
class _Sentence:
    span: Span
    tokens: int
    terms: frozenset[str]


class Excerpter:
    """Makes excerpts for one query."""

    def __init__(self, query: str, language: str = "") -> None:
        self._query = query
        self._script = script_of(query)
        self._scale = _scale_for(query)
        self._analyzer = analyzer = Analyzer(language)
        self._weights = {term: _CHARACTER if _is_character(term) else 1 for term in analyzer.query_terms(query)}
        words = [word for word in spelling.plain_words(query, analyzer) if word.may_be_misspelt][:_MAX_RESPELT_WORDS]
        # The query's term that each term of a passage stands for: itself, or one that may be a slip for it.
        self._meant = {
            near: word.terms[0]
            for word in words
            for near in spelling.corrections(word, analyzer)
            if len(near) >= _SHORTEST_RESPELT_STEM and word.terms[0] in self._weights
        }
        self._meant |= {term: term for term in self._weights}

    def excerpt(self, passage: Passage) -> str:
        """The heading and the chosen sentences, or all of a passage that is short or where words give no guidance."""
        if is_short(passage.whole, usual_tokens(self._query)):
            return passage.whole
        if not (spans := self.spans(passage)):
            # Neither words nor meaning speak for it, so it is not worth four times the work of the others.
            is_unlikely = passage.is_distant and script_of(passage.text[:_MAX_SEARCHED_CHARACTERS]) == self._script
            return self._opening(passage) if is_unlikely else passage.whole
        sentences = " ".join(passage.text[start:end] for start, end in spans)
        return "\n".join(filter(None, (self._heading(passage), sentences)))

    def spans(self, passage: Passage) -> list[Span]:
        """Where in the text the chosen sentences are, in order. There are none where words give no guidance."""
        text, heading = passage.text, self._heading(passage)
        if script_of(text[:_MAX_SEARCHED_CHARACTERS]) != self._script:
            # A name or a number may match across languages, but the answer need not stand beside it.
            return []
        sentences = self._sentences(text)
        title = sentences[:1] if not heading and sentences and self._is_title(text, sentences[0]) else []
        body = sentences[len(title) :]
        if all(_is_character(term) for sentence in body for term in sentence.terms):
            return []
        heading = heading or "".join(text[slice(*sentence.span)] for sentence in title)
        room = EXCERPT_TOKENS * self._scale - estimate_tokens(heading)
        chosen = _choose(body, self._weights, self._terms_in(heading), room)
        return _joined(text, (sentence.span for sentence in title + chosen))

    def _opening(self, passage: Passage) -> str:
        return clip_to_tokens(
            "\n".join(filter(None, (self._heading(passage), passage.text))), EXCERPT_TOKENS * self._scale
        )

    def _heading(self, passage: Passage) -> str:
        """Its end, if it is too long, since that is the innermost section."""
        return clip_to_tokens(passage.heading[::-1], _MAX_HEADING_TOKENS * self._scale)[::-1]

    def _is_title(self, text: str, first: _Sentence) -> bool:
        """In a text that comes without a heading, a short first line stands for one."""
        return first.tokens <= _MAX_HEADING_TOKENS * self._scale and text.startswith(("\n", "\r"), first.span.end)

    def _sentences(self, text: str) -> list[_Sentence]:
        stretches = promising_stretches(self._query, text, _MAX_SEARCHED_CHARACTERS)
        spans = (
            span for stretch in stretches for span in sentence_spans(text, _MAX_SENTENCE_TOKENS * self._scale, stretch)
        )
        return [_Sentence(span, estimate_tokens(words := text[slice(*span)]), self._terms_in(words)) for span in spans]

    def _terms_in(self, text: str) -> frozenset[str]:
        return frozenset(self._meant[term] for term in self._meant.keys() & self._analyzer.terms(text))


def usual_tokens(query: str) -> int:
    """About how long an excerpt is. A text that is shorter is read whole."""
    return (EXCERPT_TOKENS + _MIN_SAVED_TOKENS) * _scale_for(query)


def is_short(text: str, tokens: int) -> bool:
    return len(text) <= tokens * LETTERS_PER_TOKEN and estimate_tokens(text) < tokens


def _scale_for(query: str) -> int:
    return _OTHER_SCRIPTS_SCALE if script_of(query) == "other" else 1


def _choose(
    sentences: Sequence[_Sentence], query: Mapping[str, float], in_heading: frozenset[str], room: int
) -> list[_Sentence]:
    """Greedily, by the query terms that each adds. A term tells more, the fewer sentences have it."""
    spread = Counter(term for sentence in sentences for term in sentence.terms)
    covered, chosen = set(in_heading), list[int]()

    def gain(at: int) -> float:
        return fsum(
            query[term] / sqrt(spread[term]) * (_COVERED if term in covered else 1) for term in sentences[at].terms
        )

    left = nlargest(_MAX_WEIGHED_SENTENCES, (at for at, sentence in enumerate(sentences) if sentence.terms), gain)
    while left := [at for at in left if sentences[at].tokens <= room and at not in chosen]:
        chosen.append(max(left, key=gain))
        covered |= sentences[chosen[-1]].terms
        room -= sentences[chosen[-1]].tokens
    # Any room that is left goes to what follows the best sentence, and what precedes it.
    for at in (near for best in chosen[:1] for step in range(1, 4) for near in (best + step, best - step)):
        if 0 <= at < len(sentences) and at not in chosen and sentences[at].tokens <= room:
            chosen.append(at)
            room -= sentences[at].tokens
    return [sentences[at] for at in chosen]


def _joined(text: str, spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        is_adjacent = bool(joined) and not text[joined[-1].end : start].strip()
        joined.append(Span(joined.pop().start if is_adjacent else start, end))
    return joined


def _is_character(term: str) -> bool:
    return len(term) == 1 and bool(CJK_RUN.match(term))
