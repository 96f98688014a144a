"""Turns what a reader made of one document into passages."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shortlist.reading.columns import plain_name
from shortlist.reading.formats import Format
from shortlist.reading.readers.blocks import Block, Content
from shortlist.reading.rows.records import Passage, read_metadata
from shortlist.reading.splitter import LONGEST_HEADING, split
from shortlist.v1.document_pb2 import Document
from shortlist.values import limits
from shortlist.values.documents import HEADING_SEPARATOR
from shortlist.values.files import ReadOptions, Statement
from shortlist.wire.documents import location_message

_SOURCE_FIELDS = ("source", "url")
_ALIAS_FIELDS = ("aliases", "alias", "tags", "tag", "keywords")


def document_passages(
    content: Content,
    format_: Format,
    stated: tuple[Statement, Mapping[str, Any]],
    options: ReadOptions,
    positions: Counter[str],
) -> Iterator[Passage]:
    """`stated` is what the front matter says of access, and its other fields."""
    statement, fields = stated[0], dict(stated[1])
    title = str(fields.pop("title", "")) or content.title or _top_heading(content.blocks, format_)
    shared = Document(title=" ".join(title.split())[:LONGEST_HEADING], source=_source(fields))
    read_metadata(fields, options, shared)
    aliases = _aliases(fields)
    for piece in split(content.blocks, options.passage_size):
        positions[shared.source] += 1
        document = Document(
            text=piece.text,
            section=HEADING_SEPARATOR.join(piece.headings),
            location=location_message(replace(piece.location, anchor=piece.location.anchor[: limits.ID])),
            position=positions[shared.source],
            aliases=aliases,
        )
        document.MergeFrom(shared)
        # On the first passage alone, or every passage of a note would match its tags.
        aliases = []
        yield Passage(piece.location.line, statement, document, is_prose=True)


def _top_heading(blocks: Sequence[Block], format_: Format) -> str:
    """In a word processor the top level is for chapters, unless it is used once and at the start."""
    tops = [block for block in blocks if block.level == 1]
    is_title = format_.is_text or (len(tops) == 1 and tops[0] is blocks[0])
    return tops[0].text if tops and is_title else ""


def _source(fields: Mapping[str, Any]) -> str:
    """A `source` that is no address, such as "email", would make many notes one."""
    values = (value for name, value in fields.items() if plain_name(name) in _SOURCE_FIELDS)
    return next((value for value in values if isinstance(value, str) and ("://" in value or value[:1] == "/")), "")


def _aliases(fields: Mapping[str, Any]) -> list[str]:
    values = (value for name, value in fields.items() if plain_name(name) in _ALIAS_FIELDS)
    names = [str(item).strip() for value in values for item in (value if isinstance(value, list) else [value])]
    return [name[: limits.ID] for name in dict.fromkeys(names) if name][: limits.ALIASES]
