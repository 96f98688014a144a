"""Other ways in which a document may spell a query's words: without a typo, in two words, or in one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from string import ascii_lowercase

from shortlist.text.scripts import normalize, unaccented
from shortlist.text.terms import Analyzer

# A shorter word is one slip away from too many others.
_TYPO_LENGTHS = range(5, 25)
_SHORTEST_HALF = 3
_ALPHABETS = (ascii_lowercase, "абвгдежзиклмнопрстуфхцчшщъыьэюяіє", "αβγδεζηθικλμνξοπρστυφχψω")


@dataclass(frozen=True, slots=True)
class Word:
    """A plain word of a query, unaccented and in lower case, with the terms that it has as written."""

    spelling: str
    terms: tuple[str, ...]
    is_stop_word: bool

    @property
    def may_be_misspelt(self) -> bool:
        return len(self.spelling) in _TYPO_LENGTHS and not self.is_stop_word


def plain_words(query: str, analyzer: Analyzer) -> list[Word]:
    """Numbers and identifiers are left out: one that is nearly right is another thing altogether."""
    words = [word for word in analyzer.words(normalize(query)) if word.isalpha() and not _is_name(word, query)]
    return [
        Word(unaccented(word.casefold()), tuple(terms[:1]), analyzer.is_stop_word(word))
        for word in words
        if (terms := analyzer.word_terms(word))
    ]


def _is_name(word: str, query: str) -> bool:
    """Such as ENOENT or getUser, unless a whole sentence is in capitals."""
    return word[1:] != word[1:].lower() and not (query.isupper() and " " in query.strip())


def corrections(word: Word, analyzer: Analyzer) -> list[str]:
    """The terms of all that is one slip away: a letter dropped, added, changed or swapped, but not the first.

    The slip is undone before stemming, since it may be in the very ending that a stemmer would have removed.
    """
    spelling = word.spelling
    alphabet = next((letters for letters in _ALPHABETS if spelling[0] in letters), "")
    near = []
    for at in range(1, len(spelling) + 1):
        start, end = spelling[:at], spelling[at:]
        near += [start + end[1:], start + end[1:2] + end[:1] + end[2:]]
        near += [start + letter + rest for letter in alphabet for rest in (end, end[1:])]
    return sorted(set(analyzer.stems(near)).difference(word.terms))


def halves(word: Word, analyzer: Analyzer) -> list[list[str]]:
    """The two terms of each way to cut the word in two."""
    cuts = range(_SHORTEST_HALF, len(word.spelling) - _SHORTEST_HALF + 1)
    pairs = ([word.spelling[:at], word.spelling[at:]] for at in cuts)
    return [analyzer.stems(pair) for pair in pairs if not any(map(analyzer.is_stop_word, pair))]


def joinings(words: Sequence[Word], analyzer: Analyzer) -> dict[str, list[str]]:
    """The term of each two neighbours as one word, such as `log in`, with the terms that they have apart."""
    return {
        analyzer.stems([first.spelling + second.spelling])[0]: [*first.terms, *second.terms]
        for first, second in pairwise(words)
        if not first.is_stop_word
    }
