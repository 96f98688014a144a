"""Bridges the names that a query and a passage have for one thing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from shortlist.text.scripts import letters, normalize
from shortlist.text.terms import Analyzer
from shortlist.values.collections import SynonymGroups
from shortlist.values.documents import Passage

_MAX_ADDED = 32
_TABLES_KEPT = 32
_GLOSSED_CHARACTERS = 8_192

_Phrase = tuple[str, ...]
# Each term that has this phrase, with its group.
_Table = dict[_Phrase, list[tuple["_Term", list["_Term"]]]]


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


def expand(query: str, groups: SynonymGroups, language: str) -> str:
    """`k8s pods` becomes `k8s (Kubernetes) pods`, for keywords and an embedder."""
    normal = normalize(query)
    mentions = list(_mentions(normal, _table(groups, language), Analyzer(language)))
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

    def __init__(self, query: str, groups: SynonymGroups, language: str) -> None:
        self._analyzer, self._table = Analyzer(language), _table(groups, language)
        mentions = list(_mentions(normalize(query), self._table, self._analyzer))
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
        for start, end, phrase, _ in _mentions(normal, self._table, self._analyzer):
            if asked := self._asked.get(phrase):
                pieces.append(f"{normal[done:start]}{asked.written} ({normal[start:end]})")
                done = end
        return "".join([*pieces, normal[done:], text[_GLOSSED_CHARACTERS:]]) if pieces else text


def _mentions(normal: str, table: _Table, analyzer: Analyzer) -> Iterator[_Mention]:
    """Of terms that overlap, the longest counts."""
    units = list(analyzer.units(normal))
    keys, longest, at = tuple(key for key, _ in units), max(map(len, table), default=1), 0
    while at < len(keys):
        for size in range(min(longest, len(keys) - at), 0, -1):
            phrase, start, end = keys[at : at + size], units[at][1].start(), units[at + size - 1][1].end()
            entries = table.get(phrase, ())
            meant = [entry for entry in entries if entry[0].is_meant_by(normal[start:end], normal[:start], analyzer)]
            if meant:
                own, synonyms = meant[0][0], [term for _, group in meant for term in group]
                yield _Mention(start - own.written.startswith("."), end, own.phrase, synonyms)
                break
        at += size


@lru_cache(_TABLES_KEPT)
def _table(groups: SynonymGroups, language: str) -> _Table:
    analyzer, table = Analyzer(language), defaultdict[_Phrase, list[tuple[_Term, list[_Term]]]](list)
    for group in groups:
        terms = [_Term(term.strip(), _phrase(term, analyzer)) for term in group]
        terms = [term for term in terms if term.phrase]
        for term in terms:
            # A stemmer does not take "PRs" for a plural.
            for phrase in {term.phrase, _phrase(term.written + "s" * term.is_abbreviation, analyzer)}:
                table[phrase].append((term, terms))
    return dict(table)


def _phrase(term: str, analyzer: Analyzer) -> _Phrase:
    return tuple(key for key, _ in analyzer.units(normalize(term)))
