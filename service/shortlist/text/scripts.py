"""What writing systems need before their words can be compared: normal forms, and folding."""

import unicodedata
from functools import cache
from itertools import chain
from typing import Literal

import regex
from anyascii import anyascii
from opencc import OpenCC

_HAN = ((0x3400, 0x4DBF), (0x4E00, 0x9FFF))
# Han, kana and Hangul: scripts whose words are not (or not usefully) set apart by spaces.
CJK = "\u3005-\u3007\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7a3\uf900-\ufaff"
CJK += "\U00020000-\U000323af"
# Thai, Lao, Khmer and Myanmar have no spaces between words either.
SOUTHEAST_ASIAN = r"\p{Line_Break=Complex_Context}"

CJK_RUN = regex.compile(f"[{CJK}]+")
_OTHER_LETTERS = regex.compile(rf"(?V1)[\p{{L}}--[\p{{Latin}}{CJK}]]+")
_LEAST_CJK_SHARE = 1 / 12
_LEAST_OTHER_SHARE = 1 / 4
_INVISIBLE = regex.compile("[\u00ad\u200b-\u200d\u2060\ufeff]")
# Normalising is quadratic in a run of combining marks, so a long run is broken up, as UAX #15's stream-safe format is.
_MANY_MARKS = regex.compile(r"[\p{M}\uff9e\uff9f]{15}")
_GRAPHEME_JOINER = "\u034f"
# Accents, and the vowel points of Hebrew and Arabic, which writers may leave out. Other scripts' marks are letters.
_OPTIONAL_MARK = regex.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670\u0640\ufe00-\ufe0f]")
_SPECIAL_LATIN = regex.compile(r"(?V1)[\p{Latin}--\p{ASCII}]")


def normalize(text: str) -> str:
    if text.isascii():
        return text
    stream_safe = _MANY_MARKS.sub(rf"\g<0>{_GRAPHEME_JOINER}", text)
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", stream_safe))


def unaccented(word: str) -> str:
    """Of a word in lower case. Letters such as ø and ł become the plain ones that people type for them."""
    if word.isascii():
        return word
    bare = _OPTIONAL_MARK.sub("", unicodedata.normalize("NFKD", word))
    return _SPECIAL_LATIN.sub(lambda letter: anyascii(letter[0]).lower(), bare)


def letters(text: str) -> str:
    """For comparing texts whatever their case, spacing, punctuation and markup."""
    return "".join(filter(str.isalnum, text.casefold()))


def script_of(text: str) -> Literal["latin", "cjk", "other"]:
    """A little of another script outweighs Latin, since technical prose in any language is full of English names."""
    if text.isascii():
        return "latin"
    if sum(map(len, CJK_RUN.findall(text))) > len(text) * _LEAST_CJK_SHARE:
        return "cjk"
    return "other" if sum(map(len, _OTHER_LETTERS.findall(text))) > len(text) * _LEAST_OTHER_SHARE else "latin"


def simplified(text: str) -> str:
    """A character at a time, so that a word folds alike whatever stands around it."""
    return text.translate(_simplifications())


@cache
def _simplifications() -> dict[int, str]:
    characters = list(map(chr, chain.from_iterable(range(first, last + 1) for first, last in _HAN)))
    converted = OpenCC("t2s").convert("\n".join(characters)).split("\n")
    return {ord(old): new for old, new in zip(characters, converted, strict=True) if old != new}
