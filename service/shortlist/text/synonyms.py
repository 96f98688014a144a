"""Bridges the names that a query and a passage have for one thing."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shortlist.text.scripts import letters, normalize
from shortlist.text.terms import Analyzer
from shortlist.values.checkpoints import checkpoint, checkpointed
from shortlist.values.collections import SynonymGroups
from shortlist.values.documents import Passage

_MAX_ADDED = 32
_GLOSSED_CHARACTERS = 8_192

_Phrase = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Term:
    written: str
    phrase: _Phrase

    @property
    def is_abbreviation(self) -> bool:
        return self.written.isupper() and self.written.isascii()

    def is_meant_by(self, words: str, before: str, analyzer: Analyzer) -> bool:
        """`words` has its stems. But "it" is no department, "aid" no disease, and "net" not ".NET"."""
        if self.written.startswith(".") and not before.endswith("."):
            return False
        if not self.is_abbreviation:
            return words.isupper() or not analyzer.is_stop_word(words)
        own = letters(self.written)
        is_common = analyzer.is_stop_word(own) or (own.isalpha() and len(own) <= 2)
        return letters(words) in (own, f"{own}s") and (words.removesuffix("s").isupper() or not is_common)


class _Mention(NamedTuple):
    start: int
    end: int
    phrase: _Phrase
    synonyms: list[_Term]


class Thesaurus:
    """One collection's synonyms, ready for looking up. It is slow to make."""

    def __init__(self, groups: SynonymGroups, language: str) -> None:
        self.uid = uuid.uuid4().hex
        self.language = language
        # Each term that has this phrase, with its group.
        self.entries: dict[_Phrase, list[tuple[_Term, list[_Term]]]] = {}
        # The most units in a phrase that starts with this one.
        self.longest: dict[str, int] = {}
        analyzer = Analyzer(language)
        for group in checkpointed(groups):
            terms = [_Term(term.strip(), phrase) for term in group if (phrase := _phrase(term, analyzer))]
            for term in terms:
                # A stemmer does not take "PRs" for a plural.
                plurals = [_phrase(term.written + "s", analyzer)] if term.is_abbreviation else []
                for phrase in {term.phrase, *plurals}:
                    self.entries.setdefault(phrase, []).append((term, terms))
                    self.longest[phrase[0]] = max(self.longest.get(phrase[0], 0), len(phrase))


def expand(query: str, thesauri: Sequence[Thesaurus]) -> str:
    """`k8s pods` becomes `k8s (Kubernetes) pods`, for keywords and an embedder."""
    normal = normalize(query)
    mentions = list(_mentions(normal, thesauri))
    said = {mention.phrase for mention in mentions}
    pieces, start, room = [], 0, _MAX_ADDED
    for _, end, _, terms in mentions:
        if others := list({term.phrase: term for term in terms if term.phrase not in said}.values())[:room]:
            pieces.append(f"{normal[start:end]} ({', '.join(term.written for term in others)})")
            said.update(term.phrase for term in others)
            start, room = end, room - len(others)
    return "".join(pieces) + normal[start:] if pieces else query


class Glosser:
    """Puts a query's own word before each synonym of it in a passage: `k8s (Kubernetes)`.

    A reranker gets this and the query as typed, since it marks a passage down for each word of a query that it lacks.
    """

    def __init__(self, query: str, thesauri: Sequence[Thesaurus]) -> None:
        self._thesauri = thesauri
        mentions = list(_mentions(normalize(query), thesauri))
        said = {mention.phrase for mention in mentions}
        self._asked = {
            term.phrase: next(own for own in terms if own.phrase == phrase)
            for _, _, phrase, terms in mentions
            for term in terms
            if term.phrase not in said
        }

    def gloss(self, passage: Passage) -> Passage:
        if not self._asked:
            return passage
        return replace(passage, text=self._gloss(passage.text), heading=self._gloss(passage.heading))

    def _gloss(self, text: str) -> str:
        normal = normalize(text[:_GLOSSED_CHARACTERS])
        pieces, done = [], 0
        for start, end, phrase, _ in _mentions(normal, self._thesauri):
            if asked := self._asked.get(phrase):
                pieces.append(f"{normal[done:start]}{asked.written} ({normal[start:end]})")
                done = end
        return "".join([*pieces, normal[done:], text[_GLOSSED_CHARACTERS:]]) if pieces else text


def _mentions(normal: str, thesauri: Sequence[Thesaurus]) -> Iterator[_Mention]:
    """Of terms that overlap, the longest counts. Languages stem a text's units differently, but find the same ones."""
    analyzers = {thesaurus.language: Analyzer(thesaurus.language) for thesaurus in thesauri}
    units = {language: list(checkpointed(analyzer.units(normal))) for language, analyzer in analyzers.items()}
    keys = {language: tuple(key for key, _ in each) for language, each in units.items()}
    places, at = [place for _, place in next(iter(units.values()), ())], 0
    while at < len(places):
        checkpoint()
        longest = max(thesaurus.longest.get(keys[thesaurus.language][at], 0) for thesaurus in thesauri)
        for size in range(min(longest, len(places) - at), 0, -1):
            start, end = places[at].start(), places[at + size - 1].end()
            meant = [
                (term, group)
                for thesaurus in thesauri
                for term, group in thesaurus.entries.get(keys[thesaurus.language][at : at + size], ())
                if term.is_meant_by(normal[start:end], normal[:start], analyzers[thesaurus.language])
            ]
            if meant:
                own, synonyms = meant[0][0], [term for _, group in meant for term in group]
                yield _Mention(start - own.written.startswith("."), end, own.phrase, synonyms)
                at += size - 1
                break
        at += 1


def _phrase(term: str, analyzer: Analyzer) -> _Phrase:
    return tuple(key for key, _ in analyzer.units(normalize(term)))
