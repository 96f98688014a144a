"""Turns what a reader made of one document into passages."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shortlist.ingest.columns import plain_name
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.readers.blocks import Block, Content
from shortlist.ingest.readers.formats import Format
from shortlist.ingest.records import Passage, read_metadata
from shortlist.ingest.splitter import LONGEST_HEADING, split
from shortlist.ingest.statements import Statement
from shortlist.text.terms import ANY_LANGUAGE
from shortlist.v1.document_pb2 import Document
from shortlist.values import limits
from shortlist.values.documents import HEADING_SEPARATOR
from shortlist.wire.documents import location_message

_SOURCE_FIELDS = ("source", "url")
_ALIAS_FIELDS = ("aliases", "alias", "tags", "tag", "keywords")
_NAMELESS_FILES = ("index", "readme")
# Notion and Confluence put a page's id in the name of its file.
_EXPORT_ID = re.compile(r"[ _](?:[0-9a-f]{32}|\d{7,})$")


def document_passages(
    content: Content,
    path: Path,
    format_: Format,
    stated: tuple[Statement, Mapping[str, Any]],
    options: IngestOptions,
    positions: Counter[str],
) -> Iterator[Passage]:
    """`stated` is what the front matter says of access, and its other fields."""
    statement, fields = stated[0], dict(stated[1])
    name = _EXPORT_ID.sub("", path.stem.encode(errors="replace").decode())
    title = str(fields.pop("title", "")) or content.title or _top_heading(content.blocks, format_) or name
    shared = Document(title=" ".join(title.split())[:LONGEST_HEADING], source=_source(fields))
    read_metadata(fields, options, shared)
    aliases = _aliases(fields, name, shared.title)
    for piece in split(content.blocks, options.passage_tokens):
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
        yield Passage(piece.location.line, statement, document)


def _top_heading(blocks: Sequence[Block], format_: Format) -> str:
    """In a word processor the top level is for chapters, unless it is used once and at the start."""
    tops = [block for block in blocks if block.level == 1]
    is_title = format_.is_text or (len(tops) == 1 and tops[0] is blocks[0])
    return tops[0].text if tops and is_title else ""


def _source(fields: Mapping[str, Any]) -> str:
    """A `source` that is no address, such as "email", would make many notes one."""
    values = (value for name, value in fields.items() if plain_name(name) in _SOURCE_FIELDS)
    return next((value for value in values if isinstance(value, str) and ("://" in value or value[:1] == "/")), "")


def _aliases(fields: Mapping[str, Any], file_name: str, title: str) -> list[str]:
    values = (value for name, value in fields.items() if plain_name(name) in _ALIAS_FIELDS)
    names = [str(item).strip() for value in values for item in (value if isinstance(value, list) else [value])]
    words = re.sub(r"[-_]+", " ", file_name)
    is_known = set(ANY_LANGUAGE.terms(words)) <= set(ANY_LANGUAGE.terms(title))
    names += [] if is_known or file_name.isdecimal() or file_name.lower() in _NAMELESS_FILES else [words.strip()]
    return [name[: limits.ID] for name in dict.fromkeys(names) if name][: limits.ALIASES]
