"""Turns text into BM25 terms, the same way for every language and every store.

A change to `document_terms` needs a new `KEYWORD_LAYOUT` in the embedded store, which then rebuilds its index.
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

import Stemmer

from shortlist.values.steps import Steps, finish

# A store searches for at most this many of a query's terms.
MAX_QUERY_TERMS = 256

# Han, kana and Hangul: scripts whose words are not (or not usefully) set apart by spaces.
_CJK = "\u3005-\u3007\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\uf900-\ufaff"
_CJK += "\U00020000-\U000323af"
_ALNUM = rf"[^\W_{_CJK}]+"
_CJK_RUN = re.compile(f"[{_CJK}]+")
_WORD = re.compile(rf"{_ALNUM}(?:[-_.:/'’]{_ALNUM})*(?:(?:\+\+|#)(?![^\W_{_CJK}]))?")
_PART = re.compile(_ALNUM)
_POSSESSIVE = re.compile("['’]s$")
_IS_LITERAL = re.compile(r"[\d_.+#]")
_HYPHEN_BESIDE_LETTER = re.compile(r"(?<=[a-z])-|-(?=[a-z])")
_VERSION_MARK = re.compile(r"^v(?=\d+\.\d)")
_ACCENT = re.compile("[\u0300-\u036f]")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200d\u2060\ufeff]")
_LONGEST_TERM = 128
# Normalising is quadratic in a run of combining marks, so a long run is broken up, as UAX #15's stream-safe format is.
_POSSIBLE_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){30}")
_GRAPHEME_JOINER = "\u034f"
# A long text is analysed about this much at a time, cut where no term is.
_PIECE = re.compile(r".{1,16384}(?:\Z|[\s,，。])|.{16384}", re.DOTALL)

# Left out of queries only, so that a query made of nothing else, or "IT" in capitals, still finds its documents.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be been but by can did do does for from had has have how i if in into is it its no not of
        on or such that the their then there these they this to was were what when where which who whom why will with
        """,
    )
)


def document_terms(text: str) -> list[str]:
    return finish(analyse_document(text))


def analyse_document(text: str) -> Steps[list[str]]:
    terms: list[str] = []
    for piece in _PIECE.finditer(text):
        normal = _normalize(piece[0])
        terms += _cjk_terms(normal)
        terms += [term for word in _WORD.findall(normal) for term in _word_terms(word)]
        yield None
    return terms


def query_terms(query: str) -> Counter[str]:
    """Each term of a query with the number of times it occurs. No character is an operator."""
    query = _normalize(query)
    words = _WORD.findall(query)
    telling = [word for word in words if word.lower() not in _STOP_WORDS or _is_acronym(word, query)]
    return Counter(_cjk_terms(query) + [term for word in telling or words for term in _word_terms(word)])


def _normalize(text: str) -> str:
    if text.isascii():
        return text
    stream_safe = _POSSIBLE_MARKS.sub(rf"\g<0>{_GRAPHEME_JOINER}", text)
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", stream_safe))


def _is_acronym(word: str, query: str) -> bool:
    return len(word) > 1 and word.isupper() and not query.isupper()


def _cjk_terms(text: str) -> list[str]:
    """Single characters and pairs: as good as a dictionary for ranking, and no word is ever unknown."""
    terms: list[str] = []
    for run in _CJK_RUN.findall(text):
        terms += run
        terms += map(str.__add__, run, run[1:])
    return terms


def _word_terms(word: str) -> tuple[str, ...]:
    return _analyse(word) if len(word) <= _LONGEST_TERM else _analyse.__wrapped__(word)


@lru_cache(maxsize=65_536)
def _analyse(word: str) -> tuple[str, ...]:
    """A word's stemmed parts and, for a literal such as `v3.2.1` or `ZK-4410`, the whole of it too."""
    word = _POSSESSIVE.sub("", _ACCENT.sub("", unicodedata.normalize("NFKD", word.casefold())))
    parts = _PART.findall(word)
    # A stemmer is not thread-safe, and is cheap to make.
    terms = Stemmer.Stemmer("english", 0).stemWords(parts)
    if parts != [word] and _IS_LITERAL.search(word):
        terms.append(_HYPHEN_BESIDE_LETTER.sub("", _VERSION_MARK.sub("", word)))
    return tuple(term[:_LONGEST_TERM] for term in terms)
