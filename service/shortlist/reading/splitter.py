"""Divides blocks into passages, each of which can be read by itself. Time grows only with the text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from shortlist.reading.readers.blocks import Block, Part, paragraph
from shortlist.text.sentences import sentence_spans
from shortlist.text.tokens import estimate_tokens
from shortlist.values.locations import Location

LONGEST_HEADING = 300

# As shares of the passage size. A scrap is less than the first, and a passage may run over by as much to avoid one.
_SLACK = 0.25
_LONGEST_OPENING = 2
_LONGEST_ROW = 4
_COLONS = (":", "：")


@dataclass(frozen=True, slots=True)
class Piece:
    headings: tuple[str, ...]
    text: str
    location: Location


class _Section(NamedTuple):
    headings: list[Block]
    body: list[Block]


@dataclass(frozen=True, slots=True)
class _Unit:
    """Parts of one block that stay together. One that `leads` must not end a passage."""

    block: Block
    parts: Sequence[Part]
    tokens: int
    leads: bool = False


def split(blocks: Iterable[Block], size: int) -> Iterator[Piece]:
    """`size` is in estimated tokens."""
    for headings, section in _sections(blocks):
        labels = tuple(heading.text[:LONGEST_HEADING] for heading in headings if heading.text)
        anchor = next((heading.anchor for heading in reversed(headings) if heading.anchor), "")
        for units in _without_scraps(_pack(_units(section, size), size), size):
            by_block = (list(run) for _, run in groupby(units, lambda unit: id(unit.block)))
            text = "\n\n".join(run[0].block.piece(part.text for unit in run for part in unit.parts) for run in by_block)
            yield Piece(labels, text, Location(units[0].block.page, units[0].parts[0].line, anchor))


def _sections(blocks: Iterable[Block]) -> list[_Section]:
    """One that says nothing by itself joins a neighbour, where that puts no words under a wrong heading."""
    sections: list[_Section] = []
    lead_in: list[Block] = []
    for section, following in pairwise([*_under_headings(blocks), None]):
        assert section
        headings, body = section.headings, lead_in + section.body
        has_child = following is not None and len(following.headings) > len(headings)
        lead_in = []
        if has_child and all(map(_is_lead_in, body)) and len(body) <= 1:
            lead_in = body
        elif body:
            sections.append(_Section(headings, body))
        elif headings and headings[-1].text:
            # A heading with nothing under it is kept as a last line of what came before.
            bare = replace(headings[-1], kind="paragraph")
            if sections and sections[-1].body[-1].page == bare.page:
                sections[-1].body.append(bare)
            else:
                sections.append(_Section(headings, [bare]))
    return sections


def _under_headings(blocks: Iterable[Block]) -> list[_Section]:
    sections = [_Section([], [])]
    for block in blocks:
        if block.kind == "heading":
            above = [heading for heading in sections[-1].headings if heading.level < block.level]
            sections.append(_Section([*above, block], []))
        if block.kind != "heading" or len(block.text) > LONGEST_HEADING:
            sections[-1].body.append(replace(block, kind="paragraph") if block.kind == "heading" else block)
    return sections


def _is_lead_in(block: Block) -> bool:
    return block.kind == "paragraph" and block.text.endswith(_COLONS) and len(block.text) <= LONGEST_HEADING


def _units(section: Sequence[Block], size: int) -> Iterator[_Unit]:
    for block, following in pairwise([*section, None]):
        assert block
        if _tokens(block.opening) > size * _LONGEST_OPENING:
            block = replace(block, opening="", parts=[Part(block.opening, block.parts[0].line), *block.parts])
        introduces = following is not None and following.kind != "paragraph" and block.kind == "paragraph"
        leads = following is not None and (introduces or block.parts[-1].text.endswith(_COLONS))
        tokens = sum(_tokens(part.text) for part in block.parts)
        if tokens + _frame(block) <= size and (tokens <= size * _SLACK or not leads):
            yield _Unit(block, block.parts, tokens, leads)
            continue
        parts = [piece for part in block.parts for piece in _short_parts(block, part, size)]
        for at, part in enumerate(parts, 1):
            # Of a long lead-in, only the last sentence need stay with what it introduces.
            yield _Unit(block, [part], _tokens(part.text), leads if at == len(parts) else part.text.endswith(_COLONS))


def _short_parts(block: Block, part: Part, size: int) -> Iterator[Part]:
    """A paragraph's sentences, each with the space after it. Any other part is whole unless it is far too long."""
    if block.kind != "paragraph" and _tokens(part.text) <= size * (_LONGEST_ROW if block.kind == "table" else 1):
        yield part
        return
    starts = [span.start for span in sentence_spans(part.text, size // 2)]
    line = part.line
    for start, end in pairwise([*starts, len(part.text)]):
        text = part.text[start:end]
        yield Part(text if block.kind == "paragraph" else text.rstrip(), line)
        line += text.count("\n") if line else 0


def _pack(units: Iterable[_Unit], size: int) -> Iterator[list[_Unit]]:
    """Fills each passage in turn. A new page starts a new one, so that a passage's page is all of its text's."""
    passage: list[_Unit] = []
    used = 0
    for unit in units:
        if passage and (used + _cost(unit, passage[-1]) > size or unit.block.page != passage[-1].block.page):
            cut = _lead_in_start(passage, size) if unit.block.page == passage[-1].block.page else len(passage)
            if cut:
                yield passage[:cut]
            passage = passage[cut:]
            used = _size(passage)
        used += _cost(unit, passage[-1] if passage else None)
        passage.append(unit)
    if passage:
        yield passage


def _lead_in_start(passage: Sequence[_Unit], size: int) -> int:
    """Where the units that must go on with the next one begin."""
    cut, tokens = len(passage), 0
    while cut and passage[cut - 1].leads:
        tokens += passage[cut - 1].tokens
        if tokens > size * (_SLACK if cut < len(passage) else 2 * _SLACK) + 1:
            break
        cut -= 1
    return cut


def _without_scraps(passages: Iterable[list[_Unit]], size: int) -> Iterator[list[_Unit]]:
    """A scrap joins the passage before it on its page, or else the one after."""
    held: list[_Unit] = []
    for passage in passages:
        is_same_page = bool(held) and held[-1].block.page == passage[0].block.page
        if is_same_page and min(_size(held), _size(passage)) < size * _SLACK:
            if _size(held + passage) <= max(size * (1 + _SLACK), _size(held) + 1, _size(passage) + 1):
                held += passage
                continue
            while (
                len(held) > 1
                and (_size(passage) < size * _SLACK or held[-1].leads)
                and _size([held[-1], *passage]) <= size
            ):
                passage = [held.pop(), *passage]
        if held:
            yield held
        held = passage
    if held:
        yield held


def _size(units: Sequence[_Unit]) -> int:
    return sum(map(_cost, units, [None, *units], strict=False))


def _cost(unit: _Unit, previous: _Unit | None) -> int:
    return unit.tokens + (0 if previous and previous.block is unit.block else _frame(unit.block))


def _frame(block: Block) -> int:
    return _tokens(block.opening) + _tokens(block.closing)


def _tokens(text: str) -> int:
    """With the line break that may follow it."""
    return estimate_tokens(text + "\n")


def split_text(text: str, size: int) -> list[str]:
    """A row's text, which has paragraphs at most."""
    return [piece.text for piece in split([paragraph(text)], size)]
