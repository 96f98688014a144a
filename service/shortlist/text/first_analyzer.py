"""The analysis that made the terms of engine collections whose `analysis` is 1. It must never change."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import Stemmer

from shortlist.text.scripts import CJK, CJK_RUN
from shortlist.text.terms import LONGEST_TERM, Analyzer, characters_and_pairs, literal

_ALNUM = rf"[^\W_{CJK}]+"
_WORD = re.compile(rf"{_ALNUM}(?:[-_.:/'’]{_ALNUM})*(?:(?:\+\+|#)(?![^\W_{CJK}]))?")
_PART = re.compile(_ALNUM)
_POSSESSIVE = re.compile("['’]s$")
_ACCENT = re.compile("[\u0300-\u036f]")


class FirstAnalyzer(Analyzer):
    """English stems for every language, with no folding between scripts and no words within a word."""

    def words(self, normal: str) -> list[str]:
        return _WORD.findall(normal)

    def word_terms(self, word: str) -> Sequence[str]:
        return _word_terms(word) if len(word) <= LONGEST_TERM else _word_terms.__wrapped__(word)

    def _unspaced_terms(self, normal: str) -> list[str]:
        return [term for run in CJK_RUN.findall(normal) for term in characters_and_pairs(run)]


@lru_cache(maxsize=65_536)
def _word_terms(word: str) -> tuple[str, ...]:
    word = _POSSESSIVE.sub("", _ACCENT.sub("", unicodedata.normalize("NFKD", word.casefold())))
    parts = _PART.findall(word)
    terms = Stemmer.Stemmer("english", 0).stemWords(parts) + (literal(word) if parts != [word] else [])
    return tuple(term[:LONGEST_TERM] for term in terms)
