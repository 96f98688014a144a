"""Finds sentences, in time that grows only with the text."""

import re
from collections.abc import Iterator

from shortlist.text.tokens import LETTERS_PER_TOKEN, clip_to_tokens
from shortlist.values.documents import Span

_END = r"""[.!?]["'”’)]{0,3}(?=\s)|[。！？；][”’」』）]{0,3}|$"""
_SENTENCE = re.compile(rf"\S.*?(?:{_END})", re.MULTILINE)
_UP_TO_A_PAUSE = (re.compile(r".{16,}(?:[，、：]|[,;:](?=\s))"), re.compile(r".{16,}\S(?=\s)"))
_SPACE = re.compile(r"\s*")


def sentence_spans(text: str, most_tokens: int, within: Span | None = None) -> Iterator[Span]:
    """A line ends one too. One that is too long is cut at a comma if it has one, or else between words."""
    for sentence in _SENTENCE.finditer(text, *(within or ())):
        start, end = sentence.start(), sentence.start() + len(sentence[0].rstrip())
        while start < end:
            piece = clip_to_tokens(text[start : min(start + most_tokens * LETTERS_PER_TOKEN, end)], most_tokens)
            if start + len(piece) < end:
                piece = next((found[0] for pause in _UP_TO_A_PAUSE if (found := pause.match(piece))), piece)
            yield Span(start, start + len(piece.rstrip()))
            start = _SPACE.match(text, start + len(piece), end).end()  # type: ignore[union-attr]
