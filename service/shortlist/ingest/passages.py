"""Reads any supported file as a stream of passages with stable ids."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from semantic_text_splitter import TextSplitter

from shortlist.ingest import prose
from shortlist.ingest.files import format_of, origin_of, printable
from shortlist.ingest.front_matter import refuse_stray_access, split_front_matter
from shortlist.ingest.json_rows import NumberedRecord, read_json, read_json_lines
from shortlist.ingest.options import IngestOptions
from shortlist.ingest.records import Passage, read_record, roles_of
from shortlist.ingest.statements import AccessFields
from shortlist.ingest.stats import BadInputError
from shortlist.ingest.table_rows import read_table
from shortlist.text.tokens import estimate_tokens
from shortlist.v1.document_pb2 import Document
from shortlist.values.documents import HEADING_SEPARATOR, is_blank

_LARGEST_PROSE_FILE = 256 * 1024 * 1024
_PROSE_PARSERS = {"markdown": prose.parse_markdown, "html": prose.parse_html, "text": prose.parse_text}
_NOT_TEXT = "it holds bytes that are not valid text; if the file's encoding was misjudged, name it with --encoding"


class FileReader:
    """Turns one file into passages."""

    def __init__(self, path: Path, options: IngestOptions) -> None:
        self._path = path
        self._options = options
        self._origin = origin_of(path)
        self._splitter = TextSplitter.from_callback(estimate_tokens, options.passage_tokens)
        self._made_ids: Counter[str] = Counter()
        self._access = AccessFields(options.columns, options.plain_columns)
        self._has_read_a_row = False

    def read(self, file: TextIO) -> Iterator[Passage | BadInputError]:
        """Yields what is wrong with a row, and raises what is wrong with the whole file."""
        kind, named = format_of(self._path), self._options.columns
        if kind in _PROSE_PARSERS:
            passages = self._from_prose(file, kind)
        elif kind == "table":
            passages = self._from_rows(read_table(file, named, self._access), is_table=True)
        else:
            passages = self._from_rows(
                read_json(file, named, self._access) if kind == "json" else read_json_lines(file), is_table=False
            )
        for passage in passages:
            if isinstance(passage, Passage):
                passage.document.origin = self._origin
                passage.document.source = passage.document.source or printable(self._path)
                passage.document.id = passage.document.id or self._make_id(passage)
            yield passage

    def _from_prose(self, file: TextIO, kind: str) -> Iterator[Passage | BadInputError]:
        if self._path.stat().st_size > _LARGEST_PROSE_FILE:
            raise BadInputError("it is over 256 MiB; divide it into several files")
        text = file.read()
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise BadInputError(_NOT_TEXT, text.count("\n", 0, error.start) + 1) from None
        fields, text = split_front_matter(text, self._access) if kind == "markdown" else ({}, text)
        refuse_stray_access(text, self._access)
        statement, fields = self._access.take(fields)
        parsed = _PROSE_PARSERS[kind](text)
        title = prose.as_heading(str(fields.pop("title", ""))) or parsed.title
        options = replace(self._options, columns={})
        for section in parsed.sections:
            labels = {"title": title, "section": HEADING_SEPARATOR.join(section.headings), "metadata": fields}
            for piece in self._split(section.text):
                yield Passage(section.line, statement, read_record(labels | {"text": piece}, options, is_table=False))

    def _from_rows(self, rows: Iterator[NumberedRecord], *, is_table: bool) -> Iterator[Passage | BadInputError]:
        for row in rows:
            if isinstance(row, BadInputError):
                yield row
                continue
            line, record = row
            self._refuse_if_about_the_file(record, line)
            try:
                yield from self._pieces(self._passage(line, record, is_table))
            except RecursionError:
                yield BadInputError("it is too deeply nested", line)
            except (UnicodeError, ValueError):
                yield BadInputError(_NOT_TEXT, line)
            except BadInputError as error:
                yield BadInputError(str(error), line)

    def _passage(self, line: int, record: Any, is_table: bool) -> Passage:
        if not isinstance(record, dict):
            raise BadInputError("it is not a JSON object")
        roles = roles_of(record, self._options)
        statement, rest = self._access.take(record, prose=roles.values())
        return Passage(line, statement, read_record(rest, self._options, is_table=is_table))

    def _refuse_if_about_the_file(self, record: Any, line: int) -> None:
        """A record with access and no text may be meant for all that follow, unless it comes later and has an id."""
        is_first, self._has_read_a_row = not self._has_read_a_row, True
        roles = roles_of(record, self._options) if isinstance(record, dict) else {"text"}
        if "text" not in roles and (is_first or "id" not in roles):
            statement, _ = self._access.take(record)
            if statement.tenant or statement.principals:
                raise BadInputError(
                    "it names a tenant or principals but has no text, so it is not clear what they are for; "
                    "if it has text, name that field with --text-column",
                    line,
                )

    def _pieces(self, passage: Passage) -> Iterator[Passage]:
        """A row with an id is kept whole unless asked otherwise, since other systems know it by that id."""
        whole = passage.document
        if whole.id:
            whole.id = self._options.id_prefix + whole.id
        elif is_blank(whole.title + whole.text):
            raise BadInputError("it has neither an id nor any text")
        keep_whole = whole.vector or (whole.id and not self._options.split_rows)
        pieces = [] if keep_whole else self._split(whole.text)
        if len(pieces) <= 1:
            yield passage
            return
        whole.ClearField("text")
        for number, piece in enumerate(pieces, 1):
            part = Document()
            part.CopyFrom(whole)
            part.text, part.id = piece, f"{whole.id}#{number}" if whole.id else ""
            yield replace(passage, document=part)

    def _split(self, text: str) -> list[str]:
        """At paragraphs where it can, else at sentences, Chinese ones too, else at words."""
        return [text] if estimate_tokens(text) <= self._options.passage_tokens else self._splitter.chunks(text)

    def _make_id(self, passage: Passage) -> str:
        """From the file and the content, so that an edit elsewhere in the file leaves it, and its vector, alone."""
        document = passage.document
        content = "\0".join(
            (self._origin, passage.statement.tenant or "", document.title, document.section, document.text)
        )
        id_ = f"{Path(self._origin).name[:200]}#{hashlib.sha256(content.encode()).hexdigest()[:16]}"
        self._made_ids[id_] += 1
        return id_ if self._made_ids[id_] == 1 else f"{id_}-{self._made_ids[id_]}"
