"""Divides Markdown, HTML and plain text into sections at their headings."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from itertools import pairwise

from markdown_it import MarkdownIt

_LONGEST_HEADING = 300


@dataclass(frozen=True, slots=True)
class Block:
    """A heading, of level 1 to 6, or the text under one, of level 0."""

    line: int
    level: int
    text: str


@dataclass(frozen=True, slots=True)
class Section:
    line: int
    headings: tuple[str, ...]
    text: str


@dataclass(frozen=True, slots=True)
class Prose:
    title: str
    sections: list[Section]


def parse_text(text: str) -> Prose:
    return _prose("", [Block(1, 0, text)])


def parse_markdown(text: str) -> Prose:
    lines = text.split("\n")
    tokens = MarkdownIt("commonmark").disable("inline").parse(text)
    blocks, start = [], 0
    for token, content in pairwise(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            blocks.append(Block(start + 1, 0, "\n".join(lines[start : token.map[0]])))
            blocks.append(Block(token.map[0] + 1, int(token.tag[1]), content.content))
            start = token.map[1]
    return _prose("", [*blocks, Block(start + 1, 0, "\n".join(lines[start:]))])


def parse_html(text: str) -> Prose:
    page = _Page()
    page.feed(text)
    page.close()
    page.end_block()
    return _prose(" ".join("".join(page.title).split()), page.blocks)


def _prose(title: str, blocks: Iterable[Block]) -> Prose:
    blocks = [block for block in blocks if block.text.strip()]
    first_heading = next((block.text for block in blocks if block.level == 1), "")
    return Prose(as_heading(title or first_heading), list(_sections(blocks)))


def _sections(blocks: list[Block]) -> Iterator[Section]:
    above: list[Block] = []
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block.level:
            above = [*(heading for heading in above if heading.level < block.level), block]
        # A heading with nothing under it, or too long to serve as a label, would otherwise be lost.
        is_bare = following is None or 0 < following.level <= block.level
        if not block.level or is_bare or len(block.text) > _LONGEST_HEADING:
            text = re.sub(r"[^\S\n]+\n", "\n", block.text).strip()
            yield Section(
                block.line, tuple(as_heading(heading.text) for heading in above), re.sub(r"\n{3,}", "\n\n", text)
            )


def as_heading(text: str) -> str:
    return " ".join(text.split())[:_LONGEST_HEADING]


class _Page(HTMLParser):
    _UNSEEN = frozenset({"script", "style", "template", "noscript", "svg", "nav"})
    _LINE_BREAKS = frozenset({"br", "li", "tr", "dt", "dd", "option"})
    _PARAGRAPHS = frozenset(
        {"p", "div", "section", "article", "header", "footer", "main", "aside", "blockquote", "pre", "table"}
        | {"ul", "ol", "dl", "figure", "figcaption", "caption", "details", "summary", "address", "form", "hr"}
    )
    _HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})

    def __init__(self) -> None:
        super().__init__()
        self.title: list[str] = []
        self.blocks: list[Block] = []
        self._open = dict.fromkeys(("pre", "title", *self._UNSEEN), 0)
        self._pieces: list[str] = []
        self._line, self._level = 1, 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in self._open:
            self._open[tag] += 1
        if tag in self._HEADINGS:
            self.end_block()
            self._level = int(tag[1])
        elif tag in ("td", "th") and self._pieces and not self._pieces[-1].endswith("\n"):
            self._pieces[-1] = self._pieces[-1].rstrip()
            self._pieces.append(" | ")
        elif tag in self._PARAGRAPHS or tag in self._LINE_BREAKS:
            self._pieces.append("\n\n" if tag in self._PARAGRAPHS else "\n")

    def handle_endtag(self, tag: str) -> None:
        if self._open.get(tag):
            self._open[tag] -= 1
        if tag in self._HEADINGS:
            self.end_block()
        elif tag in self._PARAGRAPHS:
            self._pieces.append("\n\n")

    def handle_data(self, data: str) -> None:
        if any(self._open[tag] for tag in self._UNSEEN):
            return
        if self._open["title"]:
            self.title.append(data)
            return
        if not self._open["pre"]:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if not self._pieces or self._pieces[-1].endswith((" ", "\n")) else data
        if data:
            self._pieces.append(data)

    def end_block(self) -> None:
        self.blocks.append(Block(self._line, self._level, "".join(self._pieces)))
        self._pieces, self._line, self._level = [], self.getpos()[0], 0
