"""Chooses the sentences of a passage that bear on a query. The choice depends on those two texts alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import fsum, sqrt

from shortlist.text.scripts import CJK_RUN, is_mostly_cjk
from shortlist.text.sentences import sentence_spans
from shortlist.text.terms import ANY_LANGUAGE
from shortlist.text.tokens import clip_to_tokens, estimate_tokens
from shortlist.text.windows import promising_stretches
from shortlist.values.documents import Passage, Span

# With the heading, and as `estimate_tokens` counts.
EXCERPT_TOKENS = 96

_MAX_HEADING_TOKENS = 32
# Leaving out less than this is not worth the context that it costs.
_MIN_SAVED_TOKENS = 16
_MAX_SENTENCE_TOKENS = 64
_MAX_SEARCHED_CHARACTERS = 8_192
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

    def __init__(self, query: str) -> None:
        self._query = query
        self._is_cjk = is_mostly_cjk(query)
        self._weights = {term: _CHARACTER if _is_character(term) else 1 for term in ANY_LANGUAGE.query_terms(query)}

    def excerpt(self, passage: Passage) -> str:
        """The heading and the chosen sentences, or all of a passage that is short or where words give no guidance."""
        if len(passage.text) <= _MAX_SEARCHED_CHARACTERS and self._is_short(passage):
            return passage.whole
        if not (spans := self.spans(passage)):
            return passage.whole
        sentences = " ".join(passage.text[start:end] for start, end in spans)
        return "\n".join(filter(None, (clip_to_tokens(passage.heading, _MAX_HEADING_TOKENS), sentences)))

    def spans(self, passage: Passage) -> list[Span]:
        """Where in the text the chosen sentences are, in order. None where words give no guidance."""
        if is_mostly_cjk(passage.text[:_MAX_SEARCHED_CHARACTERS]) != self._is_cjk:
            # A name or a number may match across languages, but the answer need not stand beside it.
            return []
        sentences = [self._sentence(passage.text, span) for span in self._sentence_spans(passage.text)]
        in_heading = self._terms_in(passage.heading)
        if all(map(_is_character, in_heading.union(*(sentence.terms for sentence in sentences)))):
            return []
        room = EXCERPT_TOKENS - min(estimate_tokens(passage.heading), _MAX_HEADING_TOKENS)
        title = sentences[:1] if not passage.heading and _is_title(passage.text, sentences[0]) else []
        for sentence in title:
            in_heading, room = sentence.terms, room - sentence.tokens
        chosen = title + self._choose(sentences[len(title) :], in_heading, room)
        spans: list[Span] = []
        for start, end in sorted(sentence.span for sentence in chosen):
            is_adjacent = bool(spans) and not passage.text[spans[-1].end : start].strip()
            spans.append(Span(spans.pop().start if is_adjacent else start, end))
        return spans

    def _choose(self, sentences: Sequence[_Sentence], in_heading: frozenset[str], room: int) -> list[_Sentence]:
        """Greedily, by the query terms that each adds. A term tells more, the fewer sentences have it."""
        spread = Counter(term for sentence in sentences for term in sentence.terms)
        weights = {term: self._weights[term] / sqrt(count) for term, count in spread.items()}
        covered, chosen = set(in_heading), list[int]()

        def merit(at: int) -> tuple[float, float]:
            gain = fsum(weights[term] * (_COVERED if term in covered else 1) for term in sentences[at].terms)
            # Among equals, what follows the best sentence comes first, and then what precedes it.
            return gain, -abs(at - chosen[0] - 0.25) if chosen else -at

        fitting = list(range(len(sentences)))
        while fitting := [at for at in fitting if sentences[at].tokens <= room and at not in chosen]:
            chosen.append(max(fitting, key=merit))
            covered |= sentences[chosen[-1]].terms
            room -= sentences[chosen[-1]].tokens
        return [sentences[at] for at in chosen]

    def _is_short(self, passage: Passage) -> bool:
        return estimate_tokens(passage.whole) < EXCERPT_TOKENS + _MIN_SAVED_TOKENS

    def _sentence_spans(self, text: str) -> Iterator[Span]:
        for stretch in promising_stretches(self._query, text, _MAX_SEARCHED_CHARACTERS):
            yield from sentence_spans(text, _MAX_SENTENCE_TOKENS, stretch)

    def _sentence(self, text: str, span: Span) -> _Sentence:
        sentence = text[span.start : span.end]
        return _Sentence(span, estimate_tokens(sentence), self._terms_in(sentence))

    def _terms_in(self, text: str) -> frozenset[str]:
        return frozenset(self._weights.keys() & ANY_LANGUAGE.terms(text))


def _is_character(term: str) -> bool:
    return len(term) == 1 and bool(CJK_RUN.match(term))


def _is_title(text: str, first: _Sentence) -> bool:
    """In a text that comes without a heading, a short first line stands for one."""
    return first.tokens <= _MAX_HEADING_TOKENS and text.startswith(("\n", "\r"), first.span.end)
