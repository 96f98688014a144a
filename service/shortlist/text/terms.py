"""Turns text into BM25 terms, the same way for every store.

A change to a document's terms needs a new `KEYWORD_LAYOUT` in the embedded store, which then rebuilds its index.
Engines cannot, so it also needs a new `ANALYSIS`, which has their collections reindexed.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

import regex
import Stemmer

from shortlist.text.scripts import CJK, CJK_RUN, SOUTHEAST_ASIAN, normalize, simplified, unaccented
from shortlist.values.checkpoints import checkpoint
from shortlist.values.collections import primary_language

# A store searches for at most this many of a query's terms.
MAX_QUERY_TERMS = 256
LONGEST_TERM = 128

_SOUTHEAST_ASIAN_RUN = regex.compile(f"{SOUTHEAST_ASIAN}+")
_GRAPHEME = regex.compile(r"\X")
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{CJK}{SOUTHEAST_ASIAN}]]"
_ALNUM = rf"{_LETTER}[{_LETTER}[\p{{M}}--{SOUTHEAST_ASIAN}]]*"
_PART = regex.compile(_ALNUM, regex.V1)
_WORD = regex.compile(rf"{_ALNUM}(?:[-_.:/'’]{_ALNUM})*(?:(?:\+\+|#)(?!{_LETTER}))?", regex.V1)
_UNIT = regex.compile(rf"{_WORD.pattern}|[{CJK}{SOUTHEAST_ASIAN}]", regex.V1)
_JOINER = re.compile("[-_]")
# Twice as fast, where it gives the same words.
_ASCII_WORD = re.compile(r"[a-zA-Z0-9]+(?:[-_.:/'][a-zA-Z0-9]+)*(?:(?:\+\+|#)(?![a-zA-Z0-9]))?")
# Most words are such, and have no parts.
_PLAIN_WORD = re.compile("[a-zA-Z][a-z]*")
# refund|Window, HTTP|Server and oauth|2, but not API|s.
_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})|(?<=^\p{L}{3,})(?=\d+$)")
# With more than this, it is a key or a hash.
_MAX_HUMPS = 8
# A path, a number, or a contraction such as I'd.
_KEEPS_PARTS_APART = re.compile(r"[:/]|\d\D\d|['’]\w{1,2}$")
_LATIN = regex.compile(r"\P{L}*\p{Latin}")
_POSSESSIVE = re.compile("['’][sS]$")
_IS_LITERAL = re.compile(r"[\d_.+#]")
_HYPHEN_BESIDE_LETTER = re.compile(r"(?<=[a-z])-|-(?=[a-z])")
_VERSION_MARK = re.compile(r"^v(?=\d+\.\d)")
# A long text is analysed about this much at a time, cut where no term is.
_PIECE = re.compile(r".{1,16384}(?:\Z|[\s,，。])|.{16384}", re.DOTALL)

_ENGLISH = "en"
# Snowball's, by ISO 639-1 code. In the languages of other scripts, a word in Latin letters is most likely English.
_LATIN_STEMMERS = frozenset(str.split("ca cs da de en eo es et eu fi fr ga hu id it lt nl no pl pt ro sr st sv tr"))
_OTHER_STEMMERS = frozenset(str.split("ar el fa hi hy ne ru ta yi"))
_REMEMBERED_WORDS = 65_536
_STEMMER_ALIASES = {"nb": "no", "nn": "no"}

# Left out of queries only, so that a query made of nothing else, or "IT" in capitals, still finds its documents.
_ENGLISH_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be been but by can did do does for from had has have how i if in into is it its no not of
        on or such that the their then there these they this to was were what when where which who whom why will with
        """,
    )
)


class Analyzer:
    """For one language, which chooses the stemmer. English serves those that have none."""

    def __init__(self, language: str = "") -> None:
        code = _STEMMER_ALIASES.get(primary_language(language), primary_language(language))
        self._lexicon = _lexicon(code if code in _LATIN_STEMMERS or code in _OTHER_STEMMERS else _ENGLISH)

    def terms(self, text: str) -> list[str]:
        return list(chain.from_iterable(self.terms_by_piece(text)))

    def terms_by_piece(self, text: str) -> Iterator[list[str]]:
        """A long Chinese text's terms take fifty times its memory, if they are all kept."""
        for piece in _PIECE.finditer(text):
            checkpoint()
            normal = normalize(piece[0])
            yield [*self._unspaced_terms(normal), *chain.from_iterable(map(self.word_terms, self.words(normal)))]

    def query_terms(self, query: str) -> Counter[str]:
        """Each term of a query with the number of times it occurs. No character is an operator."""
        query = normalize(query)
        words = self.words(query)
        telling = [word for word in words if not self.is_stop_word(word) or _is_acronym(word, query)]
        return Counter(
            self._unspaced_terms(query) + [term for word in telling or words for term in self.word_terms(word)]
        )

    def words(self, normal: str) -> list[str]:
        """Those in scripts that have spaces, as they are written."""
        return _ASCII_WORD.findall(normal) if normal.isascii() else _WORD.findall(normal)

    def units(self, normal: str) -> Iterator[tuple[str, regex.Match[str]]]:
        """Each word, or letter of a script without spaces, in one form for all its spellings, and where it stands."""
        for unit in _UNIT.finditer(normal):
            word = unit[0]
            if not _WORD.fullmatch(word):
                yield simplified(word), unit
            else:
                plain = unaccented(_POSSESSIVE.sub("", word).casefold())
                yield self.stems([_JOINER.sub("", plain)])[0], unit

    def is_stop_word(self, word: str) -> bool:
        return self._lexicon.latin_stemmer == _ENGLISH and word.lower() in _ENGLISH_STOP_WORDS

    def word_terms(self, word: str) -> Sequence[str]:
        return self._lexicon[word]

    def stems(self, spellings: Sequence[str]) -> list[str]:
        """Of unaccented words in lower case and in one script, without filling the cache."""
        return list(Stemmer.Stemmer(self._lexicon.stemmer_of(spellings[0]), 0).stemWords(spellings))

    def _unspaced_terms(self, normal: str) -> list[str]:
        if normal.isascii():
            return []
        terms: list[str] = []
        for run in CJK_RUN.findall(normal):
            folded = simplified(run)
            terms += _characters_and_pairs(folded)
            if folded != run:
                # As written too, so that a text in the query's own form of the script ranks first.
                terms += [pair for pair, plain in zip(_pairs(run), _pairs(folded), strict=True) if pair != plain]
        for run in _SOUTHEAST_ASIAN_RUN.findall(normal):
            graphemes = _GRAPHEME.findall(run)
            # A letter with a vowel sign on it may be a whole word. A bare one is too common to search for.
            syllables = [grapheme for grapheme in graphemes if len(grapheme) > 1 or len(graphemes) == 1]
            terms += [term[:LONGEST_TERM] for term in syllables + _pairs(graphemes)]
        return terms


class _Lexicon(dict[str, tuple[str, ...]]):
    """The terms of each word in one language, worked out when first asked for."""

    def __init__(self, stemmer: str) -> None:
        self._stemmer = stemmer
        self.latin_stemmer = stemmer if stemmer in _LATIN_STEMMERS else _ENGLISH

    def __missing__(self, word: str) -> tuple[str, ...]:
        terms = _word_terms(word, self.stemmer_of(word))
        if len(self) >= _REMEMBERED_WORDS:
            self.clear()
        if len(word) <= LONGEST_TERM:
            self[word] = terms
        return terms

    def stemmer_of(self, word: str) -> str:
        return self.latin_stemmer if _LATIN.match(word) else self._stemmer


_lexicon = cache(_Lexicon)
ANY_LANGUAGE = Analyzer()


def _characters_and_pairs(run: str) -> list[str]:
    """As good as a dictionary for ranking, and no word is ever unknown."""
    return [*run, *_pairs(run)]


def _literal(word: str) -> list[str]:
    """The whole of a word such as `v3.2.1` or `zk-4410`, in the form that its other spellings have too."""
    return [_HYPHEN_BESIDE_LETTER.sub("", _VERSION_MARK.sub("", word))] if _IS_LITERAL.search(word) else []


def _pairs(units: Sequence[str]) -> list[str]:
    return list(map(str.__add__, units, units[1:], strict=False))


def _is_acronym(word: str, query: str) -> bool:
    return len(word) > 1 and word.isupper() and not query.isupper()


def _word_terms(word: str, language: str) -> tuple[str, ...]:
    """The stems of a word's parts and of those parts joined up, so that `Wi-Fi`, `WiFi` and `wifi` find each other."""
    # A stemmer is not thread-safe, and is cheap to make.
    stemmer = Stemmer.Stemmer(language, 0)
    if _PLAIN_WORD.fullmatch(word):
        return tuple(stem[:LONGEST_TERM] for stem in _stems(word, stemmer) if stem)
    word = _POSSESSIVE.sub("", word)
    parts = _PART.findall(word)
    terms = [stem for part in parts for form in (part, *_humps(part)) for stem in _stems(form, stemmer)]
    if parts != [word]:
        joined = [] if _KEEPS_PARTS_APART.search(word) else _stems("".join(parts), stemmer)
        terms += [term for term in dict.fromkeys(joined + _literal(unaccented(word.casefold()))) if term not in terms]
    return tuple(term[:LONGEST_TERM] for term in terms if term.split() == [term])


def _humps(part: str) -> list[str]:
    humps = _HUMP.split(part) if len(part) <= LONGEST_TERM else []
    return humps if 1 < len(humps) <= _MAX_HUMPS else []


def _stems(word: str, stemmer: Stemmer.Stemmer) -> list[str]:
    """A stemmer's rules need the accents, but the word must also match as it is typed without them."""
    lower = word.casefold()
    return list(dict.fromkeys((unaccented(stemmer.stemWord(lower)), stemmer.stemWord(unaccented(lower)))))
